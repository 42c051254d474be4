//! Memory for our own tables, straight from the kernel, so that they never call an allocator.

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::*;

use allocator_api2::alloc::{AllocError, Allocator};

use super::sync::{self, AtomicPtr};

/// An allocator of whole, zeroed pages, for `allocator_api2`'s `Vec` and `Box`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pages;

fn mapped_size(layout: Layout) -> usize {
    layout.size().next_multiple_of(super::page_size())
}

fn map(size: usize) -> Option<NonNull<u8>> {
    let start = super::map(0, size).ok()?;
    // Adjacent tables merge into one mapping, where a huge page would fill in their gaps.
    super::advise_huge(start.addr().get(), size, false);
    Some(start)
}

/// Start-up needs a dozen tables, which share one pair of system calls. No page is cut twice.
fn cut_from_first_mapping(size: usize) -> Option<NonNull<u8>> {
    const SIZE: usize = 3 << 20;
    static START: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());
    static CUT: sync::AtomicUsize = sync::AtomicUsize::new(0);
    let cut = |offset: usize| offset.checked_add(size).filter(|&end| end <= SIZE);
    let offset = CUT.fetch_update(Relaxed, Relaxed, cut).ok()?;
    if START.load(Acquire).is_null() {
        let start = map(SIZE)?.as_ptr();
        if START.compare_exchange(ptr::null_mut(), start, Release, Relaxed).is_err() {
            // SAFETY: another thread came first, and nobody has seen this mapping.
            unsafe { super::unmap(start.addr(), SIZE) };
        }
    }
    NonNull::new(START.load(Acquire).wrapping_add(offset))
}

// SAFETY: each block is empty, or a range of mapped pages of its own until it is deallocated.
unsafe impl Allocator for Pages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.align() > super::page_size() {
            return Err(AllocError);
        }
        let size = mapped_size(layout);
        if size == 0 {
            return Ok(NonNull::slice_from_raw_parts(layout.dangling_ptr(), 0));
        }
        let start = super::MAPS_PAGES.then(|| cut_from_first_mapping(size)).flatten();
        let start = start.or_else(|| map(size)).ok_or(AllocError)?;
        Ok(NonNull::slice_from_raw_parts(start, size))
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.allocate(layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // An empty box is dropped through here even if it never came from `allocate`.
        if layout.size() > 0 {
            // SAFETY: the caller gives up these pages, which `allocate` mapped.
            unsafe { super::unmap(start.addr().get(), mapped_size(layout)) }
        }
    }
}

#[cfg(all(test, not(nodalloc_loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_empty_block_owns_no_page() {
        let (empty, byte) = (Layout::new::<()>(), Layout::new::<u8>());
        assert_eq!(Pages.allocate(empty).unwrap().len(), 0);
        let page = Pages.allocate(byte).unwrap().cast::<u8>();
        // SAFETY: an empty block may have any address, and the byte is ours until it is freed.
        unsafe {
            page.write(7);
            Pages.deallocate(page, empty);
            assert_eq!(page.read_volatile(), 7);
            Pages.deallocate(page, byte);
        }
    }
}
