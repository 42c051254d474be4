//! The soft limit. Passing it fails nothing: it raises a flag, which passes try to keep down.
//!
//! A run starts at the high mark, short of the limit, and aims for the low mark. While the process
//! stays above the high mark, another follows when it grows or when a timer expires. A server that
//! refuses work does not grow, so it depends on the timer.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};
use core::time::Duration;

use super::pass::{Phase, Trigger};
use super::run::run_builtin;
use super::timer::Timer;
use super::{pacing, scavenger, share, user};
use crate::base::debug::{self, Event};
use crate::base::quota::PROCESS;
use crate::base::quota::soft::{self, Marks, State};
use crate::base::units::Bytes;
use crate::heap::{self, Footprint, table};
use crate::observe::profile;
use crate::sys;
use crate::thread_cache::{self, ReentryGuard, with_reentry_guard};
use crate::toolkit::arenas;

/// The wait after a run. It doubles with each run in a row that achieves nothing.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const MOST_DOUBLINGS: u32 = 6;
/// Growth by this part of the limit ends the wait.
const STEPS_PER_LIMIT: usize = 64;

/// What the channel has last been told.
static WAS_OVER: AtomicBool = AtomicBool::new(false);
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static NEXT_RUN_AT: AtomicUsize = AtomicUsize::new(0);
static RETRY: Timer = Timer::new();
static FRUITLESS_RUNS: AtomicU32 = AtomicU32::new(0);

/// Whether the process is over its soft limit. It is one load, so a request handler can ask each
/// time.
///
/// A process with one thread and no passes has no background thread. There, near the limit or under
/// one that is a share, the call also reads the clock, and now and then does that thread's work.
#[inline]
pub fn pressure() -> bool {
    let state = State::now();
    if state.needs_callers() { attend_and_answer() } else { state.is_over() }
}

#[cold]
fn attend_and_answer() -> bool {
    if let Some(_guard) = ReentryGuard::enter() {
        sys::abort_on_panic(|| sys::keeping_errno(attend));
    }
    State::now().is_over()
}

/// The soft limit in bytes, if there is one.
#[inline]
pub fn soft_limit() -> Option<usize> {
    PROCESS.soft_limit()
}

/// Follows a change of the limit, behind the re-entry guard.
pub(super) fn restart() {
    NEXT_RUN_AT.store(0, Relaxed);
    FRUITLESS_RUNS.store(0, Relaxed);
    share::measure();
    soft::compare();
}

/// Tells the channel if the limit has been crossed.
#[inline]
pub(super) fn report() {
    if State::now().is_over() != WAS_OVER.load(Relaxed) {
        note_crossing();
    }
}

#[cold]
fn note_crossing() {
    let (usage, limit) = (soft::usage(), soft_limit());
    let is_over = limit.is_some_and(|limit| usage > limit);
    if WAS_OVER.swap(is_over, SeqCst) != is_over
        && let Some(limit) = limit
    {
        FRUITLESS_RUNS.store(0, Relaxed);
        RETRY.hasten(SHORTEST_PAUSE);
        debug::emit(Event::Pressure { in_use: Bytes(usage), soft_limit: Bytes(limit) });
    }
}

/// Sees to whatever is due, on a thread of the program's and behind the re-entry guard.
#[inline]
pub(super) fn attend() {
    if State::now().needs_callers() {
        share::poll();
    }
    if claim_run() {
        scavenger::run_relief();
    }
}

/// Says whether the caller has to see to a run.
#[inline]
pub(super) fn claim_run() -> bool {
    report();
    State::now().is_near()
        && !IS_RUNNING.load(Relaxed)
        && (has_grown() || RETRY.left().is_zero())
        && !IS_RUNNING.swap(true, SeqCst)
}

/// Whether the program's passes are about to free memory, to judge by their last run.
#[inline]
pub(super) fn is_help_coming() -> bool {
    IS_RUNNING.load(Relaxed) && FRUITLESS_RUNS.load(Relaxed) == 0 && user::may_run_elsewhere()
}

fn has_grown() -> bool {
    soft::usage() >= NEXT_RUN_AT.load(Relaxed)
}

/// How long the background thread may sleep, unless its bell rings.
pub(super) fn until_due() -> Option<Duration> {
    let is_waiting = State::now().is_near() && !IS_RUNNING.load(SeqCst);
    is_waiting.then(|| RETRY.left()).into_iter().chain(share::until_poll()).min()
}

/// A run that has been claimed.
struct Relief {
    usage_before: usize,
    /// Free bytes in slabs that have not kept the process from growing, or from passing its limit.
    useless_slack: usize,
}

impl Relief {
    /// The caller is behind the re-entry guard.
    fn begin() -> Self {
        table::shards().for_each(|shard| shard.refund());
        let is_urgent = has_grown() || State::now().is_over();
        let useless_slack = if is_urgent { Footprint::now().slack } else { 0 };
        Self { usage_before: soft::usage(), useless_slack }
    }

    /// What is still wanted from `phase`.
    fn goal(&self, phase: Phase) -> usize {
        let Some(Marks { low, high, urgent, limit }) = Marks::current() else { return 0 };
        let usage = soft::usage();
        let excess = usage.saturating_sub(low);
        let in_arenas = || with_reentry_guard(arenas::retained);
        let in_slabs = Footprint::now().slack.saturating_sub(self.useless_slack);
        // Releasing what a cache has evicted and is about to refill only delays the next run.
        let is_enough = usage <= urgent && usage.saturating_sub(in_slabs) <= high;
        let still_wanted = if is_enough { 0 } else { excess };
        match phase {
            // The program is not asked for what it has freed already, wherever that still lies.
            Phase::Program => excess.saturating_sub(in_arenas() + in_slabs),
            Phase::Caches => still_wanted.saturating_sub(in_arenas()),
            _ => still_wanted.max((usage + heap::retained()).saturating_sub(limit)),
        }
    }

    /// The program's passes have freed `evicted` bytes. The caller is behind the re-entry guard.
    fn end(self, evicted: usize) {
        share::measure();
        report();
        // Scopes' hooks disturb work in progress, so they get only what the passes have left.
        if Marks::current().is_some_and(|marks| soft::usage() > marks.urgent) {
            profile::note_pressure(self.goal(Phase::Program));
        }
        let (usage, step) = (soft::usage(), soft_limit().unwrap_or(0) / STEPS_PER_LIMIT + 1);
        let is_fruitless = evicted == 0 && usage + step > self.usage_before;
        let doublings = if is_fruitless { FRUITLESS_RUNS.load(Relaxed) + 1 } else { 0 };
        FRUITLESS_RUNS.store(doublings.min(MOST_DOUBLINGS - 1), Relaxed);
        RETRY.set(SHORTEST_PAUSE * (1 << doublings));
        let least = usage.min(self.usage_before);
        // Past the urgent mark, any growth is a reason to ask passes that have more to give.
        let urgent = Marks::current().filter(|_| evicted > 0).map_or(usize::MAX, |it| it.urgent);
        NEXT_RUN_AT.store(urgent.clamp(least + 1, least.saturating_add(step)), Relaxed);
        pacing::reset();
        IS_RUNNING.store(false, SeqCst);
        // The scavenger keeps the timer.
        soft::ring();
    }
}

/// Makes a claimed run of the built-in passes, behind the re-entry guard.
#[cold]
pub(super) fn run_here() {
    let relief = Relief::begin();
    if relief.goal(Phase::Pages) > 0 {
        run_builtin(Trigger::SoftLimit, thread_cache::current(), || relief.goal(Phase::Pages) == 0);
    }
    relief.end(0);
}

/// Makes a claimed run of all passes, and any that are due at once, on a thread of its own.
pub(super) extern "C" fn run_in_background() {
    loop {
        let relief = with_reentry_guard(Relief::begin);
        let evicted = user::run_in_order(Trigger::SoftLimit, |phase| relief.goal(phase)).by_program;
        with_reentry_guard(|| relief.end(evicted));
        if !with_reentry_guard(claim_run) {
            return;
        }
    }
}

pub(super) fn forget_thread() {
    IS_RUNNING.store(false, Relaxed);
}
