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
mod pass;
mod pressure;
mod run;
mod scavenger;
mod user;

pub(crate) use pass::Cause;
pub use pass::{Pass, Phase};
pub(crate) use pressure::store_soft_limit;
pub use pressure::{pressure, soft_limit};
pub(crate) use run::run_builtin;
pub(crate) use scavenger::{before_slow_path, set_period, wake_scavenger};
pub(crate) use user::run_all;
pub use user::{Registration, register};

use crate::heap::Heap;
use crate::sys::ForkPhase;

/// Follows an allocation's slow path on `heap`, behind the re-entry guard. Threads start only here.
#[inline]
pub(crate) fn after_allocation(heap: &Heap) {
    growth::review(heap);
    if growth::is_large() {
        scavenger::start();
    }
    scavenger::wake_scavenger();
    pressure::relieve();
}

/// Follows a free's slow path.
#[inline]
pub(crate) fn after_free() {
    scavenger::wake_scavenger();
    pressure::update();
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
