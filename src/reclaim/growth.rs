//! Before the process grows past its peak, it releases what it holds idle: in shards that are not
//! being used, then in those that are, then in slabs.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::base::quota::PROCESS;
use crate::heap::{Footprint, Growth, Shard, conditions, table};
use crate::sys;
use crate::thread_cache::OwnedCache;

/// Idle memory may take the process this far past its peak, and an eighth of that peak.
const ALLOWANCE: usize = 8 << 20;
/// Less is not worth a system call.
const LEAST_RELEASE: usize = 2 << 20;

/// The most that has been live and written when the process grew.
static PEAK: AtomicUsize = AtomicUsize::new(0);
/// The slack that the last sweep could not release.
static STUCK_SLACK: AtomicUsize = AtomicUsize::new(0);

/// Follows `growth` for a block of `size`, before its owner has touched the new pages.
#[cold]
pub(super) fn review(growth: Growth, size: usize, own: OwnedCache) {
    let footprint = Footprint::now();
    let idle = footprint.idle().saturating_sub(conditions::kept());
    if idle < LEAST_RELEASE && footprint.live < PEAK.load(Relaxed) + ALLOWANCE {
        return;
    }
    // Blocks that nobody has written would make the peak seem higher than it has been.
    let resident = sys::resident_size().unwrap_or(usize::MAX);
    let written = footprint.live.min(resident.saturating_sub(idle));
    let live = footprint.live.min(written + size);
    let peak = PEAK.fetch_max(written, Relaxed).max(live);
    // So much was idle and yet did not serve: cached blocks keep slabs that cut it into pieces.
    if let Some(heap) =
        table::get(own.heap).filter(|_| growth == Growth::Addresses && idle > ALLOWANCE)
    {
        // SAFETY: the heap is the cache's.
        unsafe { own.empty(heap) };
        heap.central.drain_transfer_caches(&heap.pages, true);
    }
    let held = (live + idle).min(resident.saturating_add(size));
    // The rest of the cgroup's limit is for stacks, code, page tables and the page cache.
    let cgroup = if held > ALLOWANCE { conditions::memory() / 4 * 3 } else { usize::MAX };
    let past_limit = held.saturating_sub(cgroup.min(PROCESS.limit().unwrap_or(usize::MAX)));
    let mut excess = held.saturating_sub(peak + peak / 8 + ALLOWANCE).max(past_limit);
    // A shard that takes back pages it has released needs the holes between its blocks. Releasing
    // those in exchange would fault for ever.
    let active_too = growth == Growth::Addresses || past_limit > 0;
    let mut release = |shard: &Shard| {
        if excess > 0 {
            excess = excess.saturating_sub(shard.release(excess.max(LEAST_RELEASE)));
        }
    };
    table::shards().filter(|shard| !shard.take_activity()).for_each(&mut release);
    table::shards().filter(|_| active_too).for_each(release);
    let stuck = STUCK_SLACK.fetch_min(footprint.slack, Relaxed);
    if excess > 0 && footprint.slack > stuck + LEAST_RELEASE.max(stuck / 8) {
        sweep(excess.max(2 * LEAST_RELEASE));
    }
}

fn sweep(mut goal: usize) {
    for heap in table::all() {
        heap.central.drain_transfer_caches(&heap.pages, false);
        heap.central.advance_tick();
        goal = goal.saturating_sub(heap.central.sweep(&heap.pages, goal));
    }
    if goal > 0 {
        STUCK_SLACK.store(Footprint::now().slack, Relaxed);
    }
}
