//! Running passes in order, and telling the channel what each did.

use super::builtin::{self, BUILTIN, Builtin};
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
    cause: Trigger,
    /// The bytes that have gone back to the kernel so far.
    released: usize,
}

impl Run {
    pub(super) fn begin(cause: Trigger) -> Self {
        print_maps("before");
        if cause == Trigger::Idle {
            builtin::note_idle();
        }
        Self { cause, released: 0 }
    }

    pub(super) fn step(&self, pass: Name, work: impl FnOnce() -> Outcome) -> usize {
        let started = sys::now();
        let outcome = work();
        let cause = match self.cause {
            Trigger::Idle => "idle memory",
            Trigger::Trim => "trim",
            Trigger::SoftLimit => "soft limit",
            Trigger::Failure => "failing allocation",
        };
        // A busy program's empty rounds would push everything else out of the ring.
        if self.cause != Trigger::Idle || outcome.is_ok() || debug::prints(Level::Decisions) {
            let took = sys::now().saturating_sub(started);
            debug::emit(match outcome {
                Ok(freed) => Event::PassRan { pass, cause, freed: Bytes(freed), took },
                Err(reason) => Event::PassSkipped { pass, reason },
            });
        }
        outcome.unwrap_or(0)
    }

    pub(super) fn builtin(&mut self, pass: &Builtin, own: OwnedCache) {
        let run = || thread_cache::with_reentry_guard(|| (pass.run)(self.cause, own));
        let freed = self.step(Name::new(pass.name), run);
        if pass.phase == Phase::Pages {
            self.released += freed;
        }
    }

    pub(super) fn end(self) -> usize {
        print_maps("after");
        super::pressure::update();
        thread_cache::with_reentry_guard(history::note_release);
        self.released
    }
}

/// Runs the built-in passes until `is_enough`. `own` is any of this thread's caches.
pub(crate) fn run_builtin(cause: Trigger, own: OwnedCache, mut is_enough: impl FnMut() -> bool) {
    let mut run = Run::begin(cause);
    for pass in &BUILTIN {
        run.builtin(pass, own);
        if is_enough() {
            break;
        }
    }
    run.end();
}

fn print_maps(when: &str) {
    if !debug::prints(Level::Maps) {
        return;
    }
    for heap in table::all() {
        let (node, role) = (heap.key.node, heap.key.role);
        sys::print_line(format_args!("memory map {when} reclaiming, node {node}, {role:?} heap:"));
        thread_cache::with_reentry_guard(|| {
            heap.store().each_span(|Span { address, size, state }| {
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
