//! What a request does when no chunk fits: grow, make room under the limit, wait, and then fail.
//!
//! Side branches are not inlined, to keep their frames off the deepest stack of an allocation.

use core::time::Duration;

use super::Inner;
use super::nested::INNER_UNIT;
use super::state::State;
use crate::sys::biased::Guard;
use crate::sys::{self, HUGE_PAGE};
use crate::toolkit::checked_source::{Allocation, Need, Region, Request};
use crate::toolkit::error::Cause;
use crate::toolkit::source::Source;

/// An arena doubles, by no more than this at a time.
const LARGEST_STEP: usize = 64 << 20;
/// Where regions do not merge, each strands a tail. So a large arena takes fewer and larger ones:
/// up to this share of what it has,
const SEPARATE_STEP_SHARE: usize = 8;
/// and up to this size.
const LARGEST_SEPARATE_STEP: usize = 1 << 30;
/// How long a request waits for another thread's region before it gets one of its own.
const MAPPING_TIMEOUT: Duration = Duration::from_millis(250);
/// How long it waits for the operations in flight before it fails. Only a deadlock takes this long.
const IN_FLIGHT_TIMEOUT: Duration = Duration::from_secs(10);

/// A way to grow.
#[derive(Clone, Copy)]
struct Site {
    /// Where the region goes, or `None` to let the source choose.
    address: Option<usize>,
    least: usize,
    most: usize,
    align: usize,
}

impl<S: Source> Inner<S> {
    /// Tries everything, and then sleeps and tries again until `retry` has passed.
    #[cold]
    pub(super) fn allocate_slowly(
        &self,
        request: Request,
        retry: Duration,
    ) -> Result<Allocation, Cause> {
        let Request { requested, size, align, purpose } = request;
        if size > self.source.ceiling() {
            return Err(Cause::TooLarge);
        }
        let began = sys::now();
        let mut guard = self.state.lock();
        let mut failure = None;
        loop {
            if self.source.exceeds_limit(guard.chunks.used + size) {
                failure = Some(Cause::Limit);
            } else if let Some((id, allocation)) = guard.chunks.allocate(size, align) {
                match self.admit(guard, (id, purpose), requested, allocation.fresh.clone()) {
                    Ok(()) => return Ok(allocation),
                    Err(cause) => failure = Some(cause),
                }
                guard = self.state.lock();
            }
            let state = &mut guard;
            // Growing drops the lock, so its failure counts only after another look at the chunks.
            let Some(cause) = failure.take() else {
                if !(state.in_flight.mapping.others() && self.sleep(state, began + MAPPING_TIMEOUT))
                {
                    failure = self.grow(state, size, align).err();
                }
                continue;
            };
            let helped = self.await_in_flight(state, began + IN_FLIGHT_TIMEOUT);
            if !helped && !self.sleep(state, began.saturating_add(retry)) {
                return Err(cause);
            }
        }
    }

    #[inline(never)]
    fn await_in_flight(&self, state: &mut Guard<'_, State>, deadline: Duration) -> bool {
        if !state.in_flight.mapping.others() && !state.in_flight.discarding.others() {
            return false;
        }
        state.in_flight.stalled += 1;
        let slept = self.sleep(state, deadline);
        state.in_flight.stalled -= 1;
        if state.in_flight.stalled == 0 && slept {
            self.wake_sleepers(state);
        }
        slept
    }

    /// Adds a region that lets the block fit.
    fn grow(&self, state: &mut Guard<'_, State>, size: usize, align: usize) -> Result<(), Cause> {
        state.chunks.reserve().ok_or(Cause::Metadata)?;
        let mut outcome = self.try_sites(state, size, align);
        // Empty regions are no use to this block, and hold room under the limit or in the source.
        while outcome.is_err() && self.release_regions(state, usize::MAX).size > 0 {
            outcome = self.try_sites(state, size, align);
        }
        match outcome {
            Err(Cause::Limit) if self.source.limit().is_none() => Err(Cause::NO_ADDRESSES),
            Err(Cause::Limit) if align > 1 && size <= state.chunks.largest_free() => {
                Err(Cause::Alignment)
            }
            Err(Cause::Limit) if !self.source.exceeds_limit(state.chunks.used + size) => {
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
        let is_inner = self.source.identity.is_inner();
        if is_inner && self.fixed.is_none() && self.grow_home(state, size, align) {
            return Ok(());
        }
        let adjoining = self.adjoining_site(state, size, align);
        let stretch_ends = match adjoining.map(|site| self.map(state, site)) {
            Some(Ok(_)) => return Ok(()),
            Some(Err(cause)) => cause != Cause::Limit,
            None => false,
        };
        let address =
            self.map(state, Site { address: None, least: size, most: usize::MAX, align })?;
        if stretch_ends || is_inner {
            state.home = Some(address);
        }
        Ok(())
    }

    /// The lowest gap where a region, with the free chunks beside it, has room for the block.
    #[inline(never)]
    fn adjoining_site(&self, state: &State, size: usize, align: usize) -> Option<Site> {
        let home = state.home.filter(|_| self.contiguous)?;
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

    /// Adds `least` bytes or more at `top`, if a gap starts there.
    pub(super) fn extend(&self, state: &mut Guard<'_, State>, top: usize, least: usize) -> bool {
        let gap = state.chunks.openings().find(|opening| opening.gap.start == top);
        let Some(most) = gap.map(|opening| opening.gap.len()) else { return false };
        let is_inner = self.source.identity.is_inner();
        if self.fixed.is_some() || !(is_inner || self.contiguous) {
            return false;
        }
        if !is_inner {
            return self.map(state, Site { address: Some(top), least, most, align: 1 }).is_ok();
        }
        if least > self.room(state) {
            self.release_regions(state, usize::MAX);
        }
        self.grow_region(state, top, least)
    }

    pub(super) fn room(&self, state: &State) -> usize {
        self.source.ceiling().saturating_sub(state.chunks.capacity + state.in_flight.in_transit)
    }

    /// Takes the one region of a fixed arena.
    pub(super) fn map_whole(&self, size: usize) -> Result<(), Cause> {
        let site = Site { address: None, least: size, most: size, align: 1 };
        self.acquire(&mut self.state.lock(), site, size).map(drop)
    }

    /// Adds a region at `site`, and returns its address.
    fn map(&self, state: &mut Guard<'_, State>, site: Site) -> Result<usize, Cause> {
        let most = site.most.min(self.room(state));
        // While another region is in transit, a gap in the table may not be one in the source.
        let can_place = self.contiguous && !state.in_flight.mapping.any();
        let placeable = |at: usize| can_place && at.is_multiple_of(self.source.page);
        let fits = (1..=most).contains(&site.least) && site.address.is_none_or(placeable);
        if self.fixed.is_some() || !fits {
            return Err(Cause::Limit);
        }
        let size = self.without_tail(site, self.next_size(state, site.least).min(most));
        self.acquire(state, site, size)
    }

    /// Adds a region of at most `size`, and returns its address.
    fn acquire(
        &self,
        state: &mut Guard<'_, State>,
        site: Site,
        mut size: usize,
    ) -> Result<usize, Cause> {
        if !state.charges_pages && state.cover(size).is_err() {
            size = self.tidy(site.least, 1).min(size);
            state.cover(size)?;
        }
        let region = self.transit(state, size, || self.back_off(site, size));
        let outcome = region.and_then(|region| self.adopt(state, region).map(|()| region.address));
        state.settle_charge();
        outcome
    }

    /// What the arena would like to grow by, when it needs `least` bytes.
    pub(super) fn next_size(&self, state: &State, least: usize) -> usize {
        let unit = if self.source.identity.is_inner() { INNER_UNIT } else { HUGE_PAGE };
        self.tidy(least.max(self.step(state)), unit)
    }

    fn step(&self, state: &State) -> usize {
        // A page heap chooses its own steps, and each region can then go when its segment does.
        let held = if self.source.identity.serves_heap() { 0 } else { state.chunks.capacity };
        let share = if self.source.can.merges { 0 } else { held / SEPARATE_STEP_SHARE };
        held.clamp(1, LARGEST_STEP).max(share.min(LARGEST_SEPARATE_STEP))
    }

    /// At most `size`. A region that will not merge is cut to a whole number of blocks like the one
    /// at hand, since more of them are the likeliest requests to follow.
    fn without_tail(&self, site: Site, size: usize) -> usize {
        if self.source.can.merges {
            return size;
        }
        let stride = site.least.checked_next_multiple_of(site.align).unwrap_or(usize::MAX);
        let tail = (size - site.least) % stride;
        self.tidy(size - tail, 1).min(size)
    }

    fn tidy(&self, size: usize, unit: usize) -> usize {
        size.checked_next_multiple_of(unit.max(self.source.page)).unwrap_or(size)
    }

    /// Asks for `size`, and after each refusal for half as much, down to what the block needs.
    fn back_off(&self, site: Site, mut size: usize) -> Result<Region, Cause> {
        let least = self.tidy(site.least, 1).min(size);
        loop {
            let outcome = match site.address {
                // SAFETY: `map` checked the plan and the alignment. The range is in a gap, which
                // stays one: no other thread places a region while this one is in transit.
                Some(address) => unsafe { self.source.acquire_at(address, size) },
                None if size == least => self.source.acquire(size, site.align, Need::Required),
                None => self.source.acquire(size, site.align, Need::Optional),
            };
            if outcome.is_ok() || size == least {
                return outcome;
            }
            let half = if size > HUGE_PAGE { self.tidy(size / 2, 1).min(size - 1) } else { 0 };
            size = self.without_tail(site, half.max(least));
        }
    }

    /// Makes a new region free memory, or else gives it back.
    #[inline(never)]
    fn adopt(&self, state: &mut Guard<'_, State>, region: Region) -> Result<(), Cause> {
        // The advice comes first, while no other thread can touch the region.
        if self.source.can.huge_page_advice {
            self.transit(state, region.size, || self.source.advise_huge(region.range(), false));
        }
        let can = self.source.can;
        state.add(region, can.merges, can.zeroed || can.discards).inspect_err(|_| {
            // SAFETY: the region is new, and no block has been cut from it.
            self.transit(state, region.size, || unsafe { self.source.release(region) });
        })
    }
}
