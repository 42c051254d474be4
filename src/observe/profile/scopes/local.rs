//! What a thread keeps to itself, so that scopes need no lock and seldom allocate.
//!
//! A thread's word is 0 before it needs any, [`EXITED`] after its exit, and otherwise points at its
//! [`Local`], which only the exit hook frees.

use core::cell::RefCell;
use core::ptr;
use std::sync::{Arc, OnceLock};

use arrayvec::ArrayVec;

use super::entered::Entry;
use super::record::{Name, SCOPES, Spare};
use super::refusal::Refusal;
use super::tally::Tally;
use crate::heap::reserve;
use crate::observe::profile::ledger::{Change, UsageCounters};
use crate::sys::{self, ExitHook};
use crate::thread_cache::with_reentry_guard;

const EXITED: usize = 1;
const SPARES: usize = 32;

static EXIT_HOOK: OnceLock<Option<ExitHook>> = OnceLock::new();

sys::thread_slot!(ScopeLocal);

pub(super) struct Local {
    tally: Arc<Tally>,
    records: RefCell<ArrayVec<Spare, SPARES>>,
    pub entries: RefCell<ArrayVec<Box<Entry>, SPARES>>,
    pub refusal: RefCell<Option<Refusal>>,
}

/// Runs before the first scope, under a lock that forks hold.
pub(super) fn prepare() {
    EXIT_HOOK.get_or_init(|| ExitHook::new(on_exit));
}

/// # Safety
/// The result is not kept beyond the present call into the crate. The thread cannot exit in that.
#[inline(always)]
unsafe fn own<'a>() -> Option<&'a Local> {
    if ScopeLocal::get() == 0 {
        create();
    }
    let own = ScopeLocal::get();
    // SAFETY: a word above `EXITED` points at a `Local` that lives until this thread exits.
    (own > EXITED).then(|| unsafe { &*ptr::with_exposed_provenance(own) })
}

#[inline(always)]
pub(super) fn with<R>(work: impl FnOnce(&Local) -> R) -> Option<R> {
    // SAFETY: the reference ends with `work`.
    unsafe { own() }.map(work)
}

#[cold]
fn create() {
    with_reentry_guard(|| {
        if reserve::is_whole() {
            ScopeLocal::set(EXITED);
            if EXIT_HOOK.get().and_then(Option::as_ref).is_some_and(ExitHook::arm) {
                let (records, entries, refusal) = Default::default();
                let local = Box::new(Local { tally: Tally::open(), records, entries, refusal });
                ScopeLocal::set(Box::into_raw(local).expose_provenance());
            }
        }
    });
}

/// Keeps an exiting thread from making a `Local`, since its exit hook may no longer be called.
pub(crate) fn note_thread_exit() {
    if ScopeLocal::get() == 0 {
        ScopeLocal::set(EXITED);
    }
}

extern "C" fn on_exit(_: *mut core::ffi::c_void) {
    let own = ScopeLocal::get();
    ScopeLocal::set(EXITED);
    if own > EXITED {
        // SAFETY: the word pointed at a box, and no longer does.
        let local = unsafe { Box::<Local>::from_raw(ptr::with_exposed_provenance_mut(own)) };
        with_reentry_guard(move || local.tally.close());
    }
}

/// A record with this name.
#[inline]
pub(super) fn take_record(name: Name<'_>) -> Spare {
    let found = with(|local| {
        let mut records = local.records.borrow_mut();
        match records.iter().rposition(|spare| spare.has(name)) {
            Some(at) => Ok(records.swap_remove(at)),
            // Renaming only the surplus lets the names that recur keep their accounts.
            None => Err((records.len() > SPARES / 4).then(|| records.remove(0))),
        }
    });
    found.unwrap_or(Err(None)).unwrap_or_else(|other| Spare::named(other, name))
}

#[inline]
pub(super) fn keep_record(spare: Spare) {
    drop(with(|local| local.records.borrow_mut().try_push(spare)));
}

/// Counts a change for the reports.
#[inline(always)]
pub(super) fn count(counters: &Arc<UsageCounters>, change: Change) {
    // SAFETY: the reference ends with this call.
    match unsafe { own() } {
        Some(local) => local.tally.add(counters, change),
        None => with_reentry_guard(move || SCOPES.apply(counters, change)),
    }
}
