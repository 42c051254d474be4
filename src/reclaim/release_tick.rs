//! Without a background thread, only slow paths release memory. This module forces one now and then.
//!
//! After a burst is freed, a lightly loaded program can live on its cache for ever. So when frees
//! outweigh allocations by much, the tick subscribes to the threads' countdowns. That ends when the
//! memory has had time to go, or the program is using it again, or has proved too busy.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::pressure::pressure;
use crate::base::quota::PROCESS;
use crate::thread_cache::{self, OwnedCache, SMALL_MAX, Subscriber, Watcher, Watchers};

/// The surplus of frees that starts the tick.
const BURST: usize = 32 << 20;
/// The bytes that a thread allocates between two visits to the slow path.
const BETWEEN_VISITS: usize = 8 << 10;
/// These cost under a millisecond in all.
const VISITS: usize = 4096;
const ROUNDS: usize = 4;

/// What slow paths have freed and not allocated again, up to [`BURST`]. Threads may lose updates.
static SURPLUS: AtomicUsize = AtomicUsize::new(0);
static VISITS_LEFT: AtomicUsize = AtomicUsize::new(0);

/// Follows a free's slow path, which returns half a bin.
#[inline]
pub(super) fn note_free(size: usize) {
    if PROCESS.peak() < BURST && !pressure() {
        return;
    }
    let freed = size.max(thread_cache::full_bin(size) / 2);
    let surplus = BURST.min(SURPLUS.load(Relaxed).saturating_add(freed));
    SURPLUS.store(surplus, Relaxed);
    if surplus == BURST || pressure() {
        VISITS_LEFT.store(VISITS, Relaxed);
        if !is_on() {
            thread_cache::watch(Watcher::ReleaseTick, true);
        }
    }
}

/// Follows an allocation's slow path, which fetches a quarter of a bin of small blocks.
#[inline]
pub(super) fn note_allocation(size: usize) {
    let surplus = SURPLUS.load(Relaxed);
    if surplus > 0 {
        let fetched = if size <= SMALL_MAX { thread_cache::full_bin(size) / 4 } else { size };
        SURPLUS.store(surplus.saturating_sub(fetched), Relaxed);
        if fetched >= surplus && !pressure() {
            spend(VISITS);
        }
    }
}

#[inline]
fn is_on() -> bool {
    Watchers::now().has(Watcher::ReleaseTick)
}

fn spend(visits: usize) {
    if is_on() {
        let left = VISITS_LEFT.load(Relaxed).saturating_sub(visits);
        VISITS_LEFT.store(left, Relaxed);
        if left == 0 {
            SURPLUS.store(0, Relaxed);
            thread_cache::watch(Watcher::ReleaseTick, false);
        }
    }
}

pub(super) fn note_round() {
    spend(VISITS / ROUNDS);
}

/// Follows an allocation that was diverted from `cache`.
#[inline]
pub(crate) fn note_visit(cache: Option<OwnedCache>) {
    spend(1);
    if let Some(cache) = cache.filter(|_| is_on()) {
        cache.countdown.set_distance(Subscriber::ReleaseTick, BETWEEN_VISITS);
    }
}

#[cfg(nodalloc_loom)]
pub(super) fn reset() {
    SURPLUS.store(0, Relaxed);
    VISITS_LEFT.store(0, Relaxed);
}
