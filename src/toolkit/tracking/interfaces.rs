//! Each allocator interface, passed through the records. Blocks and promises go through unchanged.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};

use super::Tracking;
use crate::base::stats::Stats;
use crate::sys::{ForkPhase, biased};
use crate::toolkit::arena::{RawAllocator, Wrapper, forward_backend, implement_allocator};
use crate::toolkit::backend::{Backend, Block};

// SAFETY: `inner` never changes, and the hooks pass its blocks on as they are.
unsafe impl<A: Backend> Wrapper for Tracking<A> {
    type Inner = A;

    fn enter<T>(&self, call: impl FnOnce(&A) -> T) -> T {
        call(&self.inner)
    }

    fn around_allocate(&self, size: usize, call: impl FnOnce() -> Option<Block>) -> Option<Block> {
        self.track(None, size, call, |block| block.start)
    }

    fn around_deallocate(&self, start: NonNull<u8>, size: usize, call: impl FnOnce()) {
        self.forget(start, size);
        call();
    }

    fn around_resize(
        &self,
        start: NonNull<u8>,
        (_, size): (usize, usize),
        call: impl FnOnce() -> Option<usize>,
    ) -> Option<usize> {
        let address = start.addr().get();
        let pending = self.records.lock().begin(Some(address), size)?;
        let outcome = call();
        // A block that must move has not failed yet.
        self.records.lock().end(pending, outcome.map(|_| address));
        outcome
    }

    fn adjust_stats(&self, stats: Stats) -> Stats {
        let records = self.records.lock();
        let limit = [stats.limit, records.budget].into_iter().flatten().min();
        Stats { limit, metadata: stats.metadata + records.metadata(), ..stats }
    }

    unsafe fn around_fork(&self, phase: ForkPhase, call: impl FnOnce()) {
        call();
        // SAFETY: the caller pairs the phases. Neither lock is ever taken under the other.
        unsafe { biased::on_fork(phase, &self.records, |records| records.promised = 0) }
    }
}

forward_backend!([A: Backend] Tracking<A>);

impl<A> Tracking<A> {
    fn track_raw(&self, old: *mut u8, size: usize, request: impl FnOnce() -> *mut u8) -> *mut u8 {
        let start = self.track(NonNull::new(old), size, || NonNull::new(request()), |&start| start);
        start.map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

// SAFETY: the blocks are those of `A`, and recording neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Tracking<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is the caller's, whose size is not zero.
        self.track_raw(ptr::null_mut(), layout.size(), || unsafe { self.inner.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the layout is the caller's, whose size is not zero.
        let request = || unsafe { self.inner.alloc_zeroed(layout) };
        self.track_raw(ptr::null_mut(), layout.size(), request)
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        self.records.lock().forget(start.addr());
        // SAFETY: the block is one of `inner`, with this layout.
        unsafe { self.inner.dealloc(start, layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the block is one of `inner`, with this layout, and the caller has checked `size`.
        self.track_raw(start, size, || unsafe { self.inner.realloc(start, layout, size) })
    }
}

/// A wrapper, and its inner allocator in one version of allocator-api2.
struct Recorded<'a, A, R>(&'a Tracking<A>, R);

// SAFETY: the blocks are those of `R`.
unsafe impl<A, R: RawAllocator> RawAllocator for Recorded<'_, A, R> {
    fn allocate(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        self.0.track(None, layout.size(), || self.1.allocate(layout, zeroed), |&start| start)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        self.0.forget(start, layout.size());
        // SAFETY: the block is one of `R`, with this layout.
        unsafe { self.1.deallocate(start, layout) }
    }

    unsafe fn reallocate(
        &self,
        start: NonNull<u8>,
        (old, new): (Layout, Layout),
        zeroed: bool,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the block is one of `R`, with the old layout.
        let request = || unsafe { self.1.reallocate(start, (old, new), zeroed) };
        self.0.track((old.size() > 0).then_some(start), new.size(), request, |&start| start)
    }
}

implement_allocator!([A: Allocator] Tracking<A>, |this| Recorded(this, Raw(&this.inner)));
