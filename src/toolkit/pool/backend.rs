//! A pool as the allocator of a node.

use core::alloc::Layout;
use core::ptr::NonNull;

use allocator_api2::vec::Vec;

use super::Pool;
use crate::base::stats::Stats;
use crate::sys::{ForkPhase, Pages, biased};
use crate::toolkit::backend::{Backend, Block, Span, SpanState};
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::HostSource;

// SAFETY: each block is a region of a host source, with one owner at a time. It is called fresh
// only on its way from a source that zeroes.
unsafe impl<S: HostSource, R: Rounder> Backend for Pool<S, R> {
    #[inline]
    fn supply(&self, layout: Layout) -> Option<Block> {
        self.supplier.block(self.take(layout.size(), layout.align()).ok()?, layout.size())
    }

    #[inline]
    unsafe fn take_back(&self, start: NonNull<u8>, _layout: Layout) {
        // SAFETY: the caller's promise.
        if let Err(misuse) = unsafe { self.free(start.addr().get()) } {
            misuse.abort(&self.supplier.name);
        }
    }

    fn pool_counts(&self) -> Option<super::PoolCounts> {
        Some(self.counts())
    }

    fn is_anonymous(&self) -> bool {
        self.supplier.source.is_anonymous()
    }

    fn stats(&self) -> Stats {
        self.stats()
    }

    unsafe fn resize(&self, start: NonNull<u8>, _layout: Layout, size: usize) -> Option<usize> {
        // SAFETY: the caller's promise.
        let fits = unsafe { self.resize_in_place(start.addr().get(), size) };
        fits.unwrap_or_else(|misuse| misuse.abort(&self.supplier.name)).then_some(0)
    }

    unsafe fn discard(&self, start: NonNull<u8>, size: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.supplier.zero_pages(start, size) }
    }

    fn retained(&self) -> usize {
        self.state.lock().shelves.idle_bytes
    }

    /// Counts buffers that stayed idle throughout. Buffers of different sizes that take turns keep
    /// the total high, yet all are needed.
    fn take_idle(&self) -> usize {
        let state = &mut *self.state.lock();
        let last_call = core::mem::replace(&mut state.idle_taken_at, state.puts);
        state.idle_since(last_call).sum()
    }

    fn release(&self, goal: usize) -> usize {
        self.evict(goal)
    }

    fn release_regions(&self) -> usize {
        self.clear()
    }

    fn memory_map(&self, from: usize, spans: &mut [Span]) -> usize {
        let state = self.state.lock();
        let mut all = Vec::new_in(Pages);
        if all.try_reserve_exact(state.shelves.all().count()).is_err() {
            return 0;
        }
        all.extend(state.shelves.all().filter(|it| it.region.end() > from).map(|buffer| {
            let address = buffer.region.address.max(from);
            let state = if buffer.idle_since == 0 { SpanState::InUse } else { SpanState::Retained };
            Span { address, size: buffer.region.end() - address, state }
        }));
        drop(state);
        all.sort_unstable_by_key(|span| span.address);
        spans.iter_mut().zip(all).map(|(slot, span)| *slot = span).count()
    }

    unsafe fn on_fork(&self, phase: ForkPhase) {
        // The threads that were at the source are gone, and their buffers with them.
        // SAFETY: the caller's promise.
        unsafe { biased::on_fork(phase, &self.state, |state| state.promised = 0) }
    }
}
