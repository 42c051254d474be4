//! Per-thread caches of small and medium blocks, and the re-entry guard. A cache knows its heap
//! only as a number.

mod bin;
mod cache;
mod class;
mod countdown;
mod current;
mod list;
mod metadata;
mod sizing;
mod slots;
mod steal;
pub(crate) mod threads;
mod watch;

pub(crate) use cache::{Demand, HeapId, OwnedCache, ThreadCache, Upstream};
pub(crate) use class::{EXTENT_ALIGN, EXTENT_UNIT, MEDIUM_MAX, SMALL_MAX, SizeClass};
pub(crate) use countdown::Subscriber;
pub(crate) use current::{ReentryGuard, current, with_reentry_guard};
pub(crate) use list::{Retired, for_each, watch, watch_frees};
pub(crate) use metadata::MetadataArena;
pub(crate) use sizing::{
    capacity, capacity_beyond_one, full_bin, question_extension, take_shortage,
};
pub(crate) use slots::Slots;
pub(crate) use steal::{cached_bytes, close_all, steal_closed};
pub(crate) use threads::is_deserted;
pub(crate) use watch::{Watcher, Watchers};

use crate::sys::ForkPhase;

/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe {
        steal::on_fork(phase);
        list::on_fork(phase);
        cache::RECORDS.on_fork(phase);
        cache::ARRAYS.on_fork(phase);
        metadata::on_fork(phase);
    }
}

/// Empties the statics that loom does not model.
///
/// # Safety
/// No thread is running.
#[cfg(nodalloc_loom)]
pub(crate) unsafe fn reset() {
    // SAFETY: nothing else uses these now.
    unsafe {
        list::reset();
        cache::RECORDS.reset();
        cache::ARRAYS.reset();
        sizing::reset();
        steal::reset();
    }
}
