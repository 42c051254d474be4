//! A mutex that never allocates, and costs one atomic read-modify-write when nobody waits.
//!
//! Unlocking is a plain store and a look at `sleepers`. The processor may make the look first and
//! miss a thread that announces itself in those nanoseconds. That thread would have to reach the
//! kernel before the store lands; if it ever does, its sleep ends after [`LONGEST_SLEEP`].

use core::time::Duration;

use super::sync::{self, AtomicU32, Ordering::*};

const LONGEST_SLEEP: Duration = Duration::from_millis(5);

pub(crate) type Lock<T> = lock_api::Mutex<RawLock, T>;

pub(crate) struct RawLock {
    held: AtomicU32,
    /// 1 if a thread may be asleep. A woken thread sets it again, on behalf of the others.
    sleepers: AtomicU32,
}

// SAFETY: only the thread that swaps `held` from 0 to 1 enters, with acquire and release order.
unsafe impl lock_api::RawMutex for RawLock {
    const INIT: Self = Self { held: AtomicU32::new(0), sleepers: AtomicU32::new(0) };
    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        let taken = self.held.swap(1, Acquire) == 0;
        if taken {
            count_acquisition();
        }
        taken
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.held.store(0, Release);
        sync::light_fence();
        if self.sleepers.load(Relaxed) != 0 {
            self.wake();
        }
    }
}

impl RawLock {
    #[cold]
    fn wait(&self) {
        use lock_api::RawMutex;
        // Backing off leaves the holder its cache lines for a run of operations.
        for round in 0..sync::SPINS {
            (0..2u32 << round.min(5)).for_each(|_| core::hint::spin_loop());
            if self.held.load(Relaxed) == 0 && self.try_lock() {
                return;
            }
        }
        loop {
            self.sleepers.store(1, Relaxed);
            sync::fence(SeqCst);
            if self.try_lock() {
                return;
            }
            sync::futex_wait(&self.sleepers, 1, Some(LONGEST_SLEEP));
        }
    }

    #[cold]
    fn wake(&self) {
        if self.sleepers.swap(0, Relaxed) != 0 {
            sync::futex_wake(&self.sleepers, 1);
        }
    }
}

#[cfg(feature = "count-locks")]
static ACQUISITIONS: core::sync::atomic::AtomicU64 = core::sync::atomic::AtomicU64::new(0);

#[inline(always)]
pub(super) fn count_acquisition() {
    #[cfg(feature = "count-locks")]
    ACQUISITIONS.fetch_add(1, Relaxed);
}

/// How often any of this crate's locks has been taken.
#[cfg(feature = "count-locks")]
pub fn lock_acquisitions() -> u64 {
    ACQUISITIONS.load(Relaxed)
}

/// A moment around `fork`. The child inherits every lock in the state it had, so the forking
/// thread holds them all across the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForkPhase {
    /// Before the fork: take the locks.
    Before,
    /// Afterwards, in the parent: release them.
    Parent,
    /// Afterwards, in the child, where no other thread lives on: release them.
    Child,
}

impl ForkPhase {
    /// Takes `lock` or releases it.
    ///
    /// # Safety
    /// A call for `Parent` or `Child` follows this thread's call for `Before` on the same lock.
    pub(crate) unsafe fn apply<T>(self, lock: &Lock<T>) {
        match self {
            Self::Before => core::mem::forget(lock.lock()),
            // SAFETY: `Before` forgot the guard.
            Self::Parent | Self::Child => unsafe { lock.force_unlock() },
        }
    }

    /// As [`Self::apply`], and runs `inner` while `lock` is held.
    ///
    /// # Safety
    /// As [`Self::apply`].
    pub(crate) unsafe fn around<T>(self, lock: &Lock<T>, inner: impl FnOnce()) {
        if self == Self::Before {
            core::mem::forget(lock.lock());
        }
        inner();
        if self != Self::Before {
            // SAFETY: the caller's promise.
            unsafe { self.apply(lock) }
        }
    }
}
