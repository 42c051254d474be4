//! The soft limit. Passing it fails nothing: it raises a flag and starts the passes.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use core::time::Duration;

use super::pass::{Phase, Trigger};
use super::run::run_builtin;
use super::{growth, user};
use crate::base::debug::{self, Event};
use crate::base::units::Bytes;
use crate::heap::PROCESS;
use crate::sys;
use crate::thread_cache;

const NONE: usize = usize::MAX;
/// The least time between runs, for a program that hovers at the limit.
const PAUSE: Duration = Duration::from_millis(10);
/// If a run was not enough, the next waits until the heap has grown by this part of the limit.
const STEPS_PER_LIMIT: usize = 64;

static SOFT_LIMIT: AtomicUsize = AtomicUsize::new(NONE);
static IS_OVER: AtomicBool = AtomicBool::new(false);
static NEXT_RUN_AT: AtomicUsize = AtomicUsize::new(0);
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// Whether the heap is over its soft limit. It is one load, so a request handler can ask each time.
#[inline]
pub fn pressure() -> bool {
    IS_OVER.load(Relaxed)
}

/// The soft limit in bytes, if there is one.
#[inline]
pub fn soft_limit() -> Option<usize> {
    Some(SOFT_LIMIT.load(Relaxed)).filter(|&limit| limit != NONE)
}

/// The caller is behind the re-entry guard.
pub(crate) fn store_soft_limit(limit: Option<usize>) {
    SOFT_LIMIT.store(limit.unwrap_or(NONE), Relaxed);
    PROCESS.set_soft_limit(limit);
    NEXT_RUN_AT.store(0, Relaxed);
    relieve();
}

/// Brings the flag up to date.
#[inline]
pub(super) fn update() {
    if soft_limit().is_some() || pressure() {
        compare();
    }
}

fn compare() {
    // Checked again after a change, which may have overwritten a newer one.
    loop {
        let (used, limit) = (PROCESS.used(), SOFT_LIMIT.load(Relaxed));
        if (used > limit) == pressure() {
            return;
        }
        if IS_OVER.swap(used > limit, SeqCst) != (used > limit) && limit != NONE {
            NEXT_RUN_AT.store(0, Relaxed);
            debug::emit(Event::Pressure { in_use: Bytes(used), soft_limit: Bytes(limit) });
        }
    }
}

#[inline]
fn claim_run() -> bool {
    update();
    let is_due = pressure() && PROCESS.used() >= NEXT_RUN_AT.load(Relaxed);
    is_due && !IS_RUNNING.load(Relaxed) && !IS_RUNNING.swap(true, SeqCst)
}

/// Follows a run that began with `used` bytes in use.
fn finish_run(used: usize) {
    update();
    if pressure() {
        let step = SOFT_LIMIT.load(Relaxed) / STEPS_PER_LIMIT + 1;
        NEXT_RUN_AT.store(used.min(PROCESS.used()).saturating_add(step), Relaxed);
    }
}

/// What is still wanted: blocks while the heap is over the limit, pages while its resident size is.
fn excess(phase: Phase) -> usize {
    let retained =
        if phase >= Phase::Pages { thread_cache::with_reentry_guard(growth::retained) } else { 0 };
    (PROCESS.used() + retained).saturating_sub(SOFT_LIMIT.load(Relaxed))
}

/// Updates the flag, and starts the passes if they are due. The caller is behind the re-entry guard.
#[inline]
pub(super) fn relieve() {
    if claim_run() {
        start_run();
    }
}

#[cold]
fn start_run() {
    // A process with one thread gets a second only if it has asked for passes that need one.
    let wants_thread = user::any() || thread_cache::has_threads();
    if !(wants_thread && sys::spawn(c"nodalloc-relief", run_in_background)) {
        let used = PROCESS.used();
        run_builtin(Trigger::SoftLimit, thread_cache::current(), || excess(Phase::Pages) == 0);
        finish_run(used);
        IS_RUNNING.store(false, SeqCst);
    }
}

extern "C" fn run_in_background() {
    loop {
        let used = PROCESS.used();
        user::run_all(Trigger::SoftLimit, excess);
        finish_run(used);
        std::thread::sleep(PAUSE);
        IS_RUNNING.store(false, SeqCst);
        if !claim_run() {
            return;
        }
    }
}

pub(super) fn forget_thread() {
    IS_RUNNING.store(false, Relaxed);
}
