//! Giving memory back: one ordered list of passes, and the occasions on which it runs.
//!
//! | Occasion | Passes | Runs on |
//! |---|---|---|
//! | [`trim`](crate::trim) | all | the caller's thread |
//! | the soft limit is near | all, down to its low mark | a background thread |
//! | an allocation is about to fail | built-in, until it succeeds | the allocating thread |
//! | memory has been idle | built-in, for what is idle | the scavenger, or a slow path |

mod builtin;
mod growth;
mod limits;
mod pacing;
mod pass;
mod pressure;
mod release_tick;
mod run;
mod scavenger;
mod share;
mod timer;
mod trim;
mod user;

pub(crate) use limits::{apply_settings, follow_cgroup, set_limit, set_soft_limit};
pub(crate) use pass::Trigger;
pub use pass::{Pass, Phase};
pub use pressure::{pressure, soft_limit};
pub(crate) use release_tick::note_visit;
pub(crate) use run::run_builtin;
pub(crate) use scavenger::{before_slow_path, note_thread_exit, start_scavenger};
pub(crate) use trim::trim;
#[cfg(any(feature = "preload", feature = "override-malloc"))]
pub(crate) use trim::trim_if_worthwhile;
pub use user::Registration;

use crate::heap::{self, Growth, conditions};
use crate::sys::{self, ForkPhase};
use crate::thread_cache::{OwnedCache, with_reentry_guard};

/// Adds a pass. It runs in [`trim`](crate::trim), and on a background thread when the soft limit
/// is near; a panic on that thread aborts the process.
///
/// ```
/// use nodalloc::reclaim::{self, Phase};
/// use std::sync::Mutex;
///
/// static THUMBNAILS: Mutex<Vec<u8>> = Mutex::new(Vec::new());
/// THUMBNAILS.lock().unwrap().resize(1 << 20, 7);
///
/// let drop_them = |_goal| std::mem::take(&mut *THUMBNAILS.lock().unwrap()).capacity();
/// reclaim::register("thumbnails", Phase::Program, 0, drop_them).keep();
///
/// nodalloc::trim();
/// assert!(THUMBNAILS.lock().unwrap().is_empty());
/// ```
pub fn register(name: &str, phase: Phase, priority: i32, pass: impl Pass) -> Registration {
    let registration = user::register(name, phase, priority, pass);
    with_reentry_guard(start_scavenger);
    registration
}

/// Runs upkeep that a slow path has taken on, which goes deeper than an allocation may.
#[inline(never)]
fn on_enough_stack(upkeep: &mut dyn FnMut()) {
    sys::on_large_stack(&mut *upkeep).unwrap_or_else(upkeep);
}

/// Follows the slow path of an allocation of `size` bytes, behind the re-entry guard. `own` is any
/// of this thread's caches.
#[inline]
pub(crate) fn after_allocation(own: OwnedCache, size: usize, growth: Option<Growth>) {
    if let Some(growth @ (Growth::Pages | Growth::Addresses)) = growth {
        limits::follow_cgroup_if_due();
        growth::review(growth, size, own);
    }
    if !conditions::has_scavenger() {
        release_tick::note_allocation(size);
    }
    builtin::relieve_cache_shortage(own);
    scavenger::note_activity();
    pressure::attend();
    pacing::pace();
}

/// Follows the slow path of a free of `size` bytes, behind the re-entry guard.
#[inline]
pub(crate) fn after_free(own: OwnedCache, size: usize) {
    if heap::take_stranded_mark() {
        builtin::release_stranded(own);
    }
    scavenger::note_activity();
    pressure::report();
    if !conditions::has_scavenger() && scavenger::period().is_some() {
        release_tick::note_free(size);
    }
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe { user::on_fork(phase) };
}

/// For a forked child, which has none of its parent's threads.
pub(crate) fn forget_threads() {
    scavenger::forget_thread();
    pressure::forget_thread();
}

#[cfg(nodalloc_loom)]
pub(crate) fn reset() {
    growth::reset();
    release_tick::reset();
    scavenger::reset();
}
