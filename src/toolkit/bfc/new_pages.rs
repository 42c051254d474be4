//! Handing out memory that has no pages yet. The limits are charged for it, and it may get huge pages.

use core::ops::Range;

use super::Inner;
use super::state::State;
use crate::sys::HUGE_PAGE;
use crate::sys::biased::Guard;
use crate::toolkit::checked_source::Purpose;
use crate::toolkit::chunks::ChunkId;
use crate::toolkit::error::Cause;
use crate::toolkit::huge_pages;
use crate::toolkit::source::Source;

impl<S: Source> Inner<S> {
    /// Makes a chunk that has just been cut a block, or frees it if the limits refuse its new pages.
    /// The arguments fit in registers, so the fast path stores nothing for the sake of this call.
    #[inline(never)]
    pub(super) fn admit(
        &self,
        mut state: Guard<'_, State>,
        (id, purpose): (ChunkId, Purpose),
        requested: usize,
        fresh: Range<usize>,
    ) -> Result<(), Cause> {
        if let Err(cause) = state.cover(0) {
            self.refuse(&mut state, id, fresh);
            return Err(cause);
        }
        let size = state.chunks.table[id].size;
        state.register(id, requested, size);
        self.advise(state, id, fresh, purpose);
        Ok(())
    }

    /// Frees a chunk so that its new pages are fresh again. `longest` is the longest run of them.
    #[cold]
    fn refuse(&self, state: &mut Guard<'_, State>, id: ChunkId, longest: Range<usize>) {
        let (mut fresh, uncharged) = (longest, state.held() - state.charge.bytes());
        let (chunk, page) = (state.chunks.table[id], self.source.page);
        let pages = chunk.address.next_multiple_of(page)..chunk.end() / page * page;
        // Cutting has forgotten where the other runs were, so all of the chunk is made fresh.
        if fresh.len() < uncharged && fresh.len() < pages.len() {
            state.in_flight.refused += uncharged;
            // SAFETY: the pages are inside the chunk, which nobody has been given.
            if self.transit(state, 0, || unsafe { self.source.discard(pages.clone()) }) {
                fresh = pages;
            }
            state.in_flight.refused = state.in_flight.refused.saturating_sub(uncharged);
        }
        state.chunks.free(id);
        state.mark_fresh(fresh);
        state.settle_charge();
    }

    /// Call after handing out `fresh` in the chunk `id`, and before its owner can touch it.
    pub(super) fn advise(
        &self,
        state: Guard<'_, State>,
        id: ChunkId,
        fresh: Range<usize>,
        purpose: Purpose,
    ) {
        if fresh.is_empty() {
            return;
        }
        // There may be thousands of small arenas, so none gets a huge page that it has not asked for.
        let is_small = state.resident() < HUGE_PAGE;
        let empty =
            fresh.start..if is_small { fresh.end } else { state.chunks.fresh_end(id, fresh.end) };
        drop(state);
        if let Some(usage) = self.source.huge_page_usage(purpose) {
            self.source.advise_huge(huge_pages::grant(fresh, empty, usage), true);
        }
    }
}
