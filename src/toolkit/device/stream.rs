//! Allocating and freeing in a stream's order.

use core::fmt;
use std::sync::Arc;

use super::arena::{Inner, State};
use super::extents::{ExtentId, Request};
use super::progress::{Fence, StreamId};
use crate::toolkit::checked_source::{self, Location, Purpose};
use crate::toolkit::error::{AllocError, Cause, Misuse};
use crate::toolkit::rounder::MultipleOf;
use crate::toolkit::source::{Mapped, Source};

const BLOCK_UNIT: MultipleOf = MultipleOf::new(256);

/// A block of a [`StreamArena`](super::StreamArena). Only [`Stream::free`] frees it, since nothing
/// else knows when its last use ends.
#[derive(Debug)]
#[must_use = "the block stays allocated until it is freed"]
pub struct StreamBlock {
    location: Location,
    size: usize,
    extent: ExtentId,
    arena: u64,
}

impl StreamBlock {
    /// Where the block starts.
    pub fn address(&self) -> usize {
        self.location.region + self.location.offset
    }

    /// The size that was asked for.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The block's region, and its offset there. Where regions merge, it may be an earlier region
    /// than the one that the block starts in.
    pub fn locate(&self) -> Location {
        self.location
    }
}

/// A queue of work that a device runs in order, from [`StreamArena::stream`](super::StreamArena::stream).
/// It keeps its arena alive. Dropping it does not wait.
pub struct Stream<S: Source = Mapped> {
    pub(super) arena: Arc<Inner<S>>,
    pub(super) id: StreamId,
}

impl<S: Source> Stream<S> {
    /// A block for work that is queued on this stream from now on. Earlier work of the stream may
    /// still be using it, so the host and other streams must first wait for this one.
    ///
    /// If no free memory fits, it asks the streams how far they are, then grows, and then waits.
    #[inline]
    pub fn alloc(&self, size: usize, align: usize) -> Result<StreamBlock, AllocError> {
        let checked = checked_source::Request::new(&BLOCK_UNIT, size, align, Purpose::Unzeroed);
        let outcome = checked.and_then(|checked| {
            let request = Request { stream: self.id, size: checked.size, align };
            self.take(size, |state| state.extents.allocate(request))
                .map_or_else(|| self.alloc_slowly(size, request), Ok)
        });
        outcome.map_err(|cause| self.arena.report(size, align, cause))
    }

    /// Frees a block whose last use has ended when this stream reaches `point`. If other streams
    /// use it too, this one must have been made to wait for them by then.
    ///
    /// # Errors
    /// If the block is from another arena. It then stays allocated there.
    #[inline]
    pub fn free(&self, block: StreamBlock, point: u64) -> Result<(), Misuse> {
        if block.arena != self.arena.id {
            return Err(Misuse::Foreign(block.address()));
        }
        let mut state = self.arena.state.lock();
        state.in_use -= state.extents.table[block.extent].size;
        state.extents.free(block.extent, Fence { stream: self.id, point });
        Ok(())
    }

    /// Makes a block of the extent that `find` returns under the lock.
    #[inline(always)]
    fn take(
        &self,
        size: usize,
        find: impl FnOnce(&mut State) -> Option<ExtentId>,
    ) -> Option<StreamBlock> {
        let state = &mut *self.arena.state.lock();
        let extent = find(state)?;
        let cut = &state.extents.table[extent];
        state.allocations += 1;
        state.in_use += cut.size;
        state.peaks.note_block(cut.size, state.in_use);
        Some(StreamBlock {
            location: state.locate(cut.address),
            size,
            extent,
            arena: self.arena.id,
        })
    }

    fn take_run(&self, size: usize, request: Request) -> Option<StreamBlock> {
        self.take(size, |state| state.extents.allocate_run(request))
    }

    #[cold]
    fn alloc_slowly(&self, size: usize, request: Request) -> Result<StreamBlock, Cause> {
        let arena = &*self.arena;
        if request.size > arena.bfc.inner.source.ceiling() {
            return Err(Cause::TooLarge);
        }
        arena.poll_for(self.id);
        let block = self
            .take(size, |State { extents, .. }| {
                extents.allocate(request).or_else(|| extents.allocate_run(request))
            })
            .or_else(|| self.grow(size, request, false).ok())
            .or_else(|| self.wait_for_run(size, request));
        if let Some(block) = block {
            return Ok(block);
        }
        // No free memory fits, but regions that become idle can be traded for one that does.
        arena.synchronize();
        // The hooks of the `Bfc` may have freed blocks of ours, even if it fails.
        self.grow(size, request, true).or_else(|cause| {
            self.take_run(size, request).or_else(|| self.wait_for_run(size, request)).ok_or(cause)
        })
    }

    /// Serves a request from new memory.
    fn grow(
        &self,
        size: usize,
        request: Request,
        is_last_resort: bool,
    ) -> Result<StreamBlock, Cause> {
        let arena = &*self.arena;
        let _turn = arena.growth_turn.lock();
        arena.borrow_free();
        loop {
            if let Some(block) = self.take_run(size, request) {
                return Ok(block);
            }
            arena.state.lock().extents.reserve().ok_or(Cause::Metadata)?;
            if is_last_resort {
                arena.return_idle();
            }
            arena.borrow(request, is_last_resort)?;
        }
    }

    /// Serves a request from memory that other streams still use, if there is enough in one piece.
    fn wait_for_run(&self, size: usize, request: Request) -> Option<StreamBlock> {
        let mut stuck = Vec::new();
        loop {
            let mut state = self.arena.state.lock();
            let Some(claim) = state.extents.claim_soonest(request, &stuck) else {
                drop(state);
                // Another thread's poll may have made the memory idle.
                return self.take_run(size, request);
            };
            let fences: Vec<_> = state.extents.fences_of(claim).collect();
            drop(state);
            stuck.extend(self.arena.wait_for(&fences));
            if let Some(block) = self.take(size, |state| state.extents.finish(claim)) {
                return Some(block);
            }
        }
    }
}

impl<S: Source> Drop for Stream<S> {
    fn drop(&mut self) {
        self.arena.state.lock().extents.progress.close(self.id);
        self.arena.poll();
    }
}

impl<S: Source> fmt::Debug for Stream<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("arena", self.arena.bfc.name())
            .field("slot", &self.id.slot())
            .finish()
    }
}
