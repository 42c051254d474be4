//! A cache of whole buffers, by size, that evicts the least recently used.
//!
//! Buffers carry no header: their records are in `buffers`. The lock is never held across a call
//! to the source or the rounder.

mod backend;
mod buffers;
mod builder;
mod inner;
mod room;
mod state;

use core::fmt;

pub use builder::PoolBuilder;
use inner::Inner;
use state::State;

use crate::base::debug::Name;
pub use crate::base::stats::PoolCounts;
use crate::base::stats::{Peaks, Stats};
use crate::toolkit::arenas::{self, Listed};
use crate::toolkit::checked_source::{Allocation, Location, Purpose, Region, Request};
use crate::toolkit::error::{AllocError, Cause, Misuse};
use crate::toolkit::hooks::Hooks;
use crate::toolkit::inventory::{Inventory, Piece};
use crate::toolkit::rounder::{Geometric, Rounder};
use crate::toolkit::source::{Mapped, Source};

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
    pub(crate) inner: Listed<Inner<S>>,
    rounder: R,
    hooks: Hooks,
}

impl<S: Source, R: Rounder> Pool<S, R> {
    /// The address of a buffer. `align` is a power of two. A size of 0 counts as 1.
    #[inline]
    pub fn alloc(&self, size: usize, align: usize) -> Result<usize, AllocError> {
        self.allocate(size, align, Purpose::Unzeroed).map(|allocation| allocation.address)
    }

    /// Takes the buffer at `address` back. If there is none, the error says what is there instead.
    ///
    /// # Safety
    /// If a live buffer starts at `address`, it is the caller's, and is not used again.
    #[inline]
    pub unsafe fn free(&self, address: usize) -> Result<(), Misuse> {
        self.inner.deallocate(address)
    }

    /// Whether a request for `size` would get a buffer just like the one at `address`, which
    /// can then serve it. Buffers never change their size.
    ///
    /// # Safety
    /// If a live buffer starts at `address`, it is the caller's.
    pub unsafe fn resize_in_place(&self, address: usize, size: usize) -> Result<bool, Misuse> {
        let wanted = self.request(size, 1, Purpose::Unzeroed).map(|request| request.size);
        Ok(wanted == Ok(self.inner.state.lock().buffers.live(address)?.1))
    }

    /// The region of the buffer at `address`. A buffer is a whole region, so the offset is 0.
    #[inline]
    pub fn locate(&self, address: usize) -> Result<Location, Misuse> {
        let (_, region_size) = self.inner.state.lock().buffers.live(address)?;
        Ok(Location { region: address, region_size, offset: 0 })
    }

    /// Changes the limit, or removes it. Live buffers stay, even above it. Idle ones that are over
    /// it go back to the source.
    pub fn set_limit(&self, limit: Option<usize>) {
        self.inner.set_limit(limit);
    }

    /// The pool's name.
    pub fn name(&self) -> &Name {
        &self.inner.source.identity.name
    }

    /// The pool's source.
    pub fn source(&self) -> &S {
        &self.inner.source.source
    }

    /// Every buffer: the full report to print after a failure. A pool keeps neither requested
    /// sizes nor ids, so live buffers show their own size and are numbered as they are listed.
    pub fn inventory(&self) -> Inventory {
        Inventory::take(*self.name(), self.inner.state.lock(), |state, add| {
            for (buffer, number) in state.buffers.all().zip(1..) {
                let Region { address, size, .. } = buffer.region;
                let (requested, id) = if buffer.idle_since == 0 { (size, number) } else { (0, 0) };
                add(Piece { address, size, requested, id });
            }
            state.stats(self.inner.source.limit())
        })
    }

    /// Starts the peaks and the largest allocation afresh.
    pub fn reset_peaks(&self) {
        let state = &mut *self.inner.state.lock();
        state.peaks = Peaks::starting_at(state.stats(None));
    }

    /// What the pool holds, and has held.
    pub fn stats(&self) -> Stats {
        self.inner.state.lock().stats(self.inner.source.limit())
    }

    /// Its hits, misses, puts and evictions so far.
    pub fn counts(&self) -> PoolCounts {
        let state = self.inner.state.lock();
        let State { misses, puts, evictions, evicted_bytes, ref buffers, ref room, .. } = *state;
        let hits = state.hits();
        let (idle_buffers, max_idle_buffers) = (buffers.idle_buffers, room.buffers);
        PoolCounts { hits, misses, puts, evictions, evicted_bytes, idle_buffers, max_idle_buffers }
    }

    /// Gives every idle buffer back to the source, and returns their size.
    pub fn clear(&self) -> usize {
        self.evict(usize::MAX)
    }

    /// Gives at least `goal` idle bytes back if it has them, oldest first, and returns how many.
    pub fn evict(&self, goal: usize) -> usize {
        self.inner.evict(&mut self.inner.state.lock(), goal)
    }

    /// Panics unless the pool's tables agree with each other. It takes time for every buffer.
    pub fn check_invariants(&self) {
        let state = self.inner.state.lock();
        state.buffers.check_invariants();
        assert!(state.held() <= state.highest_ceiling);
        assert!(!state.charge.counts() || state.held() <= state.charge.bytes());
    }

    /// A request whose size is a multiple of the source's granularity.
    #[inline(always)]
    fn request(&self, size: usize, align: usize, purpose: Purpose) -> Result<Request, Cause> {
        let (request, mask) =
            (Request::new(&self.rounder, size, align, purpose)?, self.inner.source.page - 1);
        Ok(Request { size: (request.size + mask) & !mask, ..request })
    }

    /// A buffer, if that takes no more than asking the source. A failure is not reported.
    #[inline]
    pub(crate) fn try_allocate(
        &self,
        size: usize,
        align: usize,
        purpose: Purpose,
    ) -> Option<Allocation> {
        self.inner.allocate(self.request(size, align, purpose).ok()?).ok()
    }

    #[inline(always)]
    pub(crate) fn allocate(
        &self,
        size: usize,
        align: usize,
        purpose: Purpose,
    ) -> Result<Allocation, AllocError> {
        let hit =
            self.request(size, align, purpose).ok().and_then(|it| self.inner.allocate_idle(it));
        hit.map_or_else(|| self.persist(size, align, purpose), Ok)
    }

    /// Asks the source, takes idle memory from other arenas, runs the hooks, and then reports the
    /// failure.
    #[cold]
    fn persist(
        &self,
        size: usize,
        align: usize,
        purpose: Purpose,
    ) -> Result<Allocation, AllocError> {
        let outcome = self.request(size, align, purpose).and_then(|request| {
            let allocate = || self.inner.allocate(request);
            self.hooks
                .persist(size, || arenas::with_idle_memory(&self.inner, request.size, allocate))
        });
        outcome.map_err(|cause| AllocError::report(*self.name(), size, align, cause, self.stats()))
    }
}

impl<S: Source, R: Rounder> fmt::Debug for Pool<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        f.debug_struct("Pool").field("name", name).field("counts", &self.counts()).finish()
    }
}
