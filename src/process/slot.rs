//! Where a node's back end is kept. Nobody waits for a factory, so a fork or a factory that
//! allocates cannot find a cell locked: racing threads each build, and the losers drop theirs.

use core::ptr;
use core::sync::atomic::Ordering::*;

use allocator_api2::boxed::Box;

use crate::process::registry::OwnedBackend;
use crate::sys::sync::AtomicPtr;
use crate::sys::{Lock, Pages};

/// Held for the moment in which a cell is filled, so that a fork can keep all cells as they are.
pub(super) static FILLING: Lock<()> = Lock::new(());

/// Null, or a box that the cell owns and never replaces.
#[derive(Default)]
pub(super) struct BackendCell(AtomicPtr<OwnedBackend>);

impl BackendCell {
    #[inline]
    pub(super) fn get(&self) -> Option<&OwnedBackend> {
        // SAFETY: the box was published with release order, and lives as long as the cell.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// The cell's back end, which is `backend` unless another came first.
    #[cold]
    pub(super) fn fill(&self, backend: OwnedBackend) -> Option<&OwnedBackend> {
        let boxed = Box::into_raw(Box::try_new_in(backend, Pages).ok()?);
        let filling = FILLING.lock();
        let lost = self.0.compare_exchange(ptr::null_mut(), boxed, Release, Relaxed).is_err();
        drop(filling);
        if lost {
            drop(Self(AtomicPtr::new(boxed)));
        }
        self.get()
    }
}

impl Drop for BackendCell {
    fn drop(&mut self) {
        let boxed = self.0.load(Relaxed);
        if !boxed.is_null() {
            // SAFETY: `fill` made the box, and no borrow of the cell is left.
            drop(unsafe { Box::from_raw_in(boxed, Pages) });
        }
    }
}
