//! All of a pool but its rounder and its hooks: the part that the list of arenas can reach.

use core::mem::ManuallyDrop;

use super::buffers::BufferId;
use super::state::State;
use crate::base::stats::{ArenaKind, ArenaStats};
use crate::sys::ForkPhase;
use crate::sys::biased::{self, Guard, Lock};
use crate::toolkit::arenas::{Identity, Member};
use crate::toolkit::checked_source::{Allocation, CheckedSource, Need, Region, Request};
use crate::toolkit::error::{Cause, Misuse};
use crate::toolkit::huge_pages;
use crate::toolkit::source::{Refusal, Source};

/// Buffers are aligned to at least a cache line, so that most requests of a size can share them.
const LEAST_ALIGN: usize = 64;

pub(crate) struct Inner<S: Source> {
    pub(super) state: ManuallyDrop<Lock<State>>,
    pub(crate) source: CheckedSource<S>,
}

impl<S: Source> Inner<S> {
    #[inline(always)]
    pub(super) fn allocate(&self, request: Request) -> Result<Allocation, Cause> {
        self.allocate_idle(request).map_or_else(|| self.allocate_new(request), Ok)
    }

    #[inline(always)]
    pub(super) fn allocate_idle(&self, request: Request) -> Option<Allocation> {
        let mut state = self.state.lock();
        let address = state.buffers.take(request.size, request.align)?;
        state.note_use(request.size);
        Some(Allocation { address, fresh: 0..0 })
    }

    #[cold]
    fn allocate_new(&self, request: Request) -> Result<Allocation, Cause> {
        let (state, size) = (&mut self.state.lock(), request.size);
        let spare = self.source.ceiling().checked_sub(size).ok_or(Cause::TooLarge)?;
        state.room.note_miss();
        while state.held() > spare {
            if state.in_use() + state.promised > spare {
                return Err(Cause::Limit);
            }
            self.evict_oldest(state);
        }
        let held = state.held() + size;
        state.charge.cover(held)?;
        state.promised += size;
        let first = if state.buffers.idle_buffers > 0 { Need::Optional } else { Need::Required };
        let mut fetched = Guard::unlocked(state, || self.fetch(request, first));
        if fetched.is_err() && (first == Need::Optional || !self.source.identity.is_inner()) {
            self.evict(state, usize::MAX);
            fetched = Guard::unlocked(state, || self.fetch(request, Need::Required));
        }
        // A fork inside the source has cleared the count.
        state.promised = state.promised.saturating_sub(size);
        let added = fetched.and_then(|region| self.add(state, region));
        state.settle_charge();
        added
    }

    fn fetch(&self, request: Request, need: Need) -> Result<Region, Cause> {
        let region = self.source.acquire(request.size, request.align.max(LEAST_ALIGN), need)?;
        if let Some(usage) = self.source.huge_page_usage(request.purpose) {
            self.source.advise_huge(region.range(), false);
            self.source.advise_huge(huge_pages::grant(region.range(), region.range(), usage), true);
        }
        Ok(region)
    }

    /// Makes a new region a live buffer, or else gives it back.
    fn add(&self, state: &mut Guard<'_, State>, region: Region) -> Result<Allocation, Cause> {
        let repeated = state.buffers.knows(region.address);
        if repeated || state.buffers.add(region).is_none() {
            // SAFETY: the buffer is new, and nobody has been given it.
            Guard::unlocked(state, || unsafe { self.source.release(region) });
            let twice = Cause::Refused(Refusal::new("it gave one address twice"));
            return Err(if repeated { twice } else { Cause::Metadata });
        }
        state.misses += 1;
        state.note_use(region.size);
        let reserved = state.buffers.bytes;
        state.peaks.note_reserved(reserved);
        Ok(Allocation { address: region.address, fresh: region.range() })
    }

    #[inline(always)]
    pub(super) fn deallocate(&self, address: usize) -> Result<(), Misuse> {
        let mut state = self.state.lock();
        let (id, size) = state.buffers.live(address)?;
        if size > state.room.largest_buffer || self.source.exceeds_limit(state.buffers.bytes) {
            self.pass_through(state, id);
            return Ok(());
        }
        state.put(id);
        if state.overfull() || state.puts >= state.room.review_at {
            self.make_room(state);
        }
        Ok(())
    }

    #[cold]
    fn pass_through(&self, mut state: Guard<'_, State>, id: BufferId) {
        let region = state.buffers.remove(id);
        self.release_buffer(&mut state, region);
    }

    #[cold]
    fn make_room(&self, mut state: Guard<'_, State>) {
        if state.buffers.idle_buffers > state.room.buffers {
            state.room.note_overflow();
        }
        let puts = state.puts;
        if puts >= state.room.review_at {
            let unused = state.idle_since(state.room.period_began).count();
            state.room.review(puts, unused);
        }
        while state.overfull() {
            self.evict_oldest(&mut state);
        }
    }

    pub(super) fn set_limit(&self, limit: Option<usize>) {
        let state = &mut self.state.lock();
        self.source.set_limit(limit);
        state.highest_ceiling = state.highest_ceiling.max(self.source.ceiling());
        self.evict(state, state.buffers.bytes.saturating_sub(self.source.ceiling()));
    }

    pub(super) fn evict(&self, state: &mut Guard<'_, State>, goal: usize) -> usize {
        // Other threads may put as fast as this one evicts.
        let goal = goal.min(state.buffers.idle_bytes);
        let mut evicted = 0;
        while evicted < goal
            && let Some(size) = self.evict_oldest(state)
        {
            evicted += size;
        }
        evicted
    }

    fn evict_oldest(&self, state: &mut Guard<'_, State>) -> Option<usize> {
        let region = state.remove_oldest()?;
        self.release_buffer(state, region);
        Some(region.size)
    }

    /// Returns a buffer that has just been removed to the source.
    fn release_buffer(&self, state: &mut Guard<'_, State>, region: Region) {
        // SAFETY: the buffer was idle or has just been freed, and the pool has forgotten it.
        Guard::unlocked(state, || unsafe { self.source.release(region) });
        state.settle_charge();
    }
}

impl<S: Source> Member for Inner<S> {
    #[inline]
    fn identity(&self) -> &Identity {
        &self.source.identity
    }

    fn stats(&self) -> ArenaStats {
        let state = self.state.lock();
        self.source.describe(ArenaKind::Pool, &state.charge, state.stats(self.source.limit()))
    }

    fn retained(&self) -> usize {
        let state = self.state.lock();
        if state.charge.counts() { state.buffers.idle_bytes } else { 0 }
    }

    fn take_idle(&self) -> usize {
        self.state.lock().take_idle()
    }

    unsafe fn release(&self, goal: usize) -> usize {
        let state = &mut self.state.lock();
        if state.charge.counts() { self.evict(state, goal) } else { 0 }
    }

    fn stop_counting(&self) {
        self.state.lock().charge.stop();
    }

    unsafe fn return_unused(&self, outer: &dyn Member) -> usize {
        let idle_buffers = self.state.lock().buffers.idle_buffers;
        let removed = (0..idle_buffers).map_while(|_| self.state.lock().remove_oldest());
        // SAFETY: the buffer is a block of `outer`. It was idle, and this pool has forgotten it.
        let returned = removed.inspect(|region| unsafe { outer.truncate(region.address, 0) });
        returned.map(|region| region.size).sum()
    }

    /// Making room would call the source, so a freed buffer stays until the next miss or put.
    unsafe fn truncate(&self, address: usize, size: usize) {
        if size == 0 {
            let mut state = self.state.lock();
            let live = state.buffers.live(address);
            state.put(live.unwrap_or_else(|misuse| misuse.abort(&self.identity().name)).0);
        }
    }

    unsafe fn on_fork(&self, phase: ForkPhase) {
        // The threads that were at the source are gone, and their buffers with them.
        let repair = |state: &mut State| {
            state.promised = 0;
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
        for buffer in state.buffers.all() {
            // SAFETY: buffers last only as long as their pool.
            unsafe { self.source.release(buffer.region) };
        }
        state.buffers.recycle();
    }
}
