//! Releasing idle memory once a period: on a thread of its own, or else from slow paths.
//!
//! One round marks what is free, and the next releases what has stayed so. A round closes every
//! bin, so any later use of the allocator reaches a slow path and says so. After two rounds
//! without one there is nothing left to release, and the thread sleeps until there is.

use core::sync::atomic::{AtomicU64, Ordering::*};
use core::time::Duration;

use super::lookout;
use super::pass::Trigger;
use super::run::run_builtin;
use crate::base::debug::{self, Event};
use crate::heap::PROCESS;
use crate::sys::{self, sync, sync::AtomicU32};
use crate::thread_cache::{self, OwnedCache};
use crate::topology::Topology;

const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
/// A heap that holds no more than this is not worth a round.
const SMALLEST_HEAP: usize = 4 << 20;

/// There is no thread, and there may be one.
const ABSENT: u32 = 0;
/// There will be no thread.
const UNWANTED: u32 = 1;
/// A slow path has run since the last round began.
const BUSY: u32 = 2;
const QUIET: u32 = 3;
const ASLEEP: u32 = 4;

static STATE: AtomicU32 = AtomicU32::new(UNWANTED);
/// In milliseconds, as is the next.
static PERIOD: AtomicU64 = AtomicU64::new(0);
static NEXT_ROUND: AtomicU64 = AtomicU64::new(u64::MAX);

fn milliseconds(time: Duration) -> u64 {
    time.as_secs().min(u32::MAX.into()) * 1000 + u64::from(time.subsec_millis())
}

/// Turns releasing on.
pub(crate) fn set_period(period: Duration) {
    let period = milliseconds(period.max(SHORTEST_PERIOD));
    PERIOD.store(period, Relaxed);
    NEXT_ROUND.store(milliseconds(sys::coarse_now()) + period, Relaxed);
    STATE.store(ABSENT, Relaxed);
}

fn round(own: OwnedCache) {
    Topology::current().refresh();
    lookout::note_round();
    if PROCESS.used() + super::growth::retained() > SMALLEST_HEAP {
        run_builtin(Trigger::Idle, own, || false);
    }
}

/// Runs a round if one is due and no thread does that. The caller is behind the re-entry guard.
#[inline]
pub(crate) fn before_slow_path(own: OwnedCache) {
    if STATE.load(Relaxed) >= BUSY {
        return;
    }
    let (now, due) = (milliseconds(sys::coarse_now()), NEXT_ROUND.load(Relaxed));
    if now >= due {
        catch_up(own, now, due);
    }
}

#[cold]
fn catch_up(own: OwnedCache, now: u64, due: u64) {
    let period = PERIOD.load(Relaxed);
    if NEXT_ROUND.compare_exchange(due, now + period, Relaxed, Relaxed).is_ok() {
        round(own);
        // No slow path for a whole period: what the round has marked has been idle that long.
        if now - due >= period {
            round(own);
        }
    }
}

/// Whether idle memory is released, and only by slow paths so far.
#[inline]
pub(super) fn is_absent() -> bool {
    STATE.load(Relaxed) == ABSENT
}

/// Looks for other threads, at most once between two rounds.
pub(super) fn look_for_threads() {
    static LOOKED_BEFORE: AtomicU64 = AtomicU64::new(0);
    let round = NEXT_ROUND.load(Relaxed);
    if LOOKED_BEFORE.swap(round, Relaxed) != round {
        thread_cache::look_for_threads();
    }
}

/// Starts the thread, if the process has others.
#[inline]
pub(super) fn start() {
    if is_absent() && thread_cache::has_threads() {
        spawn();
    }
}

#[cold]
fn spawn() {
    let is_first = STATE.compare_exchange(ABSENT, BUSY, Relaxed, Relaxed).is_ok();
    if is_first && !sys::spawn(c"nodalloc-idle", scavenge) {
        STATE.store(UNWANTED, Relaxed);
        let (problem, remedy) = ("cannot start a thread", "slow paths release idle memory");
        debug::emit(Event::Fallback { node: None, problem, remedy });
    }
}

/// Tells the thread that there may be work.
#[inline]
pub(crate) fn wake_scavenger() {
    let announce = |state| (state >= QUIET).then_some(BUSY);
    if STATE.fetch_update(SeqCst, SeqCst, announce) == Ok(ASLEEP) {
        sync::futex_wake(&STATE, 1);
    }
}

extern "C" fn scavenge() {
    let goes = |from, to| STATE.compare_exchange(from, to, SeqCst, SeqCst).is_ok();
    thread_cache::with_reentry_guard(|| {
        loop {
            sync::sleep(Duration::from_millis(PERIOD.load(Relaxed)));
            let was_quiet = STATE.swap(QUIET, SeqCst) == QUIET;
            round(thread_cache::current());
            if was_quiet && goes(QUIET, ASLEEP) {
                // A process whose last thread has exited must not live on for this one.
                if thread_cache::is_deserted() && goes(ASLEEP, ABSENT) {
                    return;
                }
                while STATE.load(SeqCst) == ASLEEP {
                    sync::futex_wait(&STATE, ASLEEP, None);
                }
            }
        }
    });
}

pub(super) fn forget_thread() {
    let _ = STATE.fetch_update(Relaxed, Relaxed, |state| (state >= BUSY).then_some(ABSENT));
}
