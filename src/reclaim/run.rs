//! Running passes in order, and telling the channel what each did.

use super::builtin::{self, BUILTIN, Builtin};
use super::pass::{Cause, Outcome, Phase};
use crate::backend::{Span, SpanState};
use crate::cache::{self, Own};
use crate::debug::{self, Event, Level, Name};
use crate::heap::table;
use crate::profile::history;
use crate::sys;
use crate::units::Bytes;

/// One run through the list.
pub(super) struct Run {
    cause: Cause,
    /// The bytes that have gone back to the kernel so far.
    released: usize,
}

impl Run {
    pub(super) fn begin(cause: Cause) -> Self {
        print_maps("before");
        if cause == Cause::Idle {
            builtin::note_idle();
        }
        Self { cause, released: 0 }
    }

    pub(super) fn step(&self, pass: Name, work: impl FnOnce() -> Outcome) -> usize {
        let started = sys::now();
        let outcome = work();
        let cause = match self.cause {
            Cause::Idle => "idle memory",
            Cause::Trim => "trim",
            Cause::SoftLimit => "soft limit",
            Cause::Failure => "failing allocation",
        };
        // A busy program's empty rounds would push everything else out of the ring.
        if self.cause != Cause::Idle || outcome.is_ok() || debug::prints(Level::Decisions) {
            let took = sys::now().saturating_sub(started);
            debug::emit(match outcome {
                Ok(freed) => Event::PassRan { pass, cause, freed: Bytes(freed), took },
                Err(reason) => Event::PassSkipped { pass, reason },
            });
        }
        outcome.unwrap_or(0)
    }

    pub(super) fn builtin(&mut self, pass: &Builtin, own: Own) {
        let run = || cache::guarded(|| (pass.run)(self.cause, own));
        let freed = self.step(Name::new(pass.name), run);
        if pass.phase == Phase::Pages {
            self.released += freed;
        }
    }

    pub(super) fn end(self) -> usize {
        print_maps("after");
        super::pressure::update();
        cache::guarded(history::note_release);
        self.released
    }
}

/// Runs the built-in passes until `is_enough`. `own` is any of this thread's caches.
pub(crate) fn run_builtin(cause: Cause, own: Own, mut is_enough: impl FnMut() -> bool) {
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
        cache::guarded(|| {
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
