//! The primitives of code that loom checks. `model` stands in for them under `cfg(nodalloc_loom)`.
//!
//! Use these for whatever threads synchronise on. Mere counters stay with `core`'s atomics, since
//! each stale value that a load could return multiplies the runs that loom has to make.

pub(crate) use core::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU16, AtomicU32, AtomicUsize, Ordering, fence,
};
pub(crate) use std::sync::OnceLock;
pub(crate) use std::thread::yield_now;

pub(crate) use super::{futex_wait, futex_wake, heavy_fence, sleep};

/// How often a thread retries a busy lock before it sleeps.
pub(crate) const SPINS: u32 = 24;

/// The cheap half of a fence. With a [`heavy_fence`] on another thread, both act as `SeqCst`.
#[inline(always)]
pub(crate) fn light_fence() {
    core::sync::atomic::compiler_fence(Ordering::SeqCst);
}
