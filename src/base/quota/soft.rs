//! Where the process stands against its soft limit.
//!
//! Every charge and refund keeps that up to date, an arena's too, and rings [`BELL`] when it
//! changes. What is then done about it is `reclaim`'s business.

use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::*};

use super::PROCESS;
use crate::sys::sync::{self, AtomicU32};

/// Changes when the background thread has something to look at.
pub(crate) static BELL: AtomicU32 = AtomicU32::new(0);

/// On a cache line of its own, since every request may read it.
#[repr(align(64))]
struct Flags(AtomicU8);

static STATE: Flags = Flags(AtomicU8::new(0));
/// What the last measurement found beyond the process's quota.
static OUTSIDE: AtomicUsize = AtomicUsize::new(0);

/// The sizes at which something happens. The gap below `limit` is the time that passes have to
/// work in before requests are refused.
#[derive(Clone, Copy)]
pub(crate) struct Marks {
    /// Passes stop here.
    pub(crate) low: usize,
    /// Passes start here.
    pub(crate) high: usize,
    /// From here on, passes are falling behind.
    pub(crate) urgent: usize,
    pub(crate) limit: usize,
}

impl Marks {
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        let limit = PROCESS.soft_limit()?;
        let below = |part| limit - limit / part;
        Some(Self { low: below(5), high: below(10), urgent: below(20), limit })
    }
}

/// All that a caller needs to know, from one load.
#[derive(Clone, Copy)]
pub(crate) struct State(u8);

impl State {
    const NEAR: u8 = 1;
    const OVER: u8 = 2;
    const SHARE: u8 = 4;
    const WATCHED: u8 = 8;

    #[inline]
    pub(crate) fn now() -> Self {
        Self(STATE.0.load(Relaxed))
    }

    /// Whether [`usage`] is over the high mark.
    #[inline]
    pub(crate) fn is_near(self) -> bool {
        self.0 & Self::NEAR != 0
    }

    #[inline]
    pub(crate) fn is_over(self) -> bool {
        self.0 & Self::OVER != 0
    }

    /// Whether the limit is a share, so that memory outside the heap counts.
    #[inline]
    pub(crate) fn is_share(self) -> bool {
        self.0 & Self::SHARE != 0
    }

    /// Whether a timer is running, and there is no background thread to see it expire.
    #[inline]
    pub(crate) fn needs_callers(self) -> bool {
        (1..Self::WATCHED).contains(&self.0)
    }
}

fn set_flags(mask: u8, flags: u8) {
    let _ = STATE.0.fetch_update(SeqCst, SeqCst, |state| Some(state & !mask | flags));
}

pub(crate) fn set_is_share(is_share: bool) {
    set_flags(State::SHARE, if is_share { State::SHARE } else { 0 });
}

/// Says whether a background thread listens to [`BELL`] and keeps the timers.
pub(crate) fn set_is_watched(is_watched: bool) {
    set_flags(State::WATCHED, if is_watched { State::WATCHED } else { 0 });
}

pub(crate) fn set_outside(bytes: usize) {
    OUTSIDE.store(bytes, SeqCst);
    compare();
}

/// The figure that the soft limit is compared with.
#[inline]
pub(crate) fn usage() -> usize {
    let outside = if State::now().is_share() { OUTSIDE.load(SeqCst) } else { 0 };
    PROCESS.used().saturating_add(outside)
}

/// Brings the state up to date.
#[inline(never)]
pub(crate) fn compare() {
    const LEVEL: u8 = State::NEAR | State::OVER;
    // Checked again after a change, which may have overwritten a newer one.
    loop {
        let level = match (usage(), Marks::current()) {
            (usage, Some(marks)) if usage > marks.limit => State::NEAR | State::OVER,
            (usage, Some(marks)) if usage > marks.high => State::NEAR,
            _ => 0,
        };
        if level == STATE.0.load(SeqCst) & LEVEL {
            return;
        }
        set_flags(LEVEL, level);
        if State::now().0 & State::WATCHED != 0 {
            ring();
        }
    }
}

/// Wakes the background thread.
pub(crate) fn ring() {
    BELL.fetch_add(1, SeqCst);
    sync::futex_wake(&BELL, 1);
}
