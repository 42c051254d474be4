//! Which scopes a thread is in: a stack of entries, linked from a thread-local word.
//!
//! 1. Only its own thread touches an entry, since [`Entered`] is neither `Send` nor `Sync`.
//! 2. An entry is linked for as long as its guard lives, and is then unlinked and reused. So guards
//!    may be dropped in any order, and a forgotten one only leaks.

use core::cell::Cell;
use core::fmt;
use core::ptr::{self, NonNull};

use super::local;
use super::record::{Record, Scope};
use crate::sys;
use crate::thread_cache::with_reentry_guard;

/// Within this of an enforced budget every block counts exactly. It is more than a sample weighs,
/// and more than can be allocated between two.
const TIGHT: usize = 64 << 10;

sys::thread_slot!(Top);
sys::thread_slot!(
    /// How many of the entries enforce.
    Enforcing
);

pub(super) struct Entry {
    /// `None` in a spare.
    scope: Option<Scope>,
    enforces: bool,
    below: Cell<*mut Entry>,
    above: Cell<*mut Entry>,
}

#[inline]
fn top() -> *mut Entry {
    ptr::with_exposed_provenance_mut(Top::get())
}

#[inline]
pub(crate) fn is_inside() -> bool {
    !top().is_null()
}

/// `work` must not leave a scope.
#[inline]
pub(super) fn with_innermost<R>(work: impl FnOnce(&Record) -> R) -> Option<R> {
    // SAFETY: rule 2, entries on the stack are live.
    Some(work(unsafe { top().as_ref() }?.scope.as_ref()?.record()))
}

#[inline]
pub(super) fn is_enforcing() -> bool {
    Enforcing::get() != 0
}

/// Whether this thread enforces the budget of `record`.
pub(super) fn enforces(record: &Record) -> bool {
    // SAFETY: rule 2, entries on the stack are live.
    let live = |entry: *mut Entry| unsafe { entry.as_ref() };
    core::iter::successors(live(top()), |entry| live(entry.below.get()))
        .filter_map(|entry| entry.scope.as_ref().filter(|_| entry.enforces))
        .any(|scope| scope.record().is_within(record))
}

/// Whether this thread is so near a budget that it enforces, that samples are too coarse.
#[inline]
pub(crate) fn is_tight() -> bool {
    is_enforcing()
        && with_innermost(|record| record.too_full(TIGHT, enforces).is_some()) == Some(true)
}

/// Keeps this thread inside a [`Scope`] until it is dropped.
#[must_use = "the scope is left when this is dropped"]
pub struct Entered(NonNull<Entry>);

impl Entered {
    #[inline]
    pub(super) fn new(scope: Scope, enforces: bool) -> Self {
        let [below, above] = [top(), ptr::null_mut()].map(Cell::new);
        let new = Entry { scope: Some(scope), enforces, below, above };
        let entry = match local::with(|local| local.entries.borrow_mut().pop()).flatten() {
            Some(mut spare) => {
                *spare = new;
                spare
            }
            None => with_reentry_guard(|| Box::new(new)),
        };
        let entry = NonNull::from(Box::leak(entry));
        Enforcing::set(Enforcing::get() + usize::from(enforces));
        // SAFETY: rule 2, entries on the stack are live.
        unsafe { top().as_ref() }.inspect(|below| below.above.set(entry.as_ptr()));
        Top::set(entry.as_ptr().expose_provenance());
        Self(entry)
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the entry came from a box, and is unlinked before anything can follow a link to it.
        let mut entry = unsafe { Box::from_raw(self.0.as_ptr()) };
        let (below, above) = (entry.below.get(), entry.above.get());
        // SAFETY: rule 2, entries on the stack are live.
        let (lower, upper) = unsafe { (below.as_ref(), above.as_ref()) };
        lower.inspect(|lower| lower.above.set(above));
        match upper {
            Some(upper) => upper.below.set(below),
            None => Top::set(below.expose_provenance()),
        }
        Enforcing::set(Enforcing::get() - usize::from(entry.enforces));
        entry.scope = None;
        drop(local::with(|local| local.entries.borrow_mut().try_push(entry)));
    }
}

impl fmt::Debug for Entered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: rule 2, an entry lives as long as its guard.
        let scope = unsafe { self.0.as_ref() }.scope.iter();
        scope.fold(&mut f.debug_tuple("Entered"), |tuple, scope| tuple.field(scope)).finish()
    }
}
