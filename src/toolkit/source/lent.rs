//! A buffer that the user lends. The borrow keeps the arena from outliving it.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering::*};

use super::{HostSource, Refusal, Source};

/// A source with one region: a borrowed buffer, for a [`Bfc`](crate::Bfc) to divide.
///
/// ```
/// use nodalloc::{Bfc, source::Lent};
///
/// let mut buffer = Box::<[u8]>::new_uninit_slice(1 << 16);
/// let arena = Bfc::builder().source(Lent::new(&mut buffer)).build()?;
/// assert_eq!(arena.stats().reserved, 1 << 16);
/// # Ok::<(), nodalloc::AllocError>(())
/// ```
#[derive(Debug)]
pub struct Lent<'a> {
    address: usize,
    size: usize,
    taken: AtomicBool,
    buffer: PhantomData<&'a mut [MaybeUninit<u8>]>,
}

impl<'a> Lent<'a> {
    /// Borrows `buffer`.
    pub fn new(buffer: &'a mut [MaybeUninit<u8>]) -> Self {
        let address = buffer.as_mut_ptr().expose_provenance();
        Self { address, size: buffer.len(), taken: AtomicBool::new(false), buffer: PhantomData }
    }
}

impl Source for Lent<'_> {
    fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal> {
        let start = self.address.checked_next_multiple_of(align).unwrap_or(usize::MAX);
        if start.saturating_add(size) > self.address + self.size {
            return Err(Refusal::new("the lent buffer is too small"));
        }
        if self.taken.swap(true, Acquire) {
            return Err(Refusal::new("the lent buffer is in use"));
        }
        Ok(start)
    }

    unsafe fn release(&self, _address: usize, _size: usize, _align: usize) {
        self.taken.store(false, Release);
    }

    fn capacity(&self) -> Option<usize> {
        Some(self.size)
    }
}

// SAFETY: the buffer is borrowed exclusively, and at most one region of it is live.
unsafe impl HostSource for Lent<'_> {}
