//! Each allocator interface, passed through the ledger. Blocks and promises go through unchanged.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::Tracking;
use crate::base::stats::{PoolCounts, Stats};
use crate::sys::{ForkPhase, biased};
use crate::toolkit::backend::{Backend, Block, Span};

// SAFETY: the blocks are those of `A`.
unsafe impl<A: Backend> Backend for Tracking<A> {
    fn supply(&self, layout: Layout) -> Option<Block> {
        self.track(None, layout.size(), || self.inner.supply(layout), |block| block.start)
    }

    fn supply_growing(&self, layout: Layout) -> Option<Block> {
        self.track(None, layout.size(), || self.inner.supply_growing(layout), |block| block.start)
    }

    unsafe fn take_back(&self, start: NonNull<u8>, layout: Layout) {
        self.forget(start, layout.size());
        // SAFETY: the caller's promise.
        unsafe { self.inner.take_back(start, layout) }
    }

    fn stats(&self) -> Stats {
        let stats = self.inner.stats();
        let ledger = self.ledger.lock();
        let limit = [stats.limit, ledger.budget].into_iter().flatten().min();
        Stats { limit, metadata: stats.metadata + ledger.metadata(), ..stats }
    }

    unsafe fn resize(&self, start: NonNull<u8>, layout: Layout, size: usize) -> Option<usize> {
        let address = start.addr().get();
        let pending = self.ledger.lock().begin(Some(address), size)?;
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.inner.resize(start, layout, size) };
        // A block that must move has not failed yet.
        self.ledger.lock().end(pending, outcome.map(|_| address));
        outcome
    }

    unsafe fn discard(&self, start: NonNull<u8>, size: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.inner.discard(start, size) }
    }

    fn pool_counts(&self) -> Option<PoolCounts> {
        self.inner.pool_counts()
    }

    fn retained(&self) -> usize {
        self.inner.retained()
    }

    fn take_idle(&self) -> usize {
        self.inner.take_idle()
    }

    fn release(&self, goal: usize) -> usize {
        self.inner.release(goal)
    }

    fn release_regions(&self) -> usize {
        self.inner.release_regions()
    }

    fn memory_map(&self, from: usize, spans: &mut [Span]) -> usize {
        self.inner.memory_map(from, spans)
    }

    unsafe fn on_fork(&self, phase: ForkPhase) {
        // SAFETY: the caller's promise. Neither lock is ever taken under the other.
        unsafe { self.inner.on_fork(phase) };
        // SAFETY: the caller's promise.
        unsafe { biased::on_fork(phase, &self.ledger, |ledger| ledger.promised = 0) }
    }
}

impl<A> Tracking<A> {
    fn track_raw(&self, old: *mut u8, size: usize, request: impl FnOnce() -> *mut u8) -> *mut u8 {
        let start = self.track(NonNull::new(old), size, || NonNull::new(request()), |&start| start);
        start.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    fn track_slice<E>(
        &self,
        old: Option<(NonNull<u8>, Layout)>,
        new: Layout,
        request: impl FnOnce() -> Result<NonNull<[u8]>, E>,
    ) -> Option<NonNull<[u8]>> {
        let old = old.filter(|(_, layout)| layout.size() > 0).map(|(start, _)| start);
        self.track(old, new.size(), || request().ok(), |block| block.cast())
    }
}

// SAFETY: the blocks are those of `A`, and the ledger neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Tracking<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.track_raw(ptr::null_mut(), layout.size(), || unsafe { self.inner.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let request = || unsafe { self.inner.alloc_zeroed(layout) };
        self.track_raw(ptr::null_mut(), layout.size(), request)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        self.ledger.lock().forget(start.addr());
        // SAFETY: the caller's promise.
        unsafe { self.inner.dealloc(start, layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.track_raw(start, size, || unsafe { self.inner.realloc(start, layout, size) })
    }
}

macro_rules! implement_allocator {
    ($api:ident) => {
        const _: () = {
            use $api::alloc::{AllocError, Allocator};

            type Outcome = Result<NonNull<[u8]>, AllocError>;

            // SAFETY: the blocks are those of `A`, and the callers' promises are passed on.
            #[allow(unsafe_op_in_unsafe_fn)]
            unsafe impl<A: Allocator> Allocator for Tracking<A> {
                fn allocate(&self, layout: Layout) -> Outcome {
                    self.track_slice(None, layout, || self.inner.allocate(layout)).ok_or(AllocError)
                }
                fn allocate_zeroed(&self, layout: Layout) -> Outcome {
                    let request = || self.inner.allocate_zeroed(layout);
                    self.track_slice(None, layout, request).ok_or(AllocError)
                }
                unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
                    self.forget(start, layout.size());
                    self.inner.deallocate(start, layout);
                }
                implement_allocator!(resize grow);
                implement_allocator!(resize grow_zeroed);
                implement_allocator!(resize shrink);
            }
        };
    };
    (resize $method:ident) => {
        unsafe fn $method(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
            let request = || self.inner.$method(start, old, new);
            self.track_slice(Some((start, old)), new, request).ok_or(AllocError)
        }
    };
}

implement_allocator!(allocator_api2);
implement_allocator!(allocator_api2_02);
