//! Running passes in order, and telling the channel what each did.

use super::builtin::{BUILTIN, Builtin};
use super::pass::{Outcome, Phase, Trigger};
use crate::base::debug::{self, Event, Level, Name};
use crate::base::units::Bytes;
use crate::heap::table;
use crate::observe::profile::history;
use crate::sys;
use crate::thread_cache::{self, OwnedCache};
use crate::toolkit::backend::{Span, SpanState};

/// One run through the list.
pub(super) struct Run {
    trigger: Trigger,
    /// The bytes that have gone back to the kernel so far.
    released: usize,
}

impl Run {
    pub(super) fn begin(trigger: Trigger) -> Self {
        print_maps("before");
        if trigger == Trigger::Idle {
            table::shards().for_each(|shard| shard.begin_round());
        }
        Self { trigger, released: 0 }
    }

    #[inline(never)]
    pub(super) fn step(&self, pass: Name, work: impl FnOnce() -> Outcome) -> usize {
        let started = sys::now();
        let outcome = work();
        let cause = match self.trigger {
            Trigger::Idle => "idle memory",
            Trigger::Trim => "trim",
            Trigger::SoftLimit => "soft limit",
            Trigger::Failure => "failing allocation",
        };
        // A busy program's empty rounds would push everything else out of the ring.
        if self.trigger != Trigger::Idle || outcome.is_ok() || debug::prints(Level::Decisions) {
            let took = sys::now().saturating_sub(started);
            let event = match outcome {
                Ok(freed) => Event::PassRan { pass, cause, freed: Bytes(freed), took },
                Err(reason) => Event::PassSkipped { pass, reason },
            };
            debug::emit_as(event, self.trigger == Trigger::Idle);
        }
        outcome.unwrap_or(0)
    }

    pub(super) fn builtin(&mut self, pass: &Builtin, own: OwnedCache) {
        let run = || thread_cache::with_reentry_guard(|| (pass.run)(self.trigger, own));
        let freed = self.step(Name::new(pass.name), run);
        if pass.phase == Phase::Pages {
            self.released += freed;
        }
    }

    pub(super) fn end(self) -> usize {
        print_maps("after");
        if self.trigger != Trigger::Idle {
            thread_cache::with_reentry_guard(|| table::shards().for_each(|shard| shard.refund()));
        }
        thread_cache::with_reentry_guard(super::pressure::report);
        thread_cache::with_reentry_guard(history::note_release);
        self.released
    }
}

/// Runs the built-in passes until `is_enough`. `own` is any of this thread's caches.
pub(crate) fn run_builtin(trigger: Trigger, own: OwnedCache, mut is_enough: impl FnMut() -> bool) {
    let mut run = Run::begin(trigger);
    for pass in &BUILTIN {
        run.builtin(pass, own);
        if is_enough() {
            break;
        }
    }
    run.end();
}

#[inline(never)]
fn print_maps(when: &str) {
    if !debug::prints(Level::Maps) {
        return;
    }
    for heap in table::all() {
        let (node, id) = (heap.key.node, heap.id().0);
        sys::print_line(format_args!("memory map {when} reclaiming, node {node}, heap {id}:"));
        thread_cache::with_reentry_guard(|| {
            heap.pages.each_span(|Span { address, size, state }| {
                let state = match state {
                    SpanState::InUse => "in use",
                    SpanState::Retained => "free, resident",
                    SpanState::Released => "free, released",
                };
                sys::print_line(format_args!("  {address:#x} {} {state}", Bytes(size)));
            });
        });
    }
}
