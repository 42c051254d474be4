//! An arena's side of [`huge_pages`]: it starts on small pages, and asks as it hands out new ones.

use core::ops::Range;

use super::Bfc;
use super::state::State;
use crate::sys::biased::Guard;
use crate::toolkit::huge_pages::{self, Usage};
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::Source;

impl<S: Source, R: Rounder> Bfc<S, R> {
    /// Call after handing out `fresh` in the block at `address`, and before its owner can touch it.
    #[inline(never)]
    pub(super) fn note_growth(&self, state: Guard<'_, State>, address: usize, fresh: Range<usize>) {
        if fresh.is_empty() || !self.supplier.can.huge_page_advice {
            return;
        }
        let Ok(id) = state.block(address) else { return };
        let empty = fresh.start..state.chunks.fresh_end(id, fresh.end);
        drop(state);
        self.supplier.advise_huge(huge_pages::grant(fresh, empty, Usage::Unzeroed), true);
    }
}
