//! Giving memory back: one ordered list of passes, and the occasions on which it runs.
//!
//! | Occasion | Passes | Runs on |
//! |---|---|---|
//! | [`trim`](crate::trim) | all | the caller's thread |
//! | the soft limit is passed | all, until the heap is under it | a background thread |
//! | an allocation is about to fail | built-in, until it succeeds | the allocating thread |
//! | memory has been idle | built-in, for what is idle | the scavenger, or a slow path |

mod builtin;
mod growth;
mod lookout;
mod pass;
mod pressure;
mod run;
mod scavenger;
mod user;

pub(crate) use lookout::note_visit;
pub(crate) use pass::Trigger;
pub use pass::{Pass, Phase};
pub(crate) use pressure::store_soft_limit;
pub use pressure::{pressure, soft_limit};
pub(crate) use run::run_builtin;
pub(crate) use scavenger::{before_slow_path, set_period, wake_scavenger};
pub(crate) use user::run_all;
pub use user::{Registration, register};

use crate::heap::Heap;
use crate::sys::ForkPhase;

/// Whether the heap has enough at stake for a scavenger, and has none.
#[inline]
fn lacks_scavenger() -> bool {
    scavenger::is_absent() && (growth::is_large() || pressure())
}

/// Follows the slow path of an allocation of `size` bytes on `heap`, behind the re-entry guard.
#[inline]
pub(crate) fn after_allocation(heap: &Heap, size: usize) {
    growth::review(heap);
    if lacks_scavenger() {
        scavenger::start();
        lookout::note_allocation(size);
    }
    scavenger::wake_scavenger();
    pressure::relieve();
}

/// Follows the slow path of a free of `size` bytes, behind the re-entry guard.
#[inline]
pub(crate) fn after_free(size: usize, may_start_thread: impl FnOnce() -> bool) {
    scavenger::wake_scavenger();
    pressure::update();
    if lacks_scavenger() && (lookout::note_free(size) || pressure()) {
        after_burst(may_start_thread());
    }
}

#[cold]
fn after_burst(may_start_thread: bool) {
    scavenger::look_for_threads();
    if may_start_thread {
        scavenger::start();
    }
    if scavenger::is_absent() {
        lookout::begin();
    }
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller's promise.
    unsafe { user::on_fork(phase) };
    if phase == ForkPhase::Child {
        scavenger::forget_thread();
        pressure::forget_thread();
    }
}
