//! Before the process grows past its peak, it releases what it holds idle: in shards that are not
//! being used, then in those that are, then in slabs.
//!
//! What another thread is using at this moment is not idle. Taking it would make that thread grow
//! and take ours in turn, so it gives way only to new addresses, or at a limit.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{builtin, on_enough_stack};
use crate::base::quota::PROCESS;
use crate::heap::{Footprint, Groups, Growth, Heap, Shard, User, conditions, table};
use crate::sys;
use crate::thread_cache::{self, OwnedCache};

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
    if growth == Growth::Addresses {
        thread_cache::question_extension();
    }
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
    let now = sys::now();
    // So much was idle and yet did not serve: cached blocks keep slabs that cut it into pieces.
    if growth == Growth::Addresses && idle + thread_cache::capacity_beyond_one() > ALLOWANCE {
        on_enough_stack(&mut || builtin::unpin_slabs(own));
    }
    let held = (live + idle).min(resident.saturating_add(size));
    // The rest of the cgroup's limit is for stacks, code, page tables and the page cache.
    let cgroup = if held > ALLOWANCE { conditions::memory() / 4 * 3 } else { usize::MAX };
    let past_limit = held.saturating_sub(cgroup.min(PROCESS.limit().unwrap_or(usize::MAX)));
    let mut excess = held.saturating_sub(peak + peak / 8 + ALLOWANCE).max(past_limit);
    // A shard that takes back pages it has released needs the holes between its blocks. Releasing
    // those in exchange would fault for ever.
    let last = match growth {
        _ if past_limit > 0 => User::Another,
        Growth::Addresses => User::ThisThread,
        _ => User::Nobody,
    };
    let is_beside =
        past_limit == 0 && excess > 0 && table::shards().any(|shard| shard.is_beside(now));
    let release = |shard: &Shard, goal: &mut usize| {
        if *goal > 0 && shard.retained() > 0 {
            let release = if is_beside { Shard::release_beside } else { Shard::release };
            *goal = goal.saturating_sub(release(shard, LEAST_RELEASE.max(*goal)));
        }
    };
    for user in [User::Nobody, User::ThisThread].into_iter().filter(|&user| user <= last) {
        let shards = table::shards().filter(|shard| shard.user(now) == user);
        shards.for_each(|shard| release(shard, &mut excess));
    }
    let from_others = if growth == Growth::Addresses { size.max(past_limit) } else { past_limit };
    if let mut share @ 1.. = from_others.min(excess) {
        excess -= share;
        table::shards().for_each(|shard| release(shard, &mut share));
        excess += share;
    }
    let groups = |heap: &Heap| heap.central.groups_up_to(last, now);
    let slack = || -> usize { table::all().map(|heap| heap.central.slack(groups(heap))).sum() };
    let (slack_now, stuck) = (slack(), STUCK_SLACK.fetch_min(footprint.slack, Relaxed));
    if excess > 0 && slack_now > stuck + LEAST_RELEASE.max(stuck / 8) {
        on_enough_stack(&mut || {
            if !sweep(groups, excess) {
                STUCK_SLACK.store(slack(), Relaxed);
            }
        });
    }
}

/// Returns whether it has met the goal.
fn sweep(groups: impl Fn(&Heap) -> Groups, goal: usize) -> bool {
    let mut goal = goal.max(2 * LEAST_RELEASE);
    for heap in table::all() {
        let groups = groups(heap);
        heap.central.drain_transfer_caches(&heap.pages, groups, false);
        heap.central.advance_tick(groups);
        goal = goal.saturating_sub(heap.central.sweep(&heap.pages, groups, goal));
    }
    goal == 0
}

#[cfg(nodalloc_loom)]
pub(super) fn reset() {
    PEAK.store(0, Relaxed);
    STUCK_SLACK.store(0, Relaxed);
}
