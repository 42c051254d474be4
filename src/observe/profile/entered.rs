//! Which scopes a thread is in: a stack of entries, linked from a thread-local word.
//!
//! 1. Only its own thread touches an entry, since [`Entered`] is neither `Send` nor `Sync`.
//! 2. An entry is linked for as long as its guard lives, and is then unlinked and freed. So guards
//!    may be dropped in any order, and a forgotten one only leaks.

use core::cell::Cell;
use core::fmt;
use core::ptr::{self, NonNull};

use super::scope::Scope;
use crate::sys;

sys::thread_slot!(Top);

struct Entry {
    scope: Scope,
    below: Cell<*mut Entry>,
    above: Cell<*mut Entry>,
}

fn top() -> *mut Entry {
    ptr::with_exposed_provenance_mut(Top::get())
}

pub(super) fn is_inside() -> bool {
    !top().is_null()
}

/// `work` must not leave a scope.
pub(super) fn with_innermost<R>(work: impl FnOnce(&Scope) -> R) -> Option<R> {
    // SAFETY: rule 2, entries on the stack are live.
    unsafe { top().as_ref() }.map(|entry| work(&entry.scope))
}

/// Keeps this thread inside a [`Scope`] until it is dropped.
#[must_use = "the scope is left when this is dropped"]
pub struct Entered(NonNull<Entry>);

impl Entered {
    pub(super) fn new(scope: Scope) -> Self {
        // Allocating can run a collector, which can leave scopes. So the top is read afterwards.
        let entry = Box::new_uninit();
        let (below, above) = (Cell::new(top()), Cell::new(ptr::null_mut()));
        let entry = NonNull::from(Box::leak(Box::write(entry, Entry { scope, below, above })));
        // SAFETY: rule 2, entries on the stack are live.
        unsafe { top().as_ref() }.inspect(|below| below.above.set(entry.as_ptr()));
        Top::set(entry.as_ptr().expose_provenance());
        Self(entry)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: the entry came from a box, and is unlinked before anything can follow a link to it.
        let entry = unsafe { Box::from_raw(self.0.as_ptr()) };
        let (below, above) = (entry.below.get(), entry.above.get());
        // SAFETY: rule 2, entries on the stack are live.
        let (lower, upper) = unsafe { (below.as_ref(), above.as_ref()) };
        lower.inspect(|lower| lower.above.set(above));
        match upper {
            Some(upper) => upper.below.set(below),
            None => Top::set(below.expose_provenance()),
        }
    }
}

impl fmt::Debug for Entered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: rule 2, an entry lives as long as its guard.
        f.debug_tuple("Entered").field(&unsafe { self.0.as_ref() }.scope).finish()
    }
}
