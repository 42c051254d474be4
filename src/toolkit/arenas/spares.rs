//! What dropped arenas leave for new ones, so that an arena for each query needs no system call.

use core::alloc::Layout;
use core::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};
use allocator_api2::boxed::Box;
use arrayvec::ArrayVec;

use crate::sys::{Lock, Pages};

/// A few values that are ready for reuse. Nobody waits for the lock, so a fork need not hold it.
pub(crate) struct Spares<T>(Lock<ArrayVec<T, 32>>);

impl<T> Spares<T> {
    /// Tables that have grown past this many bytes are not worth their memory.
    pub(crate) const LARGEST: usize = 128 << 10;

    pub(crate) const fn new() -> Self {
        Self(Lock::new(ArrayVec::new_const()))
    }

    pub(crate) fn take(&self) -> Option<T> {
        self.0.try_lock()?.pop()
    }

    /// Keeps `spare` if there is room, and drops it otherwise.
    pub(crate) fn put(&self, spare: T) {
        // The model's memory does not outlast one run.
        let spares = self.0.try_lock().filter(|_| !cfg!(nodalloc_loom));
        let _refused_and_dropped_unlocked = spares.map(|mut spares| spares.try_push(spare));
    }
}

#[repr(align(4096))]
struct Page(#[expect(dead_code, reason = "it gives the size")] core::mem::MaybeUninit<[u8; 4096]>);

static PAGES: Spares<Box<Page, Pages>> = Spares::new();

/// As [`Pages`], but it reuses single pages and does not zero them.
pub(super) struct SparePages;

fn fits_a_page(layout: Layout) -> bool {
    layout.size().max(layout.align()) <= size_of::<Page>()
}

// SAFETY: each block is one of `Pages`, with one owner at a time. All that fit a page are allocated
// and freed with the layout of `Page`.
unsafe impl Allocator for SparePages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if !fits_a_page(layout) {
            return Pages.allocate(layout);
        }
        let page = match PAGES.take() {
            Some(page) => NonNull::new(Box::into_raw(page)).ok_or(AllocError)?.cast(),
            None => Pages.allocate(Layout::new::<Page>())?.cast(),
        };
        Ok(NonNull::slice_from_raw_parts(page, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: `allocate` took the block from `Pages`: as a `Page` if it fits one, and else with
        // this layout.
        unsafe {
            match fits_a_page(layout) {
                true => PAGES.put(Box::from_raw_in(start.cast().as_ptr(), Pages)),
                false => Pages.deallocate(start, layout),
            }
        }
    }
}
