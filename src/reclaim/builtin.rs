//! The built-in passes. For [`Cause::Idle`] each takes only what has lain unused since the last
//! such run; for any other cause, all that it can.

use core::sync::atomic::Ordering::Relaxed;

use super::pass::{Cause, Outcome, Phase};
use crate::cache::{self, Own};
use crate::heap::{Heap, table};

pub(super) struct Builtin {
    pub(super) name: &'static str,
    pub(super) phase: Phase,
    pub(super) priority: i32,
    pub(super) run: fn(Cause, Own) -> Outcome,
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

fn thread_caches(cause: Cause, own: Own) -> Outcome {
    if cause != Cause::Idle {
        cache::close_all();
    }
    let freed = cache::steal_closed(own, |heap, class, blocks| {
        // SAFETY: the blocks have left a bin of this heap and class.
        table::get(heap).inspect(|heap| unsafe { heap.put_idle(class, blocks) });
    });
    if cause == Cause::Idle {
        cache::close_all();
    }
    outcome(freed, "no thread has blocks to spare")
}

fn stashes(cause: Cause, _: Own) -> Outcome {
    let all = cause != Cause::Idle;
    on_each_heap("no stash has blocks to spare", |heap| heap.depot.drain_stashes(all))
}

fn free_memory(cause: Cause, _: Own) -> Outcome {
    on_each_heap("no back end has resident memory to spare", |heap| {
        let store = heap.store();
        let goal = if cause == Cause::Idle { store.idle.load(Relaxed) } else { usize::MAX };
        if goal > 0 { store.backend.release(goal) } else { 0 }
    })
}

fn slab_pages(cause: Cause, _: Own) -> Outcome {
    on_each_heap("no slab has free pages to spare", |heap| {
        let depot = &heap.depot;
        if cause != Cause::Idle {
            depot.advance_tick();
            return depot.sweep();
        }
        let (census, used) = (depot.census(), heap.store().accounts.node.used());
        let slack = census.slack - census.released;
        let released = if slack > TOLERATED_SLACK.max(used / 16) { depot.sweep() } else { 0 };
        depot.advance_tick();
        released
    })
}

fn regions(cause: Cause, _: Own) -> Outcome {
    if matches!(cause, Cause::Idle | Cause::SoftLimit) {
        return Err("address space is kept until a trim or a failure");
    }
    on_each_heap("no region is empty", |heap| heap.store().backend.release_regions())
}
