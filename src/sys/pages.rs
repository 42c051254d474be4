//! Memory for our own tables, straight from the kernel, so that they never call an allocator.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocator_api2::alloc::{AllocError, Allocator};

static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// An allocator of whole, zeroed pages, for `allocator_api2`'s `Vec` and `Box`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pages;

impl Pages {
    /// The bytes that all tables have mapped. Only their touched pages are resident.
    pub(crate) fn mapped() -> usize {
        MAPPED.load(Relaxed)
    }
}

fn mapped_size(layout: Layout) -> usize {
    layout.size().max(1).next_multiple_of(super::page_size())
}

// SAFETY: each block is a mapping of its own, valid until it is deallocated.
unsafe impl Allocator for Pages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.align() > super::page_size() {
            return Err(AllocError);
        }
        let size = mapped_size(layout);
        let start = super::map(0, size).map_err(|_| AllocError)?;
        // Adjacent tables merge into one mapping, where a huge page would fill in their gaps.
        super::advise_huge(start.addr().get(), size, false);
        MAPPED.fetch_add(size, Relaxed);
        Ok(NonNull::slice_from_raw_parts(start, size))
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.allocate(layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        MAPPED.fetch_sub(mapped_size(layout), Relaxed);
        // SAFETY: the caller gives up this mapping, which `allocate` made.
        unsafe { super::unmap(start.addr().get(), mapped_size(layout)) }
    }
}
