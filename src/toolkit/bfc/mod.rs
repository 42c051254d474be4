//! A best-fit arena with coalescing.
//!
//! `chunks` is the algorithm, over plain numbers. The rest puts it behind a lock and feeds it
//! regions. The lock is never held across a call to the source or the rounder.

mod backend;
mod builder;
mod growth;
mod in_flight;
mod inner;
mod nested;
mod new_pages;
mod offsets;
mod release;
mod state;

use core::fmt;
use core::time::Duration;

pub use builder::BfcBuilder;
use inner::Inner;
pub use offsets::{Core, Slot};

use crate::base::debug::Name;
use crate::base::stats::{Peaks, Stats};
use crate::toolkit::arenas::{self, Listed};
use crate::toolkit::checked_source::{Allocation, Location, Purpose, Request};
use crate::toolkit::chunks::{Chunk, Kind};
use crate::toolkit::error::{AllocError, Misuse};
use crate::toolkit::hooks::Hooks;
use crate::toolkit::inventory::{Inventory, Piece};
use crate::toolkit::rounder::{MultipleOf, Rounder};
use crate::toolkit::source::{Mapped, Source};

/// A thread-safe arena that cuts each block from the smallest free chunk that fits, and merges
/// what is freed. Both take constant time. Dropping it returns every region to its source.
///
/// Over host memory it is an allocator for allocator-api2's collections and for hashbrown's:
///
/// ```
/// let arena = nodalloc::Bfc::builder().name("join").limit(1 << 20).build()?;
/// let mut index = hashbrown::HashMap::<u64, u64, _, _>::new_in(&arena);
/// index.insert(1, 2);
/// assert!(index.try_reserve(1 << 20).is_err());
/// # Ok::<(), nodalloc::AllocError>(())
/// ```
///
/// Over any source, a [`Lease`](crate::Lease) is a block that frees itself.
pub struct Bfc<S: Source = Mapped, R: Rounder = MultipleOf> {
    pub(crate) inner: Listed<Inner<S>>,
    rounder: R,
    retry: Duration,
    hooks: Hooks,
}

impl<S: Source, R: Rounder> Bfc<S, R> {
    /// The address of a new block. `align` is a power of two. A size of 0 counts as 1.
    #[inline]
    pub fn alloc(&self, size: usize, align: usize) -> Result<usize, AllocError> {
        self.allocate(size, align, Purpose::Unzeroed).map(|allocation| allocation.address)
    }

    /// Frees the block at `address`. If there is none, the error says what is there instead.
    ///
    /// # Safety
    /// If a live block starts at `address`, it is the caller's, and is not used again.
    #[inline]
    pub unsafe fn free(&self, address: usize) -> Result<(), Misuse> {
        self.inner.deallocate(address)
    }

    /// Gives a block a new size without moving it, or returns false and leaves it as it is.
    ///
    /// # Safety
    /// If a live block starts at `address`, it is the caller's, and no more than `size` bytes of
    /// it are used after a success.
    pub unsafe fn resize_in_place(&self, address: usize, size: usize) -> Result<bool, Misuse> {
        self.resize_block(address, size).map(|fresh| fresh.is_some())
    }

    /// The requested size, allocated size and id of the block at `address`.
    pub fn block(&self, address: usize) -> Result<Piece, Misuse> {
        let state = self.inner.state.lock();
        Ok(piece(&state.chunks.table[state.block(address)?]))
    }

    /// The region of the block at `address`, and its offset there.
    #[inline]
    pub fn locate(&self, address: usize) -> Result<Location, Misuse> {
        let state = self.inner.state.lock();
        state.block(address)?;
        state
            .region_of(address)
            .map(|region| region.locate(address))
            .ok_or(Misuse::Foreign(address))
    }

    /// Changes the limit, or removes it. Live blocks stay, even above it, and empty regions that are
    /// over it go back to the source. A fixed arena never has more than its one region.
    pub fn set_limit(&self, limit: Option<usize>) {
        self.inner.set_limit(limit);
        self.inner.release_excess();
    }

    /// The arena's name.
    pub fn name(&self) -> &Name {
        &self.inner.source.identity.name
    }

    /// The arena's source.
    pub fn source(&self) -> &S {
        &self.inner.source.source
    }

    /// Everything that the arena holds: the full report to print after a failure.
    pub fn inventory(&self) -> Inventory {
        Inventory::take(*self.name(), self.inner.state.lock(), |state, add| {
            let chunks = state.chunks.upward(state.chunks.lowest()).map(|(_, chunk)| chunk);
            chunks.filter(|chunk| chunk.kind != Kind::Gap).map(piece).for_each(add);
            state.stats(self.inner.source.limit())
        })
    }

    /// Starts the peaks and the largest allocation afresh.
    pub fn reset_peaks(&self) {
        let state = &mut *self.inner.state.lock();
        state.peaks = Peaks::starting_at(state.stats(None));
    }

    /// What the arena holds, and has held.
    pub fn stats(&self) -> Stats {
        self.inner.state.lock().stats(self.inner.source.limit())
    }

    /// Panics unless the arena's tables agree with each other. It takes time for every chunk.
    pub fn check_invariants(&self) {
        let state = self.inner.state.lock();
        let chunks = &state.chunks;
        chunks.check_invariants();
        let all = chunks.upward(chunks.lowest());
        let used = all.filter(|(_, chunk)| chunk.kind == Kind::Used);
        let indexed = used.inspect(|&(id, chunk)| assert_eq!(state.block(chunk.address), Ok(id)));
        assert_eq!(indexed.count(), state.index.iter(&chunks.table).count());
        assert!(state.regions.is_sorted_by(|lower, upper| lower.end() <= upper.address));
        assert_eq!(state.regions.iter().map(|region| region.size).sum::<usize>(), chunks.capacity);
        assert!(chunks.capacity + state.in_flight.in_transit <= state.highest_ceiling);
        assert!(!state.charge.counts() || state.held() <= state.charge.bytes());
        assert!(state.least_retained <= chunks.retained());
    }

    #[inline(always)]
    fn request(&self, size: usize, align: usize, purpose: Purpose) -> Option<Request> {
        Request::new(&self.rounder, size, align, purpose).ok()
    }

    /// A block, if that takes no more than growing. A failure is not reported.
    #[inline]
    pub(crate) fn try_allocate(
        &self,
        size: usize,
        align: usize,
        purpose: Purpose,
    ) -> Option<Allocation> {
        self.inner.allocate(self.request(size, align, purpose)?).ok()
    }

    #[inline(always)]
    pub(crate) fn allocate(
        &self,
        size: usize,
        align: usize,
        purpose: Purpose,
    ) -> Result<Allocation, AllocError> {
        let quick =
            self.request(size, align, purpose).and_then(|it| self.inner.allocate_quickly(it));
        quick.map_or_else(|| self.persist(size, align, purpose), Ok)
    }

    /// Grows, takes idle memory from other arenas, runs the hooks, waits for other threads, and then
    /// reports the failure.
    #[cold]
    fn persist(
        &self,
        size: usize,
        align: usize,
        purpose: Purpose,
    ) -> Result<Allocation, AllocError> {
        let outcome = Request::new(&self.rounder, size, align, purpose).and_then(|request| {
            let attempt = || {
                let grow = || self.inner.allocate_slowly(request, Duration::ZERO);
                arenas::with_idle_memory(&self.inner, request.size, grow)
            };
            match self.hooks.persist(size, attempt) {
                Err(_) if !self.retry.is_zero() => {
                    self.inner.allocate_slowly(request, self.retry).or_else(|_| attempt())
                }
                outcome => outcome,
            }
        });
        outcome.map_err(|cause| AllocError::report(*self.name(), size, align, cause, self.stats()))
    }

    /// On success, returns how many of the block's new bytes have no pages yet.
    fn resize_block(&self, address: usize, size: usize) -> Result<Option<usize>, Misuse> {
        let Some(request) = self.request(size, 1, Purpose::Unzeroed) else { return Ok(None) };
        self.inner.resize(address, request)
    }
}

fn piece(chunk: &Chunk) -> Piece {
    let (requested, id) =
        if chunk.kind == Kind::Used { (chunk.requested, chunk.serial) } else { (0, 0) };
    Piece { address: chunk.address, size: chunk.size, requested, id }
}

impl<S: Source, R: Rounder> fmt::Debug for Bfc<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        f.debug_struct("Bfc").field("name", name).field("stats", &self.stats()).finish()
    }
}
