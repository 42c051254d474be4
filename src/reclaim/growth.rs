//! What happens when a heap takes fresh pages: retained memory goes first, so that keeping it never
//! raises the peak by much, and never brings the process near a limit.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::heap::{Heap, PROCESS, table};
use crate::sys::sync::AtomicBool;
use crate::thread_cache;
use crate::topology;

const REVIEW_EVERY: usize = 1 << 20;
/// From this resident size on, the heap is worth a scavenger and a look at the cgroup.
const LARGE: usize = 32 << 20;
/// A growing heap may retain this much beyond its peak, or a quarter of the peak.
const SLACK: usize = 64 << 20;

static IS_LARGE: AtomicBool = AtomicBool::new(false);
/// The resident size above which nothing is retained, for the cgroup's sake.
static CGROUP_CEILING: AtomicUsize = AtomicUsize::new(usize::MAX);

#[inline]
pub(super) fn is_large() -> bool {
    IS_LARGE.load(Relaxed)
}

/// The free memory that all back ends keep resident.
pub(super) fn retained() -> usize {
    table::all().map(|heap| heap.store().backend.retained()).sum()
}

#[inline]
pub(super) fn review(heap: &Heap) {
    if heap.store().growth.fresh.load(Relaxed) >= REVIEW_EVERY {
        make_room(heap);
    }
}

#[cold]
fn make_room(heap: &Heap) {
    let growth = &heap.store().growth;
    growth.fresh.store(0, Relaxed);
    heap.depot.drain_stashes(false);
    let (used, retained) = (PROCESS.used(), retained());
    if used + retained >= LARGE && !is_large() && !IS_LARGE.swap(true, Relaxed) {
        thread_cache::look_for_threads();
        // The rest of the limit is for stacks, code, page tables and the page cache.
        topology::memory_limit().inspect(|limit| CGROUP_CEILING.store(limit / 4 * 3, Relaxed));
    }
    let mut ceiling = CGROUP_CEILING.load(Relaxed).min(PROCESS.limit().unwrap_or(usize::MAX));
    // Pages that were released and are wanted again show that the holes between blocks are part of
    // the working set. Releasing others in exchange would fault for ever.
    if growth.novel.swap(0, Relaxed) > 0 {
        let peak = PROCESS.peak();
        ceiling = ceiling.min(peak + SLACK.max(peak / 4));
    }
    let mut excess = (used + retained).saturating_sub(ceiling).min(retained);
    for heap in table::all() {
        if excess > 0 {
            excess = excess.saturating_sub(heap.store().backend.release(excess));
        }
    }
}
