//! nodalloc behind a count of calls, to give its lock acquisitions per million operations.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nodalloc::NumaAlloc;

struct Counted {
    heap: NumaAlloc,
    calls: AtomicU64,
}

#[global_allocator]
static ALLOC: Counted = Counted { heap: NumaAlloc::new(), calls: AtomicU64::new(0) };

impl Counted {
    fn call(&self) -> &NumaAlloc {
        self.calls.fetch_add(1, Relaxed);
        &self.heap
    }
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is the heap's.
        unsafe { self.call().alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { self.call().alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { self.call().realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { self.call().dealloc(block, layout) }
    }
}

/// Prints the figures for the whole process so far.
pub fn report() {
    let calls = ALLOC.calls.load(Relaxed) as f64;
    let locks = nodalloc::lock_acquisitions() as f64;
    println!("calls\t{calls}");
    println!("locks\t{locks}");
}
