//! An arena as the allocator of a node.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Bfc;
use crate::base::stats::Stats;
use crate::sys::ForkPhase;
use crate::toolkit::arenas::{self, Member};
use crate::toolkit::backend::{Backend, Block, Span, SpanState};
use crate::toolkit::checked_source::Purpose;
use crate::toolkit::chunks::Kind;
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::{HostSource, Private, Source};

// SAFETY: blocks are disjoint parts of a host source's regions, which stay until they are empty.
// A run is fresh only if it has not been handed out since the source zeroed it.
unsafe impl<S: HostSource, R: Rounder> Backend for Bfc<S, R> {
    #[inline]
    fn supply(&self, layout: Layout) -> Option<Block> {
        self.block_for(layout, Purpose::Unzeroed)
    }

    fn supply_segment(&self, layout: Layout) -> Option<Block> {
        self.block_for(layout, Purpose::Segment)
    }

    fn supply_growing(&self, layout: Layout) -> Option<Block> {
        arenas::note_caller(&*self.inner, false);
        let request = self.request(layout.size(), layout.align(), Purpose::Unzeroed)?;
        let mut state = self.inner.state.lock();
        let fits = !self.inner.source.exceeds_limit(state.chunks.used + request.size);
        let cut =
            fits.then(|| state.chunks.allocate_growing(request.size, request.align)).flatten();
        let Some((id, allocation)) = cut else {
            drop(state);
            return self.supply(layout);
        };
        self.inner
            .admit(state, (id, request.purpose), layout.size(), allocation.fresh.clone())
            .ok()?;
        self.inner.source.block(allocation, layout.size())
    }

    #[inline]
    unsafe fn take_back(&self, start: NonNull<u8>, _layout: Layout) {
        if let Err(misuse) = self.inner.deallocate(start.addr().get()) {
            misuse.abort(self.name());
        }
    }

    fn is_anonymous(&self) -> bool {
        self.source().is_anonymous()
    }

    fn stats(&self) -> Stats {
        self.stats()
    }

    unsafe fn resize(&self, start: NonNull<u8>, _layout: Layout, size: usize) -> Option<usize> {
        let resized = self.resize_block(start.addr().get(), size);
        resized.unwrap_or_else(|misuse| misuse.abort(self.name()))
    }

    unsafe fn discard(&self, start: NonNull<u8>, size: usize) -> bool {
        // SAFETY: the caller gives up the contents of this part of a live block.
        unsafe { self.inner.source.zero_pages(start, size) }
    }

    fn retained(&self) -> usize {
        self.inner.state.lock().chunks.retained()
    }

    fn take_idle(&self) -> usize {
        self.inner.state.lock().take_idle()
    }

    fn release(&self, goal: usize) -> usize {
        self.release_pages(goal)
    }

    fn release_regions(&self) -> usize {
        self.release_regions()
    }

    fn memory_map(&self, from: usize, spans: &mut [Span]) -> usize {
        self.fill_map(from, spans)
    }

    unsafe fn on_fork(&self, phase: ForkPhase) {
        // SAFETY: the caller pairs the phases.
        unsafe { self.inner.on_fork(phase) }
    }

    fn is_known_fork_safe(&self, _: Private) -> bool {
        true
    }
}

impl<S: Source, R: Rounder> Bfc<S, R> {
    #[inline]
    fn block_for(&self, layout: Layout, purpose: Purpose) -> Option<Block> {
        arenas::note_caller(&*self.inner, purpose == Purpose::Segment);
        let request = self.request(layout.size(), layout.align(), purpose)?;
        let allocation =
            arenas::with_idle_memory(&self.inner, request.size, || self.inner.allocate(request));
        self.inner.source.block(allocation.ok()?, layout.size())
    }

    /// As [`Backend::memory_map`]. Live blocks that touch are one span.
    fn fill_map(&self, from: usize, spans: &mut [Span]) -> usize {
        let state = &mut *self.inner.state.lock();
        let chunks = &state.chunks;
        let cursor = &chunks.table[state.map_cursor];
        let resumes = cursor.kind != Kind::Other && cursor.address <= from;
        let mut filled = 0usize;
        let mut add = |start: usize, end: usize, state| {
            let address = start.max(from);
            let size = end.saturating_sub(address);
            match filled.checked_sub(1).map(|last| &mut spans[last]) {
                _ if size == 0 => {}
                Some(last) if last.state == state && last.address + last.size == address => {
                    last.size += size;
                }
                _ => {
                    *spans.get_mut(filled)? = Span { address, size, state };
                    filled += 1;
                }
            }
            Some(())
        };
        let first = if resumes { state.map_cursor } else { chunks.lowest() };
        chunks.upward(first).try_for_each(|(id, chunk)| {
            state.map_cursor = id;
            match chunk.kind {
                Kind::Used => add(chunk.address, chunk.end(), SpanState::InUse),
                Kind::Free | Kind::Held => {
                    let rest = chunks.fresh_runs(id).try_fold(chunk.address, |at, run| {
                        add(at, run.start, SpanState::Retained)?;
                        add(run.start, run.end, SpanState::Released).map(|()| run.end)
                    })?;
                    add(rest, chunk.end(), SpanState::Retained)
                }
                Kind::Gap | Kind::Other => Some(()),
            }
        });
        filled
    }
}
