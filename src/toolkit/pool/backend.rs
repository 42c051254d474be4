//! A pool as the allocator of a node.

use core::alloc::Layout;
use core::ptr::NonNull;

use allocator_api2::vec::Vec;

use super::Pool;
use crate::base::stats::Stats;
use crate::sys::{ForkPhase, Pages};
use crate::toolkit::arenas::{self, Member};
use crate::toolkit::backend::{Backend, Block, Span, SpanState};
use crate::toolkit::checked_source::Purpose;
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::{HostSource, Private};

// SAFETY: each block is a region of a host source, with one owner at a time. It is called fresh
// only on its way from a source that zeroes.
unsafe impl<S: HostSource, R: Rounder> Backend for Pool<S, R> {
    #[inline]
    fn supply(&self, layout: Layout) -> Option<Block> {
        self.block_for(layout, Purpose::Unzeroed)
    }

    fn supply_segment(&self, layout: Layout) -> Option<Block> {
        self.block_for(layout, Purpose::Segment)
    }

    #[inline]
    unsafe fn take_back(&self, start: NonNull<u8>, _layout: Layout) {
        if let Err(misuse) = self.inner.deallocate(start.addr().get()) {
            misuse.abort(self.name());
        }
    }

    fn pool_counts(&self) -> Option<super::PoolCounts> {
        Some(self.counts())
    }

    fn is_anonymous(&self) -> bool {
        self.source().is_anonymous()
    }

    fn stats(&self) -> Stats {
        self.stats()
    }

    unsafe fn resize(&self, start: NonNull<u8>, _layout: Layout, size: usize) -> Option<usize> {
        // SAFETY: `start` is a live buffer of the caller's.
        let fits = unsafe { self.resize_in_place(start.addr().get(), size) };
        fits.unwrap_or_else(|misuse| misuse.abort(self.name())).then_some(0)
    }

    unsafe fn discard(&self, start: NonNull<u8>, size: usize) -> bool {
        // SAFETY: the caller gives up the contents of this part of a live buffer.
        unsafe { self.inner.source.zero_pages(start, size) }
    }

    fn retained(&self) -> usize {
        self.inner.state.lock().buffers.idle_bytes
    }

    fn take_idle(&self) -> usize {
        self.inner.state.lock().take_idle()
    }

    fn release(&self, goal: usize) -> usize {
        self.evict(goal)
    }

    fn release_regions(&self) -> usize {
        self.clear()
    }

    fn memory_map(&self, from: usize, spans: &mut [Span]) -> usize {
        let state = self.inner.state.lock();
        let mut all = Vec::new_in(Pages);
        if all.try_reserve_exact(state.buffers.all().count()).is_err() {
            return 0;
        }
        all.extend(state.buffers.all().filter(|it| it.region.end() > from).map(|buffer| {
            let address = buffer.region.address.max(from);
            let state = if buffer.idle_since == 0 { SpanState::InUse } else { SpanState::Retained };
            Span { address, size: buffer.region.end() - address, state }
        }));
        drop(state);
        all.sort_unstable_by_key(|span| span.address);
        spans.iter_mut().zip(all).map(|(slot, span)| *slot = span).count()
    }

    unsafe fn on_fork(&self, phase: ForkPhase) {
        // SAFETY: the caller pairs the phases.
        unsafe { self.inner.on_fork(phase) }
    }

    fn is_known_fork_safe(&self, _: Private) -> bool {
        true
    }
}

impl<S: HostSource, R: Rounder> Pool<S, R> {
    #[inline]
    fn block_for(&self, layout: Layout, purpose: Purpose) -> Option<Block> {
        arenas::note_caller(&*self.inner, purpose == Purpose::Segment);
        let request = self.request(layout.size(), layout.align(), purpose).ok()?;
        let allocation =
            arenas::with_idle_memory(&self.inner, request.size, || self.inner.allocate(request));
        self.inner.source.block(allocation.ok()?, layout.size())
    }
}
