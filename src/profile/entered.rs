//! Which scopes a thread is in: a stack of entries, linked from a thread-local word.
//!
//! 1. Only its own thread touches an entry, since [`Entered`] is neither `Send` nor `Sync`.
//! 2. An entry is freed when its guard is gone and it is on top. So guards may be dropped in any
//!    order, and a forgotten one only leaks.

use core::cell::Cell;
use core::ptr::{self, NonNull};

use super::scope::Scope;
use crate::sys;

sys::thread_slot!(Top);

struct Entry {
    scope: Scope,
    below: *mut Entry,
    left: Cell<bool>,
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
#[derive(Debug)]
#[must_use = "the scope is left when this is dropped"]
pub struct Entered(NonNull<Entry>);

impl Entered {
    pub(super) fn new(scope: Scope) -> Self {
        // Allocating can run a collector, which can leave scopes. So the top is read afterwards.
        let entry = Box::new_uninit();
        let entry = Box::write(entry, Entry { scope, below: top(), left: Cell::new(false) });
        let entry = NonNull::from(Box::leak(entry));
        Top::set(entry.as_ptr().expose_provenance());
        Self(entry)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: rule 2, an entry outlives its guard.
        unsafe { self.0.as_ref() }.left.set(true);
        // SAFETY: rule 2, entries on the stack are live.
        while unsafe { top().as_ref() }.is_some_and(|entry| entry.left.get()) {
            // SAFETY: the entry came from a box, and with its guard gone only the stack refers to it.
            let entry = unsafe { Box::from_raw(top()) };
            Top::set(entry.below.expose_provenance());
        }
    }
}
