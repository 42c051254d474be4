//! Running every pass because the program asks.

use super::pass::Trigger;
use super::{scavenger, user};

/// Returns the bytes given back to the kernel.
pub(crate) fn trim() -> usize {
    let released = user::run_all(Trigger::Trim, |_| usize::MAX);
    scavenger::note_activity();
    released
}

/// As [`trim`], for C servers that call it after every request. Calls that follow one another
/// closely share a run, unless much has been freed between them.
#[cfg(any(feature = "preload", feature = "override-malloc"))]
pub(crate) fn trim_if_worthwhile() -> usize {
    use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

    use crate::{heap, sys, thread_cache};

    const WORTH_A_RUN: usize = 8 << 20;
    /// In microseconds, as is `DUE`.
    const LONGEST_PAUSE: u64 = 100_000;
    const PAUSE_PER_RUN_TIME: u64 = 30;
    static DUE: AtomicU64 = AtomicU64::new(0);
    static IDLE_AFTER_RUN: AtomicUsize = AtomicUsize::new(0);

    let now = || sys::now().as_micros() as u64;
    let idle = || heap::Footprint::now().idle() + thread_cache::capacity();
    let (began, due) = (now(), DUE.load(Relaxed));
    let is_due =
        began >= due && DUE.compare_exchange(due, began + LONGEST_PAUSE, Relaxed, Relaxed).is_ok();
    if !is_due && idle() < IDLE_AFTER_RUN.load(Relaxed) + WORTH_A_RUN {
        return 0;
    }
    let released = trim();
    IDLE_AFTER_RUN.store(idle(), Relaxed);
    DUE.store(now() + LONGEST_PAUSE.min((now() - began) * PAUSE_PER_RUN_TIME), Relaxed);
    released
}
