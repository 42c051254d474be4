//! A placement as an allocator.

use core::alloc::Layout;
use core::fmt;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use crate::heap::{AllocHint, Heap, table};
use crate::runtime::route::Target;
use crate::runtime::slow::{self, Request};
use crate::runtime::start::Caller;
use crate::runtime::{fast, hardened};
use crate::thread_cache::{self, HeapId, OwnedCache, SizeClass};

/// An `allocator-api2` allocator for a [`Placement`](crate::Placement), from
/// [`Placement::allocator`](crate::Placement::allocator). Its small blocks are cached per thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Placed {
    /// [`HeapId::NONE`] stands for the heap of the thread's node.
    heap: HeapId,
}

impl Placed {
    pub(super) fn new(heap: Option<&Heap>) -> Self {
        Self { heap: heap.map_or(HeapId::NONE, Heap::id) }
    }

    fn target(self) -> Target {
        table::get(self.heap).map_or(Target::Local, Target::Heap)
    }

    /// This handle's cache, if the thread has used no other handle's since. It is small enough to inline.
    #[inline(always)]
    fn recent_cache(self) -> Option<OwnedCache> {
        thread_cache::current().recent_for(self.heap)
    }

    #[inline]
    fn cache(self) -> Option<OwnedCache> {
        let current = thread_cache::current();
        match self.heap {
            HeapId::NONE => (!current.placed.load(Relaxed)).then_some(current),
            heap => current.remember(heap),
        }
    }

    #[inline(always)]
    fn obtain(self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        if hardened::IS_ON && layout.size() > 0 {
            return hardened::allocate(layout, zeroed, |layout, zeroed| self.take(layout, zeroed));
        }
        self.take(layout, zeroed)
    }

    #[inline(always)]
    fn take(self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        #[inline(never)]
        fn otherwise(placed: Placed, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
            if layout.size() == 0 {
                return Some(layout.dangling_ptr());
            }
            match placed.cache().and_then(|cache| fast::pop_other(cache, layout)) {
                // SAFETY: the block has just been taken for this layout.
                Some(block) => Some(unsafe { fast::cleared_if(zeroed, block, layout) }),
                None => {
                    let request = Request {
                        layout,
                        hint: AllocHint::zeroed_if(zeroed),
                        target: placed.target(),
                    };
                    slow::allocate(request, Caller::DEFAULT)
                }
            }
        }
        match SizeClass::small(layout)
            .and_then(|class| self.recent_cache()?.pop(class, layout.size()))
        {
            // SAFETY: as above.
            Some(block) => Some(unsafe { fast::cleared_if(zeroed, block, layout) }),
            None => otherwise(self, layout, zeroed),
        }
    }

    /// # Safety
    /// `block` is live, came from a handle with this layout, and is not used again.
    #[inline(always)]
    unsafe fn free(self, block: NonNull<u8>, layout: Layout) {
        #[inline(never)]
        unsafe extern "C" fn otherwise(block: *mut u8, size: usize, align: usize, heap: u16) {
            // SAFETY: these come from a layout.
            let layout = unsafe { Layout::from_size_align_unchecked(size, align) };
            let cache = Placed { heap: HeapId(heap) }.cache();
            // SAFETY: the caller's promise; an empty block is not a real one.
            unsafe {
                if size > 0 && !cache.is_some_and(|it| fast::push_small(it, block, layout)) {
                    fast::free_otherwise(block, size, align);
                }
            }
        }
        let block = block.as_ptr();
        // SAFETY: the caller's promise.
        unsafe {
            if hardened::IS_ON && layout.size() > 0 {
                hardened::free(block, Some(layout));
            } else if !self.recent_cache().is_some_and(|it| fast::push_small(it, block, layout)) {
                otherwise(block, layout.size(), layout.align(), self.heap.0);
            }
        }
    }

    /// # Safety
    /// As [`Self::free`], if it succeeds.
    #[inline]
    unsafe fn change(self, block: NonNull<u8>, old: Layout, new: Layout) -> Option<NonNull<u8>> {
        if old.size() == 0 || new.size() == 0 {
            // SAFETY: the caller's promise; there is nothing to copy.
            return self.obtain(new, false).inspect(|_| unsafe { self.free(block, old) });
        }
        if hardened::IS_ON {
            let take = |layout, zeroed| self.take(layout, zeroed);
            // SAFETY: the caller's promise.
            return unsafe { hardened::reallocate(block.as_ptr(), (old, new), take) };
        }
        let allocate = |new| self.obtain(new, false).map_or(ptr::null_mut(), NonNull::as_ptr);
        // SAFETY: the caller's promise, and neither size is zero.
        NonNull::new(unsafe {
            fast::reallocate(block.as_ptr(), (old, new), self.target(), allocate)
        })
    }
}

impl fmt::Debug for Placed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heap = table::get(self.heap).map(|heap| (heap.key.role, heap.key.policy));
        f.debug_tuple("Placed").field(&heap).finish()
    }
}

macro_rules! implement_allocator {
    ($api:ident) => {
        const _: () = {
            use $api::alloc::{AllocError, Allocator};

            type Outcome = Result<NonNull<[u8]>, AllocError>;

            #[inline(always)]
            fn outcome(block: Option<NonNull<u8>>, layout: Layout) -> Outcome {
                Ok(NonNull::slice_from_raw_parts(block.ok_or(AllocError)?, layout.size()))
            }

            // SAFETY: heaps are never freed, and any handle can free any block of theirs.
            unsafe impl Allocator for Placed {
                #[inline(always)]
                fn allocate(&self, layout: Layout) -> Outcome {
                    outcome(self.obtain(layout, false), layout)
                }

                #[inline]
                fn allocate_zeroed(&self, layout: Layout) -> Outcome {
                    outcome(self.obtain(layout, true), layout)
                }

                #[inline(always)]
                unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
                    // SAFETY: the caller's promise.
                    unsafe { self.free(block, layout) }
                }

                #[inline]
                unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                    // SAFETY: the caller's promise.
                    outcome(unsafe { self.change(block, old, new) }, new)
                }

                #[inline]
                unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                    // SAFETY: the caller's promise.
                    outcome(unsafe { self.change(block, old, new) }, new)
                }
            }
        };
    };
}

implement_allocator!(allocator_api2);
implement_allocator!(allocator_api2_02);
