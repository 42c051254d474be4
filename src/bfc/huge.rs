//! When an arena asks for huge pages: while it is large, growing and written.
//!
//! A small arena would waste most of one. In a sparse arena the kernel would fill the holes that
//! releases have made. Advice goes to whole extents, so only [`Trials`] add mappings, at most three.

use core::ops::Range;

use super::Bfc;
use super::state::State;
use super::trial::Trials;
use crate::rounder::Rounder;
use crate::source::Source;
use crate::sys::biased::Guard;
use crate::sys::{self, HUGE_PAGE};

/// Below this, a heap can be just one barely used slab for each size class. So the kernel is asked
/// how much of it has been written, once per step of growth.
const SURELY_DENSE: usize = 8 << 20;
const STEP: usize = 512 << 10;
const ENOUGH_WRITTEN: usize = 768 << 10;

/// Follows the resident size, and says when the advice changes.
pub(super) struct Density {
    huge: bool,
    /// Without huge pages, the size that brings them. With them, the highest size since.
    mark: usize,
    /// The bytes discarded inside live blocks since the arena last grew.
    hollow: usize,
    trials: Trials,
}

impl Default for Density {
    fn default() -> Self {
        Self { huge: false, mark: HUGE_PAGE - STEP, hollow: 0, trials: Trials::default() }
    }
}

impl Density {
    /// Where the arena wants no huge pages.
    fn small_pages(&self) -> [Range<usize>; 2] {
        if self.huge { self.trials.small_pages() } else { [0..0, 0..usize::MAX] }
    }

    /// Follows the release of `bytes` in `range`. The kernel fills no huge page that went whole.
    pub(super) fn forget_whole_pages(&mut self, range: Range<usize>, bytes: usize) {
        self.trials.note_release(&range);
        if self.huge {
            self.mark = self.mark.saturating_sub(whole_huge_pages(&range).min(bytes));
        }
    }

    pub(super) fn shrank_to(&mut self, resident: usize) -> bool {
        let dense = SURELY_DENSE.max(self.mark - self.mark / 4);
        if self.huge && resident.saturating_sub(self.hollow) > dense {
            return false;
        }
        let regrown = resident + HUGE_PAGE.max(resident / 8);
        self.mark = if self.huge { regrown } else { regrown.min(self.mark) };
        core::mem::replace(&mut self.huge, false)
    }
}

impl<S: Source, R: Rounder> Bfc<S, R> {
    /// Call after handing out `fresh` in a block of `size`, and before its owner can touch it.
    #[inline(never)]
    pub(super) fn note_growth(
        &self,
        mut state: Guard<'_, State>,
        fresh: Range<usize>,
        size: usize,
    ) {
        if fresh.is_empty() || !self.supplier.can.huge_page_advice {
            return;
        }
        let (resident, before) = (state.resident(), state.density.small_pages());
        let Density { huge, mark, .. } = state.density;
        // One large block needs no evidence.
        let needs_evidence = (mark + 1..SURELY_DENSE.min(mark + 2 * STEP)).contains(&resident);
        if !huge && needs_evidence && !is_written(&state) {
            state.density.mark = resident + STEP;
        } else if resident > mark {
            (state.density.huge, state.density.mark, state.density.hollow) = (true, resident, 0);
        }
        if huge {
            state.density.trials.note_growth(fresh, size, resident);
        }
        if state.density.small_pages() != before {
            self.advise_all(&mut state);
        }
    }

    /// Call after releasing pages inside a live block.
    pub(super) fn note_hollowing(&self, range: Range<usize>) {
        let (state, bytes) = (&mut self.state.lock(), range.len() - whole_huge_pages(&range));
        state.density.hollow = state.density.hollow.saturating_add(bytes);
        self.note_shrinking(state, bytes);
    }

    #[cold]
    pub(super) fn advise_all(&self, state: &mut Guard<'_, State>) {
        let mut from = 0;
        while let Some(extent) = extent_from(state, from) {
            from = extent.end;
            self.advise(state, extent, 0);
        }
    }

    /// Gives the current advice for `range`, and again if it changed in the meantime. `in_transit`
    /// of its bytes are not in the arena yet.
    pub(super) fn advise(
        &self,
        state: &mut Guard<'_, State>,
        range: Range<usize>,
        in_transit: usize,
    ) {
        let mut given = None;
        while self.supplier.can.huge_page_advice && given != Some(state.density.small_pages()) {
            let [low, high] = given.insert(state.density.small_pages());
            let borders = [0, low.start, low.end, high.start, high.end];
            let borders = borders.map(|border| border.clamp(range.start, range.end));
            // Huge and small pages take turns.
            let parts = (0..4).map(|at| (borders[at]..borders[at + 1], at % 2 == 0));
            let parts = parts.filter(|(part, _)| !part.is_empty());
            let advise = |(part, huge)| self.supplier.advise_huge(part, huge);
            self.transit(state, in_transit, || parts.for_each(advise));
        }
    }
}

fn whole_huge_pages(range: &Range<usize>) -> usize {
    (range.end / HUGE_PAGE).saturating_sub(range.start.div_ceil(HUGE_PAGE)) * HUGE_PAGE
}

fn is_written(state: &State) -> bool {
    let first = extent_from(state, 0).unwrap_or_default();
    sys::resident_bytes(first.start..first.end.min(first.start.saturating_add(SURELY_DENSE)))
        >= ENOUGH_WRITTEN
}

/// The first run of touching regions at or above `from`.
fn extent_from(state: &State, from: usize) -> Option<Range<usize>> {
    let mut regions = state.regions.iter().skip(state.regions_below(from));
    let mut extent = regions.next()?.range();
    while let Some(next) = regions.next().filter(|next| next.address == extent.end) {
        extent.end = next.end();
    }
    Some(extent)
}
