//! Who has lately used a shard or a group's free lists. Users only set a flag, and whoever asks keeps
//! the time, so the common paths read no clock.

use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use crate::sys;

/// Taking memory from a thread that pauses for less would cost it more in faults than the pause.
const PAUSE: Duration = Duration::from_millis(4);

/// In the order in which their memory is taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum User {
    Nobody,
    ThisThread,
    Another,
}

/// All zeroes has never been used.
#[derive(Default)]
pub(super) struct Activity {
    thread: AtomicUsize,
    is_new: AtomicBool,
    /// In microseconds, when `is_new` was last found set.
    seen: AtomicU64,
}

impl Activity {
    #[inline]
    pub(super) fn note(&self) {
        self.thread.store(sys::thread_token(), Relaxed);
        self.is_new.store(true, Relaxed);
    }

    /// A thread counts as the user for a [`PAUSE`] after its use is first noticed here.
    pub(super) fn user(&self, now: Duration) -> User {
        self.user_within(PAUSE, now)
    }

    pub(super) fn user_within(&self, pause: Duration, now: Duration) -> User {
        if self.is_new.load(Relaxed) && self.is_new.swap(false, Relaxed) {
            self.seen.store(now.as_micros() as u64, Relaxed);
        }
        match self.thread.load(Relaxed) == sys::thread_token() {
            _ if now >= Duration::from_micros(self.seen.load(Relaxed)) + pause => User::Nobody,
            true => User::ThisThread,
            false => User::Another,
        }
    }
}
