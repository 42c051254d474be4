//! A mutex that never allocates. All zeroes are an open lock.
//!
//! One word says whether the lock is held and whether a thread may be asleep on it. A waiter marks
//! the word before it sleeps, and unlocking swaps the word, so the holder cannot miss the mark.

use super::counting::LastUser;
use super::sync::{self, AtomicU32, Ordering::*};

const OPEN: u32 = 0;
const HELD: u32 = 1;
/// Held, and a thread may be asleep. A woken thread stores this again, on behalf of the others.
const CONTENDED: u32 = 2;

pub(crate) type Lock<T> = lock_api::Mutex<RawLock, T>;

pub(crate) struct RawLock(AtomicU32, LastUser);

// SAFETY: only the thread that changes the word from `OPEN` enters, with acquire and release order.
unsafe impl lock_api::RawMutex for RawLock {
    const INIT: Self = Self(AtomicU32::new(OPEN), LastUser::new());
    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        let taken = self.0.compare_exchange(OPEN, HELD, Acquire, Relaxed).is_ok();
        if taken {
            self.1.note_acquisition();
        }
        taken
    }

    #[inline]
    unsafe fn unlock(&self) {
        if self.0.swap(OPEN, Release) == CONTENDED {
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
            match self.0.load(Relaxed) {
                OPEN if self.try_lock() => return,
                // Others have waited in vain, so the holder is probably not running.
                CONTENDED => break,
                _ => {}
            }
        }
        while self.0.swap(CONTENDED, Acquire) != OPEN {
            sync::futex_wait(&self.0, CONTENDED, None);
        }
        self.1.note_acquisition();
    }

    #[cold]
    fn wake(&self) {
        sync::futex_wake(&self.0, 1);
    }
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
            // SAFETY: this thread's call for `Before` took the lock above, and forgot the guard.
            unsafe { self.apply(lock) }
        }
    }
}
