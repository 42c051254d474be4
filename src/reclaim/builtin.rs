//! The built-in passes. For [`Trigger::Idle`] each takes only what has lain unused since the last
//! such run; for any other cause, all that it can.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::on_enough_stack;
use super::pass::{Outcome, Phase, Trigger};
use crate::heap::{self, Footprint, Groups, Heap, Shard, User, conditions, table};
use crate::sys;
use crate::thread_cache::{self, OwnedCache};
use crate::toolkit::arenas;

pub(super) struct Builtin {
    pub(super) name: &'static str,
    pub(super) phase: Phase,
    pub(super) priority: i32,
    pub(super) run: fn(Trigger, OwnedCache) -> Outcome,
}

/// In the order in which they run.
pub(super) const BUILTIN: [Builtin; 5] = [
    Builtin { name: "thread caches", phase: Phase::Caches, priority: 200, run: thread_caches },
    Builtin { name: "stashes", phase: Phase::Caches, priority: 100, run: transfer_caches },
    Builtin { name: "free memory", phase: Phase::Pages, priority: 200, run: free_memory },
    Builtin { name: "slab pages", phase: Phase::Pages, priority: 100, run: slab_pages },
    Builtin { name: "regions", phase: Phase::Regions, priority: 100, run: regions },
];

/// Sweeping splits huge pages, so an idle run leaves this much slack, or a sixteenth of the heap.
const TOLERATED_SLACK: usize = 2 << 20;

fn outcome(freed: usize, nothing: &'static str) -> Outcome {
    if freed > 0 { Ok(freed) } else { Err(nothing) }
}

fn on_each_heap(nothing: &'static str, pass: impl Fn(&Heap) -> usize) -> Outcome {
    outcome(table::all().map(pass).sum(), nothing)
}

fn thread_caches(trigger: Trigger, own: OwnedCache) -> Outcome {
    if trigger != Trigger::Idle {
        thread_cache::close_all();
    }
    let freed = thread_cache::steal_closed(own, |heap, class, blocks| {
        // SAFETY: the blocks have left a bin of this heap and class.
        table::get(heap).inspect(|heap| unsafe { heap.deallocate_idle(class, blocks) });
    });
    if trigger == Trigger::Idle {
        thread_cache::close_all();
    }
    outcome(freed, "no thread has blocks to spare")
}

/// When a busy thread finds the caches' budget spent, idle threads give up their part of it.
#[inline]
pub(super) fn relieve_cache_shortage(own: OwnedCache) {
    /// In microseconds, as is `DUE`.
    const SHORTEST_PAUSE: u64 = 20_000;
    const PAUSE_PER_RUN_TIME: u64 = 50;
    static DUE: AtomicU64 = AtomicU64::new(0);
    if thread_cache::take_shortage(|| sys::coarse_now().as_micros() as u64 >= DUE.load(Relaxed)) {
        let began = sys::now().as_micros() as u64;
        DUE.store(began + SHORTEST_PAUSE, Relaxed);
        on_enough_stack(&mut || _ = thread_caches(Trigger::Idle, own));
        let took = sys::now().as_micros() as u64 - began;
        DUE.store(began + SHORTEST_PAUSE.max(took * PAUSE_PER_RUN_TIME), Relaxed);
    }
}

/// Empties this thread's cache, and the transfer caches that no other thread is using.
pub(super) fn unpin_slabs(own: OwnedCache) {
    if let Some(heap) = table::get(own.heap) {
        // SAFETY: the heap is the cache's.
        unsafe { own.empty(heap) };
        let groups = heap.central.groups_up_to(User::ThisThread, sys::now());
        heap.central.drain_transfer_caches(&heap.pages, groups, true);
    }
}

/// Follows a free that has left much memory between slabs. Most of those are usually kept only by
/// cached blocks, and without them the huge pages go whole.
#[cold]
pub(super) fn release_stranded(own: OwnedCache) {
    on_enough_stack(&mut || {
        unpin_slabs(own);
        table::shards().for_each(Shard::release_stranded);
        heap::take_stranded_mark();
    });
}

fn transfer_caches(trigger: Trigger, _: OwnedCache) -> Outcome {
    on_each_heap("no transfer cache has blocks to spare", |heap| {
        heap.central.drain_transfer_caches(&heap.pages, Groups::ALL, trigger != Trigger::Idle)
    })
}

fn free_memory(trigger: Trigger, _: OwnedCache) -> Outcome {
    let backends = || table::all().map(|heap| heap.pages.backend);
    let freed = match trigger {
        Trigger::Idle => {
            table::shards().map(|shard| shard.release_idle()).sum::<usize>()
                + backends().map(|backend| backend.release(backend.take_idle())).sum::<usize>()
                + arenas::release_idle()
        }
        _ => {
            table::shards().map(|shard| shard.release(usize::MAX)).sum::<usize>()
                + backends().map(|backend| backend.release(usize::MAX)).sum::<usize>()
                + arenas::release(usize::MAX)
        }
    };
    outcome(freed, "no page heap or arena has resident memory to spare")
}

fn slab_pages(trigger: Trigger, _: OwnedCache) -> Outcome {
    let Footprint { live, slack, .. } = Footprint::now();
    let is_tolerated = slack <= TOLERATED_SLACK.max(live / 16).max(conditions::kept());
    on_each_heap("no slab has free pages to spare", |heap| {
        if trigger != Trigger::Idle {
            heap.central.advance_tick(Groups::ALL);
            return heap.central.sweep(&heap.pages, Groups::ALL, usize::MAX);
        }
        let released =
            if is_tolerated { 0 } else { heap.central.sweep(&heap.pages, Groups::ALL, usize::MAX) };
        heap.central.advance_tick(Groups::ALL);
        released
    })
}

fn regions(trigger: Trigger, _: OwnedCache) -> Outcome {
    if matches!(trigger, Trigger::Idle | Trigger::SoftLimit) {
        return Err("segments that have lost their pages are unmapped already");
    }
    on_each_heap("no region is empty", |heap| {
        let segments: usize = heap.pages.shards().map(|shard| shard.release_segments()).sum();
        segments + heap.pages.backend.release_regions()
    })
}
