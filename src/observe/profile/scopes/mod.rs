//! Named pieces of work, the memory that each holds, and their budgets.
//!
//! A scope is a counted reference to a record, and records form a tree. A block of 32 KiB or more,
//! and a sample of the smaller ones, is charged to a record and all those around it. The page map
//! remembers the charge until the block is freed.
//!
//! Making, entering and charging a scope touch only its own records and what the thread keeps to
//! itself: spare records, and tallies that reach the reports' table in batches.

mod budget;
pub(crate) mod charge;
mod entered;
mod hooks;
mod local;
mod record;
mod refusal;
mod reservation;
mod scope;
mod tally;

use std::sync::Arc;

pub use entered::Entered;
pub(super) use entered::{is_inside, is_tight};
pub use hooks::ScopeHook;
pub(crate) use hooks::{note_pressure, start_hook_thread};
pub(crate) use local::note_thread_exit;
pub(crate) use record::Label;
pub use record::Scope;
pub use refusal::{BudgetError, last_refusal};
pub use reservation::Reservation;
pub use scope::scope;

use super::ledger::Line;
use crate::sys::ForkPhase;

/// What reports show. The caller is behind the re-entry guard.
pub(super) fn lines() -> Vec<Line<Arc<Label>>> {
    tally::flush_all();
    record::SCOPES.lines()
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases. A tally's holder takes the table's lock, so that is later.
    unsafe {
        hooks::on_fork(phase);
        budget::on_fork(phase);
        tally::on_fork(phase);
        record::on_fork(phase);
        crate::heap::origin::owners::on_fork(phase);
    }
}
