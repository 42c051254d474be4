//! Releasing idle memory once a period: on a thread of its own, or else from slow paths.
//!
//! One round marks what is free, and the next releases what has stayed so. A round closes every
//! bin, so any later use of the allocator reaches a slow path and says so. After two rounds
//! without one there is nothing left to release, and the thread sleeps until there is.
//!
//! The thread also keeps the soft limit's timers. It lives while the program has several threads,
//! or has passes for a soft limit to run. It is never started inside an allocation, whose caller
//! may hold a lock that starting it takes.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use core::time::Duration;

use super::pass::Trigger;
use super::run::run_builtin;
use super::{limits, on_enough_stack, pressure, release_tick, share, user};
use crate::base::debug::{self, Event};
use crate::base::quota::PROCESS;
use crate::base::quota::soft::{self, BELL, ring};
use crate::heap::{self, Footprint, conditions, table};
use crate::sys::sync::{self, AtomicU32};
use crate::thread_cache::{self, OwnedCache, threads};
use crate::topology::Topology;
use crate::{process, sys};

const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
/// A heap that holds no more than this is not worth a round.
const SMALLEST_HEAP: usize = 4 << 20;
/// How long the thread waits for the program to start another before it leaves.
const LINGER: Duration = Duration::from_millis(20);

const ABSENT: u32 = 0;
/// A slow path has run since the last round began.
const BUSY: u32 = 1;
const QUIET: u32 = 2;
const ASLEEP: u32 = 3;

static STATE: AtomicU32 = AtomicU32::new(ABSENT);
static RELIEF_IS_WANTED: AtomicBool = AtomicBool::new(false);
/// In milliseconds. 0 before the first slow path.
static NEXT_ROUND: AtomicU64 = AtomicU64::new(0);

fn milliseconds(time: Duration) -> u64 {
    time.as_secs().min(u32::MAX.into()) * 1000 + u64::from(time.subsec_millis())
}

#[inline]
pub(super) fn period() -> Option<Duration> {
    Some(process::existing()?.config().release_after?.max(SHORTEST_PERIOD))
}

fn round(own: OwnedCache) {
    Topology::current().refresh();
    limits::follow_cgroup();
    release_tick::note_round();
    if PROCESS.used() + heap::retained() > SMALLEST_HEAP {
        on_enough_stack(&mut || run_builtin(Trigger::Idle, own, || false));
    }
}

/// Runs a round if one is due and no thread does that. The caller is behind the re-entry guard.
#[inline]
pub(crate) fn before_slow_path(own: OwnedCache) {
    if !conditions::has_scavenger() {
        let (now, due) = (milliseconds(sys::coarse_now()), NEXT_ROUND.load(Relaxed));
        if now >= due {
            catch_up(own, now, due);
        }
    }
}

#[cold]
#[inline(never)]
fn catch_up(own: OwnedCache, now: u64, due: u64) {
    let period = period().map(milliseconds);
    let next = period.map_or(u64::MAX, |period| now + period);
    if NEXT_ROUND.compare_exchange(due, next, Relaxed, Relaxed).is_ok()
        && let Some(period) = period.filter(|_| due != 0)
    {
        round(own);
        // No slow path for a whole period: what the round has marked has been idle that long.
        if now - due >= period {
            round(own);
        }
    }
}

fn is_wanted() -> bool {
    let has_heaps = || table::all().any(|heap| heap.key.role.is_counted);
    let releases = threads::are_several() && period().is_some() && has_heaps();
    let relieves = || threads::are_several() || user::any() && !threads::is_deserted();
    releases || PROCESS.soft_limit().is_some() && relieves()
}

fn set_is_present(is_present: bool) {
    conditions::set_has_scavenger(is_present);
    soft::set_is_watched(is_present);
}

fn goes(from: u32, to: u32) -> bool {
    STATE.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
}

/// Starts the thread if it is wanted. The caller is behind the re-entry guard, and holds none of
/// the C library's locks.
pub(crate) fn start_scavenger() {
    static HAS_FAILED: AtomicBool = AtomicBool::new(false);
    if STATE.load(SeqCst) == ABSENT && is_wanted() && goes(ABSENT, BUSY) {
        set_is_present(true);
        if !sys::spawn(c"nodalloc-idle", scavenge) {
            forget_thread();
            // Another thread may have left a run to the one that did not start.
            if RELIEF_IS_WANTED.swap(false, SeqCst) {
                pressure::run_here();
            }
            let (problem, remedy) = ("cannot start a thread", "slow paths release idle memory");
            if !HAS_FAILED.swap(true, Relaxed) {
                debug::emit(Event::Fallback { node: None, problem, remedy });
            }
        }
    }
}

/// Tells the thread that there may be work.
#[inline]
pub(super) fn note_activity() {
    if STATE.fetch_update(SeqCst, SeqCst, |state| (state >= QUIET).then_some(BUSY)) == Ok(ASLEEP) {
        ring();
    }
}

/// Follows the exit of one of the program's threads.
pub(crate) fn note_thread_exit() {
    if STATE.load(SeqCst) != ABSENT && !threads::are_several() {
        ring();
    }
}

/// Sees to a run for the soft limit that the caller has claimed.
#[cold]
pub(super) fn run_relief() {
    RELIEF_IS_WANTED.store(true, SeqCst);
    if STATE.load(SeqCst) != ABSENT {
        ring();
    } else if RELIEF_IS_WANTED.swap(false, SeqCst) {
        pressure::run_here();
    }
}

fn launch_relief() {
    // The program's passes may block, so they get a thread of their own.
    let is_launched = || user::any() && sys::spawn(c"nodalloc-relief", pressure::run_in_background);
    if RELIEF_IS_WANTED.swap(false, SeqCst) && !is_launched() {
        pressure::run_here();
    }
}

extern "C" fn scavenge() {
    thread_cache::with_reentry_guard(|| {
        let next_round = || period().map(|period| sys::now().saturating_add(period));
        let mut due = next_round();
        loop {
            let seen = BELL.load(SeqCst);
            share::poll();
            RELIEF_IS_WANTED.fetch_or(pressure::claim_run(), SeqCst);
            launch_relief();
            if due.is_some_and(|due| sys::now() >= due) {
                let was_quiet = STATE.swap(QUIET, SeqCst) == QUIET;
                round(thread_cache::current());
                due = if was_quiet && goes(QUIET, ASLEEP) { None } else { next_round() };
            } else if due.is_none() && STATE.load(SeqCst) != ASLEEP {
                due = next_round();
            }
            if is_wanted() {
                let until_round = due.map(|due| due.saturating_sub(sys::now()));
                let timeout = until_round.into_iter().chain(pressure::until_due()).min();
                sync::futex_wait(&BELL, seen, timeout);
            } else if leaves() {
                return;
            }
        }
    });
}

/// Makes the process single again, unless it soon starts another thread.
fn leaves() -> bool {
    let starts = threads::starts();
    sync::sleep(LINGER);
    if threads::starts() != starts {
        return false;
    }
    set_is_present(false);
    // Nobody may come for what the threads have left.
    if period().is_some() && Footprint::now().idle() + thread_cache::capacity() > 4 * SMALLEST_HEAP
    {
        (0..2).for_each(|_| round(thread_cache::current()));
    }
    NEXT_ROUND.store(0, Relaxed);
    STATE.store(ABSENT, SeqCst);
    launch_relief();
    let stays = is_wanted() && goes(ABSENT, BUSY);
    if stays {
        set_is_present(true);
    }
    !stays
}

pub(super) fn forget_thread() {
    set_is_present(false);
    STATE.store(ABSENT, SeqCst);
}

#[cfg(nodalloc_loom)]
pub(super) fn reset() {
    NEXT_ROUND.store(0, Relaxed);
}
