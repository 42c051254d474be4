//! What a request does when no chunk fits: grow, make room under the limit, wait, and then fail.

use core::time::Duration;

use super::Bfc;
use super::state::State;
use crate::sys::biased::Guard;
use crate::sys::{self, HUGE_PAGE};
use crate::toolkit::error::Cause;
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::{Refusal, Source};
use crate::toolkit::supplier::{Acquired, Allocation};

/// An arena doubles, by no more than this at a time.
const LARGEST_STEP: usize = 64 << 20;
/// Where regions do not merge, each strands a tail. So a large arena takes fewer and larger ones:
/// up to this share of what it has,
const SEPARATE_STEP_SHARE: usize = 8;
/// and up to this size.
const LARGEST_SEPARATE_STEP: usize = 1 << 30;
/// How long a request waits for another thread's region before it gets one of its own.
const COURTESY: Duration = Duration::from_millis(250);
/// How long it waits for other threads' errands before it fails. Only a deadlock takes this long.
const PATIENCE: Duration = Duration::from_secs(10);

const NO_ADDRESSES: Refusal = Refusal::new("there are not that many addresses");

/// A way to grow.
#[derive(Clone, Copy)]
struct Site {
    /// Where the region goes, or `None` to let the source choose.
    address: Option<usize>,
    least: usize,
    most: usize,
    align: usize,
}

impl<S: Source, R: Rounder> Bfc<S, R> {
    /// Tries everything, and then sleeps and tries again until `retry` has passed.
    #[cold]
    pub(super) fn take_slowly(
        &self,
        requested: usize,
        size: usize,
        align: usize,
        retry: Duration,
    ) -> Result<Allocation, Cause> {
        if size > self.supplier.ceiling() {
            return Err(Cause::TooLarge);
        }
        let began = sys::now();
        let mut guard = self.state.lock();
        let mut failure = None;
        loop {
            if let Some(grant) = guard.take(requested, size, align) {
                self.note_growth(guard, grant.address, grant.fresh.clone());
                return Ok(grant);
            }
            let state = &mut guard;
            // Growing drops the lock, so its failure counts only after another look at the chunks.
            let Some(cause) = failure.take() else {
                if !(state.errands.mapping.others() && self.sleep(state, began + COURTESY)) {
                    failure = self.grow(state, size, align).err();
                }
                continue;
            };
            let helped = self.await_errands(state, began + PATIENCE);
            if !helped && !self.sleep(state, began.saturating_add(retry)) {
                return Err(cause);
            }
        }
    }

    fn await_errands(&self, state: &mut Guard<'_, State>, deadline: Duration) -> bool {
        if !state.errands.mapping.others() && !state.errands.discarding.others() {
            return false;
        }
        state.errands.stalled += 1;
        let slept = self.sleep(state, deadline);
        state.errands.stalled -= 1;
        if state.errands.stalled == 0 && slept {
            self.wake_sleepers(state);
        }
        slept
    }

    /// Adds a region that lets the block fit.
    fn grow(&self, state: &mut Guard<'_, State>, size: usize, align: usize) -> Result<(), Cause> {
        state.chunks.reserve().ok_or(Cause::Metadata)?;
        let mut outcome = self.try_sites(state, size, align);
        // Empty regions are no use to this block, and hold room under the limit or in the source.
        while outcome.is_err() && self.unmap_empty_regions(state) > 0 {
            outcome = self.try_sites(state, size, align);
        }
        match outcome {
            Err(Cause::Limit) if self.supplier.limit.is_none() => Err(Cause::Refused(NO_ADDRESSES)),
            Err(Cause::Limit) if align > 1 && size <= state.chunks.largest_free() => {
                Err(Cause::Alignment)
            }
            Err(Cause::Limit) if size <= self.supplier.ceiling() - state.chunks.used => {
                Err(Cause::Fragmented)
            }
            outcome => outcome,
        }
    }

    fn try_sites(
        &self,
        state: &mut Guard<'_, State>,
        size: usize,
        align: usize,
    ) -> Result<(), Cause> {
        let adjoining = self.adjoining_site(state, size, align);
        let stretch_ends = match adjoining.map(|site| self.map(state, site)) {
            Some(Ok(_)) => return Ok(()),
            Some(Err(cause)) => cause != Cause::Limit,
            None => false,
        };
        let address =
            self.map(state, Site { address: None, least: size, most: usize::MAX, align })?;
        if stretch_ends {
            state.home = Some(address);
        }
        Ok(())
    }

    /// The lowest gap where a region, with the free chunks beside it, has room for the block.
    fn adjoining_site(&self, state: &State, size: usize, align: usize) -> Option<Site> {
        let home = state.home?;
        let sites = state.chunks.openings().filter_map(|opening| {
            // A gap that reaches below home is ours only from there.
            let at_home = opening.gap.start < home && opening.gap.contains(&home);
            let (start, free) =
                if at_home { (home, 0) } else { (opening.gap.start, opening.free_below) };
            if start == 0 && home != 0 {
                return None;
            }
            let block = (start - free).checked_next_multiple_of(align)?;
            let needed = block.checked_add(size)?.checked_sub(start)?;
            let most = opening.gap.end.checked_sub(start).filter(|&most| most > 0)?;
            let site = Site { address: Some(start), least: needed.min(most), most, align: 1 };
            (needed <= most + opening.free_above).then_some(site)
        });
        let usable = sites.filter(|site| site.least <= self.room(state));
        usable.min_by_key(|site| (site.address < Some(home), site.address))
    }

    /// Adds a region of `least` bytes or more at `top`, if a gap starts there.
    pub(super) fn extend(&self, state: &mut Guard<'_, State>, top: usize, least: usize) -> bool {
        let gap = state.chunks.openings().find(|opening| opening.gap.start == top);
        let most = gap.map_or(0, |opening| opening.gap.len());
        self.map(state, Site { address: Some(top), least, most, align: 1 }).is_ok()
    }

    fn room(&self, state: &State) -> usize {
        self.supplier.ceiling().saturating_sub(state.chunks.capacity + state.errands.in_transit)
    }

    /// Adds a region at `site`, and returns its address.
    fn map(&self, state: &mut Guard<'_, State>, site: Site) -> Result<usize, Cause> {
        let most = site.most.min(self.room(state));
        // While another region is in transit, a gap in the table may not be one in the source.
        let can_place = self.contiguous && !state.errands.mapping.any();
        let placeable = |at: usize| can_place && at.is_multiple_of(self.supplier.page);
        if self.fixed || !(1..=most).contains(&site.least) || !site.address.is_none_or(placeable) {
            return Err(Cause::Limit);
        }
        let wanted = self.tidy(site.least.max(self.step(state)), HUGE_PAGE).min(most);
        let size = self.without_tail(site, wanted);
        let region = self.transit(state, size, || self.back_off(site, size));
        let region = region.map_err(Cause::Refused)?;
        self.adopt(state, region).map(|()| region.address)
    }

    fn step(&self, state: &State) -> usize {
        let held = state.chunks.capacity;
        let share = if self.supplier.can.merges { 0 } else { held / SEPARATE_STEP_SHARE };
        held.clamp(1, LARGEST_STEP).max(share.min(LARGEST_SEPARATE_STEP))
    }

    /// At most `size`. A region that will not merge is cut to a whole number of blocks like the one
    /// at hand, since more of them are the likeliest requests to follow.
    fn without_tail(&self, site: Site, size: usize) -> usize {
        if self.supplier.can.merges {
            return size;
        }
        let stride = site.least.checked_next_multiple_of(site.align).unwrap_or(usize::MAX);
        let tail = (size - site.least) % stride;
        self.tidy(size - tail, 1).min(size)
    }

    fn tidy(&self, size: usize, unit: usize) -> usize {
        size.checked_next_multiple_of(unit.max(self.supplier.page)).unwrap_or(size)
    }

    /// Asks for `size`, and after each refusal for half as much, down to what the block needs.
    fn back_off(&self, site: Site, mut size: usize) -> Result<Acquired, Refusal> {
        let least = self.tidy(site.least, 1).min(size);
        loop {
            let outcome = match site.address {
                // SAFETY: `map` checked the plan and the alignment. The range is in a gap, which
                // stays one: no other thread places a region while this one is in transit.
                Some(address) => unsafe { self.supplier.acquire_at(address, size) },
                None => self.supplier.acquire(size, site.align),
            };
            if outcome.is_ok() || size == least {
                return outcome;
            }
            let half = if size > HUGE_PAGE { self.tidy(size / 2, 1).min(size - 1) } else { 0 };
            size = self.without_tail(site, half.max(least));
        }
    }

    /// Runs `errand` outside the lock, with `bytes` counted towards the limit.
    pub(super) fn transit<T>(
        &self,
        state: &mut Guard<'_, State>,
        bytes: usize,
        errand: impl FnOnce() -> T,
    ) -> T {
        state.errands.mapping.enter();
        state.errands.in_transit += bytes;
        let outcome = Guard::unlocked(state, errand);
        state.errands.in_transit -= bytes;
        state.errands.mapping.leave();
        self.wake_sleepers(state);
        outcome
    }

    /// Makes a new region free memory, or else gives it back.
    pub(super) fn adopt(
        &self,
        state: &mut Guard<'_, State>,
        region: Acquired,
    ) -> Result<(), Cause> {
        // The advice comes first, while no other thread can touch the region.
        if self.supplier.can.huge_page_advice {
            self.transit(state, region.size, || self.supplier.advise_huge(region.range(), false));
        }
        let can = self.supplier.can;
        state.add(region, can.merges, can.zeroed || can.discards).inspect_err(|_| {
            // SAFETY: the region is new, and no block has been cut from it.
            self.transit(state, region.size, || unsafe { self.supplier.release(region) });
        })
    }
}
