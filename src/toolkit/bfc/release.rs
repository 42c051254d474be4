//! Giving pages and regions back. Each step takes a range out of the bins, drops the lock for the
//! system call, and returns; so requests go on meanwhile, and none is handed memory in mid-release.

use core::time::Duration;

use super::state::State;
use super::{Bfc, Inner};
use crate::sys::biased::Guard;
use crate::sys::{self, HUGE_PAGE};
use crate::toolkit::arenas;
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::Source;

/// The most that one system call releases. It bounds how long a stalled request waits.
const STEP: usize = 8 << 20;
/// How long a step gives way to stalled requests. They need microseconds, once they run.
const STALL_TIMEOUT: Duration = Duration::from_millis(100);

impl<S: Source, R: Rounder> Bfc<S, R> {
    /// Releases the pages of about `goal` free bytes, coldest first, and returns how many it did.
    /// The arena keeps their addresses.
    pub fn release_pages(&self, goal: usize) -> usize {
        self.inner.release_pages(goal)
    }

    /// Gives regions without a live block back to the source, and returns their size. A fixed
    /// arena keeps its region.
    pub fn release_regions(&self) -> usize {
        self.inner.release_regions(&mut self.inner.state.lock(), usize::MAX).size
    }

    /// Takes back what its inner arenas do not use, and releases empty regions and all other free
    /// pages. Returns by how much that lowered [`Stats::resident`](crate::Stats::resident).
    pub fn trim(&self) -> usize {
        arenas::recall(&*self.inner);
        let regions = self.inner.release_regions(&mut self.inner.state.lock(), usize::MAX);
        regions.resident + self.release_pages(usize::MAX)
    }
}

/// The regions that have gone back to the source.
#[derive(Default)]
pub(super) struct Released {
    pub size: usize,
    pub resident: usize,
}

impl<S: Source> Inner<S> {
    pub(super) fn release_pages(&self, goal: usize) -> usize {
        if !self.source.can.discards {
            return 0;
        }
        let page = self.source.page;
        let state = &mut self.state.lock();
        // Other threads may free as fast as this one releases.
        let goal = goal.min(state.chunks.retained());
        let mut released = 0;
        while released < goal {
            let deadline = sys::now() + STALL_TIMEOUT;
            while state.in_flight.stalled > 0 && self.sleep(state, deadline) {}
            // A fault in a huge page makes its fresh neighbours resident too.
            let (step, stride) = (STEP.min(goal - released), HUGE_PAGE.max(page));
            let Some(held) = state.chunks.hold_coldest(step, page, stride) else { break };
            let range = state.chunks.table[held].range();
            state.in_flight.discarding.enter();
            // SAFETY: the range is free, and while it is held it is neither handed out nor unmapped.
            let gone = Guard::unlocked(state, || unsafe { self.source.discard(range.clone()) });
            state.in_flight.discarding.leave();
            let fresh = state.chunks.put_back(held, gone, page).1;
            released += fresh;
            state.note_retained();
            state.settle_charge();
            self.wake_sleepers(state);
        }
        released
    }

    /// Releases empty regions, until `goal` resident bytes have gone.
    pub(super) fn release_regions(&self, state: &mut Guard<'_, State>, goal: usize) -> Released {
        self.release_regions_while(state, |_, released| released.resident < goal)
    }

    /// Releases empty regions, until the rest is within the limit.
    pub(super) fn release_excess(&self) {
        let is_over =
            |state: &State, _: &Released| self.source.exceeds_limit(state.chunks.capacity);
        self.release_regions_while(&mut self.state.lock(), is_over);
    }

    fn release_regions_while(
        &self,
        state: &mut Guard<'_, State>,
        wants_more: impl Fn(&State, &Released) -> bool,
    ) -> Released {
        let mut released = Released::default();
        // Other threads may add regions as fast as this one releases them.
        for _ in 0..if self.fixed.is_some() { 0 } else { state.regions.len() } {
            let before = state.resident();
            let region = wants_more(state, &released).then(|| state.remove_empty_region());
            let Some(region) = region.flatten() else { break };
            released.size += region.size;
            released.resident += before - state.resident();
            // SAFETY: the region has no live block, and the arena has forgotten it.
            self.transit(state, region.size, || unsafe { self.source.release(region) });
            state.settle_charge();
        }
        released
    }
}
