//! What the tests in `tests/loom` need from inside the crate.

use crate::base::quota::{PROCESS, Quota};
use crate::base::units::NodeId;
use crate::sys;
pub use crate::sys::model::{Handle, Machine, longest_timeout, rest, spawn_on, touch_pages};
use crate::thread_cache;

/// Runs `test` in every order that `machine` allows, each time as if in a new process.
pub fn check(machine: Machine, test: fn()) {
    sys::model::explore(machine, reset, test);
}

/// A new lock of the kind that the crate uses.
pub fn lock<T>(value: T) -> lock_api::Mutex<impl lock_api::RawMutex, T> {
    sys::Lock::new(value)
}

/// A new lock of the kind that arenas use, which favours the first thread to take it.
pub fn biased_lock<T>(value: T) -> lock_api::Mutex<impl lock_api::RawMutex, T> {
    sys::biased::lock::<0, T>(value)
}

fn reset() {
    // SAFETY: no thread is running.
    unsafe { thread_cache::reset() };
    crate::heap::conditions::reset();
    crate::reclaim::reset();
    for quota in [&PROCESS, Quota::of(NodeId::new(0)), Quota::of(NodeId::new(1))] {
        // SAFETY: a quota is only atomics, which start as zero, and no thread is running.
        unsafe { core::ptr::from_ref(quota).cast_mut().write_bytes(0, 1) };
    }
}
