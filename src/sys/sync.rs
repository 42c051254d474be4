//! The primitives of code that loom checks: the real ones, or loom's under `cfg(nodalloc_loom)`.

pub(crate) use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering, fence};

pub(crate) use super::linux::{futex_wait, futex_wake, heavy_fence};

/// How often a thread retries a busy lock before it sleeps.
pub(crate) const SPINS: u32 = 24;

/// The cheap half of a fence. With a [`heavy_fence`] on another thread, both act as `SeqCst`.
#[inline(always)]
pub(crate) fn light_fence() {
    core::sync::atomic::compiler_fence(Ordering::SeqCst);
}
