//! An arena whose regions are blocks of an outer one. They grow and shrink in place.

use super::Inner;
use super::state::State;
use crate::sys::biased::Guard;
use crate::toolkit::arenas::Member;
use crate::toolkit::checked_source::Region;
use crate::toolkit::source::Source;

/// An inner arena starts with this much, and grows by multiples of it.
pub(super) const INNER_UNIT: usize = 16 << 10;

impl<S: Source> Inner<S> {
    /// Adds at least `least` bytes to the region that ends at `top`, if the outer arena has them.
    pub(super) fn grow_region(
        &self,
        state: &mut Guard<'_, State>,
        top: usize,
        least: usize,
    ) -> bool {
        let region = state.region_of(top - 1).filter(|region| region.end() == top);
        let (Some(outer), Some(region)) = (self.source.outer(), region) else { return false };
        if least > self.room(state) || state.in_flight.resizing.is_some() {
            return false;
        }
        let wanted = self.next_size(state, least).min(self.room(state));
        let resize = |more: &usize| {
            // SAFETY: the region is a block of the outer arena, and `resizing` keeps it ours.
            unsafe { outer.resize_in_place(region.address, region.size + more) == Ok(true) }
        };
        state.in_flight.resizing = Some(region.address);
        // Where a region elsewhere would not fit under the limit, it is worth disturbing the siblings.
        let is_only_way = region.size + least > self.room(state);
        let more = self.transit(state, wanted, || {
            let with_siblings_room =
                || Some(least).filter(|it| is_only_way && outer.recall() > 0 && resize(it));
            [wanted, least].into_iter().find(resize).or_else(with_siblings_room)
        });
        state.in_flight.resizing = None;
        more.and_then(|more| state.lengthen(region, more)).is_some()
    }

    /// Lets a block fit at the end of the latest region.
    pub(super) fn grow_home(
        &self,
        state: &mut Guard<'_, State>,
        size: usize,
        align: usize,
    ) -> bool {
        let home = state.home.and_then(|home| state.region_of(home)).map(|region| region.end());
        let opening = state.chunks.openings().find(|opening| Some(opening.gap.start) == home);
        let growth = opening.and_then(|opening| {
            let top = opening.gap.start;
            let block = (top - opening.free_below).checked_next_multiple_of(align)?;
            Some((top, block.checked_add(size)?.checked_sub(top)?))
        });
        growth.is_some_and(|(top, least)| self.grow_region(state, top, least))
    }

    /// As [`Member::return_unused`]: empty regions, and the free ends of the others.
    ///
    /// # Safety
    /// The regions are blocks of `outer`.
    pub(super) unsafe fn return_to(&self, outer: &dyn Member) -> usize {
        let (state, mut returned) = (&mut self.state.lock(), 0);
        for _ in 0..if self.fixed.is_some() { 0 } else { state.regions.len() } {
            if state.in_flight.resizing.is_some() {
                // The region that is growing is needed, but empty ones can still go.
                let Some(Region { address, size, .. }) = state.remove_empty_region() else { break };
                // SAFETY: the region has no live block, and this arena has forgotten it.
                self.transit(state, size, || unsafe { outer.truncate(address, 0) });
                returned += size;
                continue;
            }
            let Some((region, kept)) = state.remove_free_end() else { break };
            state.in_flight.resizing = Some(region.address).filter(|_| kept > 0);
            // SAFETY: no live block lies past `kept`, and this arena has forgotten those bytes.
            let truncate = || unsafe { outer.truncate(region.address, kept) };
            self.transit(state, region.size - kept, truncate);
            if kept > 0 {
                state.in_flight.resizing = None;
            }
            returned += region.size - kept;
        }
        returned
    }
}
