//! Memory for our own tables, straight from the kernel, so that they never call an allocator.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::*;

use allocator_api2::alloc::{AllocError, Allocator};

use super::sync::{AtomicPtr, AtomicUsize};

/// An allocator of zeroed memory, in whole pages but for a process's first small tables, for `allocator_api2`'s `Vec` and `Box`.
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

/// Start-up needs two dozen tables, which share one mapping. No byte of it is cut twice.
const FIRST_MAPPING: usize = 3 << 20;
/// The small ones are packed into its start, which is made resident in one call: page faults are
/// most of what a short process pays for us. It is a multiple of every page size.
const PACKED: usize = 64 << 10;
const LARGEST_PACKED: usize = 10 << 10;
const PACKED_AT_START: usize = 40 << 10;
const CACHE_LINE: usize = 64;

static FIRST_START: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

fn first_mapping() -> Option<NonNull<u8>> {
    super::MAPS_PAGES.then_some(())?;
    if FIRST_START.load(Acquire).is_null() {
        let start = map(FIRST_MAPPING)?.as_ptr();
        match FIRST_START.compare_exchange(ptr::null_mut(), start, Release, Relaxed) {
            Ok(_) => super::populate(start.addr(), PACKED_AT_START),
            // SAFETY: another thread came first, and nobody has seen this mapping.
            Err(_) => unsafe { super::unmap(start.addr(), FIRST_MAPPING) },
        }
    }
    NonNull::new(FIRST_START.load(Acquire))
}

/// Cuts a block from `part` of the first mapping, of which `used` bytes are gone.
fn cut(part: Range<usize>, used: &AtomicUsize, layout: Layout) -> Option<NonNull<[u8]>> {
    let start = |used: usize| used.next_multiple_of(layout.align());
    let take = |used| start(used).checked_add(layout.size()).filter(|&end| end <= part.len());
    let offset = part.start + start(used.fetch_update(Relaxed, Relaxed, take).ok()?);
    let block = NonNull::new(first_mapping()?.as_ptr().wrapping_add(offset))?;
    Some(NonNull::slice_from_raw_parts(block, layout.size()))
}

fn cut_from_first_mapping(layout: Layout) -> Option<NonNull<[u8]>> {
    static USED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];
    let padded = |unit| Some(layout.align_to(unit).ok()?.pad_to_align());
    let small = padded(CACHE_LINE).filter(|it| it.size() <= LARGEST_PACKED);
    (small.and_then(|it| cut(0..PACKED, &USED[0], it)))
        .or_else(|| cut(PACKED..FIRST_MAPPING, &USED[1], padded(super::page_size())?))
}

fn is_packed(block: NonNull<u8>) -> bool {
    let first = FIRST_START.load(Relaxed).addr();
    first != 0 && block.addr().get().wrapping_sub(first) < PACKED
}

// SAFETY: each block is empty, or mapped memory of its own until it is deallocated.
unsafe impl Allocator for Pages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.align() > super::page_size() {
            return Err(AllocError);
        }
        let size = mapped_size(layout);
        if size == 0 {
            return Ok(NonNull::slice_from_raw_parts(layout.dangling_ptr(), 0));
        }
        let own_mapping = || Some(NonNull::slice_from_raw_parts(map(size)?, size));
        cut_from_first_mapping(layout).or_else(own_mapping).ok_or(AllocError)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.allocate(layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // An empty box is dropped through here even if it never came from `allocate`.
        if layout.size() > 0 && !is_packed(start) {
            // SAFETY: the caller gives up these pages, which `allocate` mapped.
            unsafe { super::unmap(start.addr().get(), mapped_size(layout)) }
        }
    }
}

#[cfg(all(test, not(nodalloc_loom)))]
mod tests {
    use super::*;

    #[test]
    fn small_blocks_are_zero_and_apart_whether_packed_or_not() {
        let layout = Layout::new::<[u64; 25]>();
        let blocks = [(); 800].map(|()| Pages.allocate(layout).unwrap().cast::<[u64; 25]>());
        // SAFETY: each block is ours, with this layout, until it is freed.
        unsafe {
            for (number, block) in (1..).zip(blocks) {
                assert_eq!(block.replace([number; _]), [0; _]);
            }
            for (number, block) in (1..).zip(blocks) {
                assert_eq!(block.read(), [number; _]);
                Pages.deallocate(block.cast(), layout);
            }
        }
    }

    #[test]
    fn an_empty_block_owns_no_page() {
        let (empty, byte) = (Layout::new::<()>(), Layout::new::<[u8; PACKED]>());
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
