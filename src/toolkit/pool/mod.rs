//! A cache of whole buffers, by size, that evicts the least recently used.
//!
//! Buffers carry no header: their records are in `shelves`. The lock is never held across a call
//! to the source or the rounder.

mod backend;
mod builder;
mod room;
mod shelves;
mod state;

use core::fmt;

pub use builder::PoolBuilder;
use shelves::BufferId;
use state::State;

use crate::base::debug::Name;
pub use crate::base::stats::PoolCounts;
use crate::base::stats::{Peaks, Stats};
use crate::sys::HUGE_PAGE;
use crate::sys::biased::{Guard, Lock};
use crate::toolkit::error::{AllocError, Cause, Misuse};
use crate::toolkit::hooks::Hooks;
use crate::toolkit::inventory::{Inventory, Piece};
use crate::toolkit::rounder::{Geometric, Rounder};
use crate::toolkit::source::{Mapped, Refusal, Source};
use crate::toolkit::supplier::{Acquired, Allocation, Location, Supplier};

/// Buffers are aligned to at least a cache line, so that most requests of a size can share them.
const LEAST_ALIGN: usize = 64;

/// A thread-safe pool that keeps freed buffers for the next request of their size. Each buffer is
/// a region of its own. Dropping the pool returns them all to its source.
///
/// ```
/// use allocator_api2::vec::Vec;
///
/// let pool = nodalloc::Pool::builder().build()?;
/// for _ in 0..10 {
///     let frame = Vec::<u8, _>::with_capacity_in(1 << 20, &pool);
/// }
/// assert_eq!((pool.counts().hits, pool.counts().misses), (9, 1));
/// # Ok::<(), nodalloc::AllocError>(())
/// ```
pub struct Pool<S: Source = Mapped, R: Rounder = Geometric> {
    state: Lock<State>,
    pub(crate) supplier: Supplier<S, R>,
    hooks: Hooks,
}

impl<S: Source, R: Rounder> Pool<S, R> {
    /// The address of a buffer. `align` is a power of two. A size of 0 counts as 1.
    #[inline]
    pub fn alloc(&self, size: usize, align: usize) -> Result<usize, AllocError> {
        self.grant(size, align).map(|grant| grant.address)
    }

    /// Takes the buffer at `address` back. If there is none, the error says what is there instead.
    ///
    /// # Safety
    /// If a live buffer starts at `address`, it is the caller's, and is not used again.
    #[inline]
    pub unsafe fn free(&self, address: usize) -> Result<(), Misuse> {
        let mut state = self.state.lock();
        let (id, size) = state.shelves.live(address)?;
        if size > state.room.largest_buffer {
            self.pass_through(state, id);
            return Ok(());
        }
        state.puts += 1;
        let puts = state.puts;
        state.shelves.shelve(id, puts);
        if state.overfull() || puts >= state.room.review_at {
            self.make_room(state);
        }
        Ok(())
    }

    /// Whether a request for `size` would get a buffer just like the one at `address`, which
    /// can then serve it. Buffers never change their size.
    ///
    /// # Safety
    /// If a live buffer starts at `address`, it is the caller's.
    pub unsafe fn resize_in_place(&self, address: usize, size: usize) -> Result<bool, Misuse> {
        let wanted = self.buffer_size(size, 1);
        Ok(wanted == Ok(self.state.lock().shelves.live(address)?.1))
    }

    /// The region of the buffer at `address`. A buffer is a whole region, so the offset is 0.
    #[inline]
    pub fn locate(&self, address: usize) -> Result<Location, Misuse> {
        let (_, region_size) = self.state.lock().shelves.live(address)?;
        Ok(Location { region: address, region_size, offset: 0 })
    }

    /// The pool's name.
    pub fn name(&self) -> &Name {
        &self.supplier.name
    }

    /// The pool's source.
    pub fn source(&self) -> &S {
        &self.supplier.source
    }

    /// Every buffer: the full report to print after a failure. A pool keeps neither requested
    /// sizes nor ids, so live buffers show their own size and are numbered as they are listed.
    pub fn inventory(&self) -> Inventory {
        Inventory::take(self.supplier.name, self.state.lock(), |state, add| {
            for (buffer, number) in state.shelves.all().zip(1..) {
                let Acquired { address, size, .. } = buffer.region;
                let (requested, id) = if buffer.idle_since == 0 { (size, number) } else { (0, 0) };
                add(Piece { address, size, requested, id });
            }
            state.stats(self.supplier.limit)
        })
    }

    /// Starts the peaks and the largest allocation afresh.
    pub fn reset_peaks(&self) {
        let state = &mut *self.state.lock();
        state.peaks = Peaks::starting_at(state.stats(None));
    }

    /// What the pool holds, and has held.
    pub fn stats(&self) -> Stats {
        self.state.lock().stats(self.supplier.limit)
    }

    /// Its hits, misses, puts and evictions so far.
    pub fn counts(&self) -> PoolCounts {
        let state = self.state.lock();
        let State { misses, puts, evictions, evicted_bytes, ref shelves, ref room, .. } = *state;
        let hits = state.hits();
        let (idle_buffers, max_idle_buffers) = (shelves.idle_buffers, room.buffers);
        PoolCounts { hits, misses, puts, evictions, evicted_bytes, idle_buffers, max_idle_buffers }
    }

    /// Gives every idle buffer back to the source, and returns their size.
    pub fn clear(&self) -> usize {
        self.evict(usize::MAX)
    }

    /// Gives at least `goal` idle bytes back if it has them, oldest first, and returns how many.
    pub fn evict(&self, goal: usize) -> usize {
        self.evict_bytes(&mut self.state.lock(), goal)
    }

    /// Panics unless the pool's tables agree with each other. It takes time for every buffer.
    pub fn check_invariants(&self) {
        let state = self.state.lock();
        state.shelves.check_invariants();
        assert!(state.shelves.bytes + state.promised <= self.supplier.ceiling());
    }

    #[inline(always)]
    fn buffer_size(&self, size: usize, align: usize) -> Result<usize, Cause> {
        let mask = self.supplier.page - 1;
        Ok((self.supplier.block_size(size, align)? + mask) & !mask)
    }

    #[inline(always)]
    pub(crate) fn grant(&self, size: usize, align: usize) -> Result<Allocation, AllocError> {
        let rounded = self.buffer_size(size, align);
        let hit = rounded.ok().and_then(|rounded| self.take_idle_buffer(rounded, align));
        hit.map_or_else(|| self.persist(size, align), Ok)
    }

    /// Asks the source, then runs the hooks, and then reports the failure.
    #[cold]
    fn persist(&self, size: usize, align: usize) -> Result<Allocation, AllocError> {
        let outcome = self.hooks.persist(size, || self.take(size, align));
        outcome.map_err(|cause| AllocError::report(*self.name(), size, align, cause, self.stats()))
    }

    #[inline(always)]
    fn take(&self, size: usize, align: usize) -> Result<Allocation, Cause> {
        let size = self.buffer_size(size, align)?;
        self.take_idle_buffer(size, align).map_or_else(|| self.take_new_buffer(size, align), Ok)
    }

    #[inline(always)]
    fn take_idle_buffer(&self, size: usize, align: usize) -> Option<Allocation> {
        let mut state = self.state.lock();
        let address = state.shelves.take(size, align)?;
        state.note_use(size);
        Some(Allocation { address, fresh: 0..0 })
    }

    #[cold]
    fn take_new_buffer(&self, size: usize, align: usize) -> Result<Allocation, Cause> {
        let spare = self.supplier.ceiling().checked_sub(size).ok_or(Cause::TooLarge)?;
        let state = &mut self.state.lock();
        state.room.note_miss();
        while state.shelves.bytes + state.promised > spare {
            if state.in_use() + state.promised > spare {
                return Err(Cause::Limit);
            }
            self.evict_oldest(state);
        }
        state.promised += size;
        let fetch = || self.fetch(size, align.max(LEAST_ALIGN));
        let mut fetched = Guard::unlocked(state, fetch);
        if fetched.is_err() {
            self.evict_bytes(state, usize::MAX);
            fetched = Guard::unlocked(state, fetch);
        }
        state.promised -= size;
        let region = fetched.map_err(Cause::Refused)?;
        let repeated = state.shelves.knows(region.address);
        if repeated || state.shelves.add(region).is_none() {
            // SAFETY: the buffer is new, and nobody has been given it.
            Guard::unlocked(state, || unsafe { self.supplier.release(region) });
            let twice = Cause::Refused(Refusal::new("it gave one address twice"));
            return Err(if repeated { twice } else { Cause::Metadata });
        }
        state.misses += 1;
        state.note_use(size);
        let reserved = state.shelves.bytes;
        state.peaks.note_reserved(reserved);
        Ok(Allocation { address: region.address, fresh: region.range() })
    }

    fn fetch(&self, size: usize, align: usize) -> Result<Acquired, Refusal> {
        let region = self.supplier.acquire(size, align)?;
        if size >= 2 * HUGE_PAGE {
            self.supplier.advise_huge(region.range(), true);
        }
        Ok(region)
    }

    #[cold]
    fn pass_through(&self, mut state: Guard<'_, State>, id: BufferId) {
        self.give_back(&mut state, id);
    }

    #[cold]
    fn make_room(&self, mut state: Guard<'_, State>) {
        if state.shelves.idle_buffers > state.room.buffers {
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

    fn evict_bytes(&self, state: &mut Guard<'_, State>, goal: usize) -> usize {
        // Other threads may put as fast as this one evicts.
        let goal = goal.min(state.shelves.idle_bytes);
        let mut evicted = 0;
        while evicted < goal
            && let Some(size) = self.evict_oldest(state)
        {
            evicted += size;
        }
        evicted
    }

    fn evict_oldest(&self, state: &mut Guard<'_, State>) -> Option<usize> {
        let (oldest, _) = state.shelves.idle().next()?;
        state.evictions += 1;
        let size = self.give_back(state, oldest);
        state.evicted_bytes += size as u64;
        Some(size)
    }

    /// Returns a buffer that nobody uses to the source.
    #[cold]
    fn give_back(&self, state: &mut Guard<'_, State>, id: BufferId) -> usize {
        let region = state.shelves.remove(id);
        // SAFETY: the buffer was idle or has just been freed, and the pool has forgotten it.
        Guard::unlocked(state, || unsafe { self.supplier.release(region) });
        region.size
    }
}

impl<S: Source, R: Rounder> Drop for Pool<S, R> {
    fn drop(&mut self) {
        for buffer in self.state.get_mut().shelves.all() {
            // SAFETY: buffers last only as long as their pool.
            unsafe { self.supplier.release(buffer.region) };
        }
    }
}

impl<S: Source, R: Rounder> fmt::Debug for Pool<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.supplier.name;
        f.debug_struct("Pool").field("name", name).field("counts", &self.counts()).finish()
    }
}
