//! An arena as the allocator of a node.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::time::Duration;

use super::Bfc;
use super::errands::Errands;
use super::state::State;
use crate::base::stats::Stats;
use crate::sys::{ForkPhase, biased};
use crate::toolkit::backend::{Backend, Block, Span, SpanState};
use crate::toolkit::chunks::Kind;
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::{HostSource, Source};

// SAFETY: blocks are disjoint parts of a host source's regions, which stay until they are empty.
// A run is fresh only if it has not been handed out since the source zeroed it.
unsafe impl<S: HostSource, R: Rounder> Backend for Bfc<S, R> {
    #[inline]
    fn supply(&self, layout: Layout) -> Option<Block> {
        let (size, align) = (layout.size(), layout.align());
        let rounded = self.supplier.block_size(size, align).ok()?;
        let grant = self
            .take_quickly(size, rounded, align)
            .or_else(|| self.take_slowly(size, rounded, align, Duration::ZERO).ok())?;
        self.supplier.block(grant, size)
    }

    fn supply_growing(&self, layout: Layout) -> Option<Block> {
        let rounded = self.supplier.block_size(layout.size(), layout.align()).ok()?;
        let mut state = self.state.lock();
        let Some((id, grant)) = state.chunks.allocate_growing(rounded, layout.align()) else {
            drop(state);
            return self.supply(layout);
        };
        state.register(id, layout.size(), rounded);
        self.note_growth(state, grant.address, grant.fresh.clone());
        self.supplier.block(grant, layout.size())
    }

    #[inline]
    unsafe fn take_back(&self, start: NonNull<u8>, _layout: Layout) {
        // SAFETY: the caller's promise.
        if let Err(misuse) = unsafe { self.free(start.addr().get()) } {
            misuse.abort(&self.supplier.name);
        }
    }

    fn is_anonymous(&self) -> bool {
        self.supplier.source.is_anonymous()
    }

    fn stats(&self) -> Stats {
        self.stats()
    }

    unsafe fn resize(&self, start: NonNull<u8>, _layout: Layout, size: usize) -> Option<usize> {
        let resized = self.resize_block(start.addr().get(), size);
        resized.unwrap_or_else(|misuse| misuse.abort(&self.supplier.name))
    }

    unsafe fn discard(&self, start: NonNull<u8>, size: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.supplier.zero_pages(start, size) }
    }

    fn retained(&self) -> usize {
        self.state.lock().chunks.retained()
    }

    fn take_idle(&self) -> usize {
        let mut state = self.state.lock();
        let retained = state.chunks.retained();
        core::mem::replace(&mut state.least_retained, retained)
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
        // The threads that were on errands are gone. A region in transit is lost to the child.
        let repair = |state: &mut State| {
            if state.errands.discarding.any() {
                state.chunks.put_back_all();
            }
            (state.errands, state.sleepers) = (Errands::default(), 0);
        };
        // SAFETY: the caller's promise.
        unsafe { biased::on_fork(phase, &self.state, repair) }
    }
}

impl<S: Source, R: Rounder> Bfc<S, R> {
    /// As [`Backend::memory_map`]. Live blocks that touch are one span.
    pub(super) fn fill_map(&self, from: usize, spans: &mut [Span]) -> usize {
        let state = &mut *self.state.lock();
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
