//! What stands in for `sys::sync`.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
pub(crate) use core::sync::atomic::Ordering;
use core::sync::atomic::Ordering::*;
use core::time::Duration;

pub(crate) use loom::sync::atomic::fence;
pub(crate) use loom::thread::yield_now;

use super::atomic::{self, Atomic};
pub(crate) use super::threads::{futex_wait, futex_wake};
use super::{THREADS, threads, world};

pub(crate) type AtomicBool = Atomic<bool>;
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;
pub(crate) type AtomicU16 = Atomic<u16>;
pub(crate) type AtomicU32 = Atomic<u32>;
pub(crate) type AtomicUsize = Atomic<usize>;

pub(crate) const SPINS: u32 = 0;

/// Orders the caller with whoever else has met at this thread's point.
fn meet(thread: usize) {
    atomic::at(world(|world| (&raw const world.fences[thread]).addr())).swap(0, AcqRel);
}

/// It pairs with heavy fences and with nothing else.
pub(crate) fn light_fence() {
    meet(threads::current());
}

pub(crate) fn heavy_fence() -> bool {
    let is_offered = world(|world| world.machine.has_heavy_fence);
    if is_offered {
        fence(SeqCst);
        (0..THREADS).for_each(meet);
        fence(SeqCst);
    }
    is_offered
}

/// Other threads may do anything meanwhile, or nothing: loom tries both.
pub(crate) fn sleep(_time: Duration) {}

/// As std's. The value of an earlier run is overwritten.
pub(crate) struct OnceLock<T> {
    state: AtomicU32,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: as std's.
unsafe impl<T: Send + Sync> Sync for OnceLock<T> {}

const EMPTY: u32 = 0;
const FILLING: u32 = 1;
const FULL: u32 = 2;

impl<T> OnceLock<T> {
    pub(crate) const fn new() -> Self {
        Self { state: AtomicU32::new(EMPTY), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        // SAFETY: the value is written before the state says so, and never again in this run.
        (self.state.load(Acquire) == FULL).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        if let Some(value) = self.get() {
            return value;
        }
        if self.state.compare_exchange(EMPTY, FILLING, Acquire, Acquire).is_ok() {
            // SAFETY: only the thread that claims the state writes, and nobody reads yet.
            unsafe { (*self.value.get()).write(make()) };
            self.state.store(FULL, Release);
            futex_wake(&self.state, i32::MAX);
        }
        loop {
            futex_wait(&self.state, FILLING, None);
            if let Some(value) = self.get() {
                return value;
            }
        }
    }
}
