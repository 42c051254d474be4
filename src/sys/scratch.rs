//! Working space that is too large for a small stack, where no allocator may be called.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, Ordering::*};

use crate::sys::{self, Errno};

/// A static value that one thread at a time borrows. Nobody ever waits for it: a second borrower
/// gets a zeroed one in a mapping of its own. So it needs no fork handler, and calls may nest.
pub(crate) struct Scratch<T> {
    is_borrowed: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that sets `is_borrowed` reaches the value.
unsafe impl<T: Send> Sync for Scratch<T> {}

impl<T: Copy> Scratch<T> {
    /// # Safety
    /// All zeroes are a valid `T`, and a page is aligned enough for it.
    pub(crate) const unsafe fn zeroed() -> Self {
        // SAFETY: the caller says that zeroes are a `T`.
        Self { is_borrowed: AtomicBool::new(false), value: unsafe { core::mem::zeroed() } }
    }

    /// Runs `work` on a value that is zero, or as an earlier call left it.
    #[inline]
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R, Errno> {
        let size = || size_of::<T>().next_multiple_of(sys::page_size());
        let is_first = !self.is_borrowed.swap(true, Acquire);
        let value = if is_first { self.value.get() } else { sys::map(0, size())?.cast().as_ptr() };
        // SAFETY: we hold the flag, or the mapping is new, and its zeroes are a `T` by `zeroed`.
        let result = work(unsafe { &mut *value });
        if is_first {
            self.is_borrowed.store(false, Release);
        } else {
            // SAFETY: the mapping is ours, and the borrow has ended.
            unsafe { sys::unmap(value.expose_provenance(), size()) };
        }
        Ok(result)
    }
}

#[cfg(all(test, not(nodalloc_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_second_borrower_gets_zeroes_and_the_first_keeps_its_value() {
        // SAFETY: zero is a number.
        static NUMBER: Scratch<u32> = unsafe { Scratch::zeroed() };
        let inner = NUMBER.with(|outer| {
            *outer = 1;
            NUMBER.with(|inner| core::mem::replace(inner, 2))
        });
        assert_eq!((inner, NUMBER.with(|number| *number)), (Ok(Ok(0)), Ok(1)));
    }
}
