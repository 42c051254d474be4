//! All of an arena but its rounder and its hooks: the part that the list of arenas can reach.

use core::mem::ManuallyDrop;
use core::time::Duration;

use super::in_flight::InFlight;
use super::state::State;
use crate::base::stats::{ArenaKind, ArenaStats};
use crate::sys::ForkPhase;
use crate::sys::biased::{self, Lock};
use crate::sys::sync::AtomicU32;
use crate::toolkit::arenas::{Identity, Member};
use crate::toolkit::checked_source::{Allocation, CheckedSource, Purpose, Request};
use crate::toolkit::error::{Cause, Misuse};
use crate::toolkit::source::Source;

pub(crate) struct Inner<S: Source> {
    pub(super) state: ManuallyDrop<Lock<State>>,
    /// Counts the changes that sleepers wait for.
    pub(super) changes: AtomicU32,
    pub(crate) source: CheckedSource<S>,
    /// The size of its one region, if it is fixed.
    pub(super) fixed: Option<usize>,
    /// Whether the source can place a region beside another.
    pub(super) contiguous: bool,
}

impl<S: Source> Inner<S> {
    /// A block from the chunks at hand.
    #[inline(always)]
    pub(super) fn allocate_quickly(&self, request: Request) -> Option<Allocation> {
        let mut state = self.state.lock();
        if self.source.exceeds_limit(state.chunks.used + request.size) {
            return None;
        }
        let (id, allocation) = state.chunks.allocate(request.size, request.align)?;
        if allocation.fresh.is_empty() {
            state.register(id, request.requested, request.size);
        } else {
            core::hint::cold_path();
            self.admit(state, (id, request.purpose), request.requested, allocation.fresh.clone())
                .ok()?;
        }
        Some(allocation)
    }

    /// A block, if that takes no more than growing.
    #[inline(always)]
    pub(super) fn allocate(&self, request: Request) -> Result<Allocation, Cause> {
        self.allocate_quickly(request)
            .map_or_else(|| self.allocate_slowly(request, Duration::ZERO), Ok)
    }

    #[inline(always)]
    pub(super) fn deallocate(&self, address: usize) -> Result<(), Misuse> {
        let mut state = self.state.lock();
        state.free(address)?;
        self.wake_sleepers(&state);
        Ok(())
    }

    /// On success, returns how many of the block's new bytes have no pages yet.
    pub(super) fn resize(&self, address: usize, request: Request) -> Result<Option<usize>, Misuse> {
        let (mut state, size) = (self.state.lock(), request.size);
        let id = state.block(address)?;
        let before = state.chunks.table[id].size;
        let reach = before + state.chunks.free_above(id);
        if size > reach && !self.extend(&mut state, address + reach, size - reach) {
            return Ok(None);
        }
        let fresh = state.fresh_up_to(id, address.saturating_add(size));
        let new_pages = if state.charges_pages { fresh } else { 0 };
        let is_over =
            size > before && self.source.exceeds_limit(state.chunks.used + (size - before));
        if is_over || state.cover(new_pages).is_err() || state.chunks.resize(id, size).is_none() {
            return Ok(None);
        }
        state.chunks.table[id].requested = request.requested;
        state.note_use(size);
        self.wake_sleepers(&state);
        self.advise(state, id, address + size - fresh..address + size, request.purpose);
        Ok(Some(fresh))
    }

    pub(super) fn set_limit(&self, limit: Option<usize>) {
        let mut state = self.state.lock();
        self.source.set_limit([limit, self.fixed].into_iter().flatten().min());
        state.highest_ceiling = state.highest_ceiling.max(self.source.ceiling());
        self.wake_sleepers(&state);
    }
}

impl<S: Source> Member for Inner<S> {
    #[inline]
    fn identity(&self) -> &Identity {
        &self.source.identity
    }

    fn stats(&self) -> ArenaStats {
        let state = self.state.lock();
        self.source.describe(ArenaKind::Bfc, &state.charge, state.stats(self.source.limit()))
    }

    fn retained(&self) -> usize {
        let state = self.state.lock();
        if state.charge.counts() { state.chunks.retained() } else { 0 }
    }

    /// A fixed arena is there to be ready, so time alone takes nothing from it.
    fn take_idle(&self) -> usize {
        if self.fixed.is_some() { 0 } else { self.state.lock().take_idle() }
    }

    unsafe fn release(&self, goal: usize) -> usize {
        if goal == 0 || Member::retained(self) == 0 {
            return 0;
        }
        let released = self.release_pages(goal);
        released
            + self.release_regions(&mut self.state.lock(), goal.saturating_sub(released)).resident
    }

    fn stop_counting(&self) {
        self.state.lock().charge.stop();
    }

    unsafe fn return_unused(&self, outer: &dyn Member) -> usize {
        // SAFETY: the caller knows that the regions are blocks of `outer`.
        unsafe { self.return_to(outer) }
    }

    unsafe fn truncate(&self, address: usize, size: usize) {
        // Shrinking neither extends the arena nor hands out new pages, so it calls no source.
        let request = Request { requested: size, size, align: 1, purpose: Purpose::Unzeroed };
        let outcome = match size {
            0 => self.deallocate(address),
            _ => self.resize(address, request).map(drop),
        };
        outcome.unwrap_or_else(|misuse| misuse.abort(&self.identity().name));
    }

    unsafe fn on_fork(&self, phase: ForkPhase) {
        // The threads of the operations in flight are gone. A region in transit is lost to the child.
        let repair = |state: &mut State| {
            if state.in_flight.discarding.any() {
                state.chunks.put_back_all();
            }
            (state.in_flight, state.sleepers) = (InFlight::default(), 0);
            state.settle_charge();
        };
        // SAFETY: the caller pairs the phases.
        unsafe { biased::on_fork(phase, &self.state, repair) }
    }
}

impl<S: Source> Drop for Inner<S> {
    fn drop(&mut self) {
        // SAFETY: the field is not used after this.
        let state = unsafe { ManuallyDrop::take(&mut self.state) }.into_inner();
        for &region in state.regions.iter().rev() {
            // SAFETY: blocks last only as long as their arena.
            unsafe { self.source.release(region) };
        }
        state.recycle();
    }
}
