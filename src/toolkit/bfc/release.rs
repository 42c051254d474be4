//! Giving pages and regions back. Each step takes a range out of the bins, drops the lock for the
//! system call, and returns; so requests go on meanwhile, and none is handed memory in mid-release.

use core::time::Duration;

use super::Bfc;
use super::state::State;
use crate::sys::biased::Guard;
use crate::sys::{self, HUGE_PAGE};
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::Source;

/// The most that one system call releases. It bounds how long a stalled request waits.
const STEP: usize = 8 << 20;
/// How long a step gives way to stalled requests. They need microseconds, once they run.
const COURTESY: Duration = Duration::from_millis(100);

impl<S: Source, R: Rounder> Bfc<S, R> {
    /// Releases the pages of about `goal` free bytes, coldest first, and returns how many it did.
    /// The arena keeps their addresses.
    pub fn release_pages(&self, goal: usize) -> usize {
        if !self.supplier.can.discards {
            return 0;
        }
        let page = self.supplier.page;
        let state = &mut self.state.lock();
        // Other threads may free as fast as this one releases.
        let goal = goal.min(state.chunks.retained());
        let mut released = 0;
        while released < goal {
            let deadline = sys::now() + COURTESY;
            while state.errands.stalled > 0 && self.sleep(state, deadline) {}
            // A fault in a huge page makes its fresh neighbours resident too.
            let (step, stride) = (STEP.min(goal - released), HUGE_PAGE.max(page));
            let Some(held) = state.chunks.hold_coldest(step, page, stride) else { break };
            let range = state.chunks.table[held].range();
            state.errands.discarding.enter();
            // SAFETY: the range is free, and while it is held it is neither handed out nor unmapped.
            let gone = Guard::unlocked(state, || unsafe { self.supplier.discard(range.clone()) });
            state.errands.discarding.leave();
            let fresh = state.chunks.put_back(held, gone);
            released += fresh;
            state.note_retained();
            self.wake_sleepers(state);
        }
        released
    }

    /// Gives regions without a live block back to the source, and returns their size. A fixed
    /// arena keeps its region.
    pub fn release_regions(&self) -> usize {
        self.unmap_empty_regions(&mut self.state.lock())
    }

    /// Releases empty regions and all other free pages. Returns by how much that lowered
    /// [`Stats::resident`](crate::Stats::resident).
    pub fn trim(&self) -> usize {
        let (_, resident) = self.unmap_counting(&mut self.state.lock());
        resident + self.release_pages(usize::MAX)
    }

    pub(super) fn unmap_empty_regions(&self, state: &mut Guard<'_, State>) -> usize {
        self.unmap_counting(state).0
    }

    /// Returns the size of the regions, and how much of that was resident.
    fn unmap_counting(&self, state: &mut Guard<'_, State>) -> (usize, usize) {
        let (mut size, mut resident) = (0, 0);
        for _ in 0..if self.fixed { 0 } else { state.regions.len() } {
            let before = state.resident();
            let Some(region) = state.remove_empty_region() else { break };
            size += region.size;
            resident += before - state.resident();
            // SAFETY: the region has no live block, and the arena has forgotten it.
            self.transit(state, region.size, || unsafe { self.supplier.release(region) });
        }
        (size, resident)
    }
}
