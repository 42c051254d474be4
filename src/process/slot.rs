//! Where a node's back end is kept. Nobody ever waits for a slot, so a fork or a factory that
//! allocates cannot find one locked: racing threads each build, and the losers drop theirs.

use core::ptr;
use core::sync::atomic::Ordering::*;

use allocator_api2::boxed::Box;

use crate::registry::OwnedBackend;
use crate::sys::Pages;
use crate::sys::sync::AtomicPtr;

/// Null, or a box that the slot owns and never replaces.
#[derive(Default)]
pub(super) struct Slot(AtomicPtr<OwnedBackend>);

impl Slot {
    #[inline]
    pub(super) fn get(&self) -> Option<&OwnedBackend> {
        // SAFETY: the box was published with release order, and lives as long as the slot.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// The slot's back end, which is `backend` unless another came first.
    #[cold]
    pub(super) fn fill(&self, backend: OwnedBackend) -> Option<&OwnedBackend> {
        let boxed = Box::into_raw(Box::try_new_in(backend, Pages).ok()?);
        if self.0.compare_exchange(ptr::null_mut(), boxed, Release, Relaxed).is_err() {
            drop(Self(AtomicPtr::new(boxed)));
        }
        self.get()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let boxed = self.0.load(Relaxed);
        if !boxed.is_null() {
            // SAFETY: `fill` made the box, and no borrow of the slot is left.
            drop(unsafe { Box::from_raw_in(boxed, Pages) });
        }
    }
}
