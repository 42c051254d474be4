//! The built-in passes. For [`Trigger::Idle`] each takes only what has lain unused since the last
//! such run; for any other cause, all that it can.

use core::sync::atomic::Ordering::Relaxed;

use super::pass::{Outcome, Phase, Trigger};
use crate::heap::{Heap, table};
use crate::thread_cache::{self, OwnedCache};

pub(super) struct Builtin {
    pub(super) name: &'static str,
    pub(super) phase: Phase,
    pub(super) priority: i32,
    pub(super) run: fn(Trigger, OwnedCache) -> Outcome,
}

/// In the order in which they run.
pub(super) const BUILTIN: [Builtin; 5] = [
    Builtin { name: "thread caches", phase: Phase::Caches, priority: 200, run: thread_caches },
    Builtin { name: "stashes", phase: Phase::Caches, priority: 100, run: stashes },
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

/// Begins an idle run. What the passes then find idle adds to these amounts.
pub(super) fn note_idle() {
    for store in table::all().map(Heap::store) {
        store.idle.store(store.backend.take_idle(), Relaxed);
    }
}

fn thread_caches(cause: Trigger, own: OwnedCache) -> Outcome {
    if cause != Trigger::Idle {
        thread_cache::close_all();
    }
    let freed = thread_cache::steal_closed(own, |heap, class, blocks| {
        // SAFETY: the blocks have left a bin of this heap and class.
        table::get(heap).inspect(|heap| unsafe { heap.put_idle(class, blocks) });
    });
    if cause == Trigger::Idle {
        thread_cache::close_all();
    }
    outcome(freed, "no thread has blocks to spare")
}

fn stashes(cause: Trigger, _: OwnedCache) -> Outcome {
    let all = cause != Trigger::Idle;
    on_each_heap("no stash has blocks to spare", |heap| heap.depot.drain_stashes(all))
}

fn free_memory(cause: Trigger, _: OwnedCache) -> Outcome {
    on_each_heap("no back end has resident memory to spare", |heap| {
        let store = heap.store();
        let goal = if cause == Trigger::Idle { store.idle.load(Relaxed) } else { usize::MAX };
        if goal > 0 { store.backend.release(goal) } else { 0 }
    })
}

fn slab_pages(cause: Trigger, _: OwnedCache) -> Outcome {
    on_each_heap("no slab has free pages to spare", |heap| {
        let depot = &heap.depot;
        if cause != Trigger::Idle {
            depot.advance_tick();
            return depot.sweep();
        }
        let (census, used) = (depot.census(), heap.store().quotas.node.used());
        let slack = census.slack - census.released;
        let released = if slack > TOLERATED_SLACK.max(used / 16) { depot.sweep() } else { 0 };
        depot.advance_tick();
        released
    })
}

fn regions(cause: Trigger, _: OwnedCache) -> Outcome {
    if matches!(cause, Trigger::Idle | Trigger::SoftLimit) {
        return Err("address space is kept until a trim or a failure");
    }
    on_each_heap("no region is empty", |heap| heap.store().backend.release_regions())
}
