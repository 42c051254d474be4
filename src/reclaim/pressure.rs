//! The soft limit. Passing it fails nothing: it raises a flag and starts the passes.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use core::time::Duration;

use super::pass::{Phase, Trigger};
use super::run::run_builtin;
use super::user;
use crate::base::debug::{self, Event};
use crate::base::quota::PROCESS;
use crate::base::units::Bytes;
use crate::{heap, thread_cache};

/// The least time between runs, for a program that hovers at the limit.
const PAUSE: Duration = Duration::from_millis(10);
/// If a run was not enough, the next waits until the heap has grown by this part of the limit.
const STEPS_PER_LIMIT: usize = 64;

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
    PROCESS.soft_limit()
}

/// Follows a change of the limit.
pub(super) fn restart() {
    NEXT_RUN_AT.store(0, Relaxed);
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
        let (used, limit) = (PROCESS.used(), soft_limit());
        let is_over = limit.is_some_and(|limit| used > limit);
        if is_over == pressure() {
            return;
        }
        if IS_OVER.swap(is_over, SeqCst) != is_over
            && let Some(limit) = limit
        {
            restart();
            debug::emit(Event::Pressure { in_use: Bytes(used), soft_limit: Bytes(limit) });
        }
    }
}

/// Updates the flag, and says whether the caller has to see to a run.
#[inline]
pub(super) fn claim_run() -> bool {
    update();
    let is_due = pressure() && PROCESS.used() >= NEXT_RUN_AT.load(Relaxed);
    is_due && !IS_RUNNING.load(Relaxed) && !IS_RUNNING.swap(true, SeqCst)
}

/// Follows a run that began with `used` bytes in use.
fn finish_run(used: usize) {
    update();
    if let Some(limit) = soft_limit().filter(|_| pressure()) {
        let step = limit / STEPS_PER_LIMIT + 1;
        NEXT_RUN_AT.store(used.min(PROCESS.used()).saturating_add(step), Relaxed);
    }
}

/// What is still wanted: blocks while the heap is over the limit, pages while its resident size is.
fn excess(phase: Phase) -> usize {
    let retained = if phase >= Phase::Pages { heap::retained() } else { 0 };
    (PROCESS.used() + retained).saturating_sub(soft_limit().unwrap_or(usize::MAX))
}

/// Makes a claimed run of the built-in passes, behind the re-entry guard.
#[cold]
pub(super) fn run_here() {
    let used = PROCESS.used();
    run_builtin(Trigger::SoftLimit, thread_cache::current(), || excess(Phase::Pages) == 0);
    finish_run(used);
    IS_RUNNING.store(false, SeqCst);
}

/// Makes a claimed run of all passes, and any that follow, on a thread of its own.
pub(super) extern "C" fn run_in_background() {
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
