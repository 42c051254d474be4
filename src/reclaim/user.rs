//! The program's own passes. They never run inside an allocation, whose caller may hold the lock
//! that they need.

use core::cmp::Reverse;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::Arc;

use super::builtin::BUILTIN;
use super::pass::{Pass, Phase, Trigger};
use super::run::Run;
use crate::base::debug::Name;
use crate::base::quota::soft;
use crate::sys::{ForkPhase, Lock, thread_slot};
use crate::thread_cache;

struct Entry {
    name: Name,
    order: (Phase, Reverse<i32>),
    pass: Box<dyn Pass>,
}

/// Allocation never takes this lock, so its holder may allocate, behind the re-entry guard.
static PASSES: Lock<Vec<Arc<Entry>>> = Lock::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn with_passes<R>(work: impl FnOnce(&mut Vec<Arc<Entry>>) -> R) -> R {
    thread_cache::with_reentry_guard(|| {
        let mut passes = PASSES.lock();
        let result = work(&mut passes);
        COUNT.store(passes.len(), Relaxed);
        result
    })
}

/// Keeps a pass in the list until it is dropped.
#[must_use = "dropping this removes the pass"]
pub struct Registration(Arc<Entry>);

impl Registration {
    /// Keeps the pass for the rest of the program.
    pub fn keep(self) {
        core::mem::forget(self);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        with_passes(|passes| passes.retain(|entry| !Arc::ptr_eq(entry, &self.0)));
        // The scavenger may have been there only for this pass.
        soft::ring();
    }
}

impl core::fmt::Debug for Registration {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_tuple("Registration").field(&self.0.name).finish()
    }
}

pub(super) fn register(name: &str, phase: Phase, priority: i32, pass: impl Pass) -> Registration {
    let order = (phase, Reverse(priority));
    let entry = Arc::new(Entry { name: name.into(), order, pass: Box::new(pass) });
    with_passes(|passes| {
        passes.insert(passes.partition_point(|other| other.order <= order), entry.clone());
    });
    Registration(entry)
}

pub(super) fn any() -> bool {
    COUNT.load(Relaxed) > 0
}

thread_slot!(InUserPass);

/// Whether there are passes, and this thread is not in one.
pub(super) fn may_run_elsewhere() -> bool {
    any() && InUserPass::get() == 0
}

/// Clears [`InUserPass`], after a panic too.
struct UserPassRunning;

impl Drop for UserPassRunning {
    fn drop(&mut self) {
        InUserPass::set(0);
    }
}

/// What a run has achieved, in bytes.
pub(super) struct Freed {
    /// What the program's passes say that they have freed.
    pub(super) by_program: usize,
    pub(super) to_kernel: usize,
}

/// Runs the built-in passes and the program's in one order. `goal` says how much is still wanted
/// from a phase.
pub(super) fn run_in_order(trigger: Trigger, goal: impl Fn(Phase) -> usize) -> Freed {
    // A pass that trims gets the built-in passes only.
    let builtin_only = InUserPass::get() != 0 || !any();
    let passes = if builtin_only { Vec::new() } else { with_passes(|passes| passes.clone()) };
    let (mut run, mut by_program) = (Run::begin(trigger), 0);
    let mut builtin = BUILTIN.iter().peekable();
    for entry in passes.iter().map(Some).chain([None]) {
        let is_due = |order| entry.is_none_or(|entry| order <= entry.order);
        while let Some(pass) = builtin.next_if(|pass| is_due((pass.phase, Reverse(pass.priority))))
        {
            if goal(pass.phase) > 0 {
                run.builtin(pass, thread_cache::current());
            }
        }
        if let Some(Entry { name, order, pass }) = entry.map(Arc::as_ref)
            && let goal @ 1.. = goal(order.0)
        {
            InUserPass::set(1);
            let _running = UserPassRunning;
            let freed = run.step(*name, || pass.skip().map_or_else(|| Ok(pass.run(goal)), Err));
            by_program = freed.saturating_add(by_program);
        }
    }
    Freed { by_program, to_kernel: run.end() }
}

/// As [`run_in_order`]. Returns the bytes released to the kernel.
pub(super) fn run_all(trigger: Trigger, goal: impl Fn(Phase) -> usize) -> usize {
    run_in_order(trigger, goal).to_kernel
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe { phase.apply(&PASSES) }
}
