//! One count of the bytes that a cache may still hand out before a slow path.
//!
//! While anybody watches, a pop subtracts from it. Each [`Subscriber`] has a distance of its own,
//! and the countdown runs to the nearest.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::watch::{Watcher, Watchers};

/// Who wants a slow path after so many bytes.
#[derive(Clone, Copy)]
pub(crate) enum Subscriber {
    Sampler,
    ReleaseTick,
}

const SUBSCRIBERS: [Watcher; 2] = [Watcher::Sampling, Watcher::ReleaseTick];

/// Only the cache's owner uses it, but any thread may make it expire.
pub(crate) struct Countdown {
    left: AtomicUsize,
    /// What `left` started from, and each subscriber's distance at that time.
    start: AtomicUsize,
    distances: [AtomicUsize; SUBSCRIBERS.len()],
}

impl Countdown {
    pub(super) const fn new() -> Self {
        let distances = [const { AtomicUsize::new(0) }; _];
        Self { left: AtomicUsize::new(0), start: AtomicUsize::new(0), distances }
    }

    /// Counts `size` bytes, unless that would reach a subscriber.
    #[inline(always)]
    pub(super) fn count(&self, size: usize) -> bool {
        let left = self.left.load(Relaxed);
        (size < left).then(|| self.left.store(left - size, Relaxed)).is_some()
    }

    pub(super) fn expire(&self) {
        self.left.store(0, Relaxed);
    }

    #[inline]
    fn counted(&self) -> usize {
        self.start.load(Relaxed).saturating_sub(self.left.load(Relaxed))
    }

    #[inline]
    pub(crate) fn distance(&self, subscriber: Subscriber) -> usize {
        self.distances[subscriber as usize].load(Relaxed).saturating_sub(self.counted())
    }

    #[inline]
    pub(crate) fn set_distance(&self, subscriber: Subscriber, bytes: usize) {
        let (counted, watchers) = (self.counted(), Watchers::now());
        let mut nearest = if watchers.has(Watcher::EveryCall) { 0 } else { usize::MAX };
        for (at, (distance, watcher)) in self.distances.iter().zip(SUBSCRIBERS).enumerate() {
            let old = distance.load(Relaxed).saturating_sub(counted);
            let new = if at == subscriber as usize { bytes } else { old };
            distance.store(new, Relaxed);
            if watchers.has(watcher) {
                nearest = nearest.min(new);
            }
        }
        self.start.store(nearest, Relaxed);
        self.left.store(nearest, Relaxed);
    }
}
