//! A time that any thread may set or look at.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use crate::sys;

/// It has expired until it is first set. It reads the coarse clock, which slow paths can afford.
pub(super) struct Timer {
    microseconds: AtomicU64,
}

impl Timer {
    pub(super) const fn new() -> Self {
        Self { microseconds: AtomicU64::new(0) }
    }

    fn after(wait: Duration) -> u64 {
        (sys::coarse_now() + wait).as_micros() as u64
    }

    pub(super) fn set(&self, wait: Duration) {
        self.microseconds.store(Self::after(wait), Relaxed);
    }

    /// Makes it expire after `wait` at the latest.
    pub(super) fn hasten(&self, wait: Duration) {
        self.microseconds.fetch_min(Self::after(wait), Relaxed);
    }

    pub(super) fn left(&self) -> Duration {
        let now = Self::after(Duration::ZERO);
        Duration::from_micros(self.microseconds.load(Relaxed).saturating_sub(now))
    }

    /// If it has expired, sets it again and returns true to one caller.
    pub(super) fn renew(&self, wait: Duration) -> bool {
        let due = self.microseconds.load(Relaxed);
        Self::after(Duration::ZERO) >= due
            && self.microseconds.compare_exchange(due, Self::after(wait), Relaxed, Relaxed).is_ok()
    }
}
