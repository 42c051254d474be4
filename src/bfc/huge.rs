//! When an arena asks for huge pages: while it is large and growing.
//!
//! A small arena would waste most of one. In a sparse arena the kernel would fill the holes that
//! releases have made. Advice goes to whole extents, so it never adds a mapping.

use core::ops::Range;

use super::Bfc;
use super::state::State;
use crate::rounder::Rounder;
use crate::source::Source;
use crate::sys::biased::Guard;
use crate::sys::{self, HUGE_PAGE};

/// Below this, a heap can be just one barely used slab for each size class. So the kernel is asked
/// how much of it has been written, once per step of growth.
const SURELY_DENSE: usize = 8 << 20;
const STEP: usize = 512 << 10;
const ENOUGH_WRITTEN: usize = HUGE_PAGE - STEP;

/// Follows the resident size, and says when the advice changes.
pub(super) struct Density {
    pub huge: bool,
    /// Without huge pages, the size that brings them. With them, the highest size since.
    mark: usize,
    /// The bytes discarded inside live blocks since the arena last grew.
    hollow: usize,
}

impl Default for Density {
    fn default() -> Self {
        Self { huge: false, mark: HUGE_PAGE, hollow: 0 }
    }
}

impl Density {
    #[inline]
    pub(super) fn grew_to(&mut self, resident: usize) -> bool {
        if resident <= self.mark {
            return false;
        }
        (self.mark, self.hollow) = (resident, 0);
        !core::mem::replace(&mut self.huge, true)
    }

    pub(super) fn shrank_to(&mut self, resident: usize) -> bool {
        if self.huge && resident.saturating_sub(self.hollow) > self.mark - self.mark / 4 {
            return false;
        }
        let regrown = resident + HUGE_PAGE.max(resident / 8);
        self.mark = if self.huge { regrown } else { regrown.min(self.mark) };
        core::mem::replace(&mut self.huge, false)
    }
}

impl<S: Source, R: Rounder> Bfc<S, R> {
    /// Call after handing out fresh memory, and before its owner can touch it.
    #[inline(never)]
    pub(super) fn note_growth(&self, mut state: Guard<'_, State>) {
        let resident = state.resident();
        let Density { huge, mark, .. } = state.density;
        // One large block needs no evidence.
        let needs_evidence = (mark + 1..SURELY_DENSE.min(mark + 2 * STEP)).contains(&resident);
        if !huge && needs_evidence && self.supplier.can.huge_page_advice && !is_written(&state) {
            state.density.mark = resident + STEP;
        } else if state.density.grew_to(resident) {
            self.advise_all(&mut state);
        }
    }

    /// Call after releasing pages inside a live block.
    pub(super) fn note_hollowing(&self, bytes: usize) {
        let state = &mut self.state.lock();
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
        while self.supplier.can.huge_page_advice && given != Some(state.density.huge) {
            let huge = *given.insert(state.density.huge);
            self.transit(state, in_transit, || self.supplier.advise_huge(range.clone(), huge));
        }
    }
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
