//! A best-fit arena with coalescing.
//!
//! `chunks` is the algorithm, in safe code over plain numbers. The rest puts it behind a lock and
//! feeds it regions. The lock is never held across a call to the source or the rounder.

mod backend;
mod builder;
mod errands;
mod growth;
mod huge;
mod offsets;
mod release;
mod state;

use core::fmt;
use core::time::Duration;

use super::chunks::{Chunk, Kind};
pub use builder::BfcBuilder;
pub use offsets::{Core, Slot};
use state::State;

use crate::base::debug::Name;
use crate::base::stats::{Peaks, Stats};
use crate::sys::biased::Lock;
use crate::sys::sync::AtomicU32;
use crate::toolkit::error::{AllocError, Misuse};
use crate::toolkit::hooks::Hooks;
use crate::toolkit::inventory::{Inventory, Piece};
use crate::toolkit::rounder::{MultipleOf, Rounder};
use crate::toolkit::source::{Mapped, Source};
use crate::toolkit::supplier::{Allocation, Location, Supplier};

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
    state: Lock<State>,
    /// Counts the changes that sleepers wait for.
    changes: AtomicU32,
    pub(crate) supplier: Supplier<S, R>,
    fixed: bool,
    /// Whether the source can place a region beside another.
    contiguous: bool,
    retry: Duration,
    hooks: Hooks,
}

impl<S: Source, R: Rounder> Bfc<S, R> {
    /// The address of a new block. `align` is a power of two. A size of 0 counts as 1.
    #[inline]
    pub fn alloc(&self, size: usize, align: usize) -> Result<usize, AllocError> {
        self.grant(size, align).map(|grant| grant.address)
    }

    /// Frees the block at `address`. If there is none, the error says what is there instead.
    ///
    /// # Safety
    /// If a live block starts at `address`, it is the caller's, and is not used again.
    #[inline]
    pub unsafe fn free(&self, address: usize) -> Result<(), Misuse> {
        let mut state = self.state.lock();
        state.free(address)?;
        self.wake_sleepers(&state);
        Ok(())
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
        let state = self.state.lock();
        Ok(piece(&state.chunks.table[state.block(address)?]))
    }

    /// The region of the block at `address`, and its offset there.
    #[inline]
    pub fn locate(&self, address: usize) -> Result<Location, Misuse> {
        let state = self.state.lock();
        state.block(address)?;
        Ok(state.regions[state.regions_below(address + 1) - 1].locate(address))
    }

    /// The arena's name.
    pub fn name(&self) -> &Name {
        &self.supplier.name
    }

    /// The arena's source.
    pub fn source(&self) -> &S {
        &self.supplier.source
    }

    /// Everything that the arena holds: the full report to print after a failure.
    pub fn inventory(&self) -> Inventory {
        Inventory::take(self.supplier.name, self.state.lock(), |state, add| {
            let chunks = state.chunks.upward(state.chunks.lowest()).map(|(_, chunk)| chunk);
            chunks.filter(|chunk| chunk.kind != Kind::Gap).map(piece).for_each(add);
            state.stats(self.supplier.limit)
        })
    }

    /// Starts the peaks and the largest allocation afresh.
    pub fn reset_peaks(&self) {
        let state = &mut *self.state.lock();
        state.peaks = Peaks::starting_at(state.stats(None));
    }

    /// What the arena holds, and has held.
    pub fn stats(&self) -> Stats {
        self.state.lock().stats(self.supplier.limit)
    }

    /// Panics unless the arena's tables agree with each other. It takes time for every chunk.
    pub fn check_invariants(&self) {
        let state = self.state.lock();
        let chunks = &state.chunks;
        chunks.check_invariants();
        let all = chunks.upward(chunks.lowest());
        let used = all.filter(|(_, chunk)| chunk.kind == Kind::Used);
        let indexed = used.inspect(|&(id, chunk)| assert_eq!(state.block(chunk.address), Ok(id)));
        assert_eq!(indexed.count(), state.index.iter(&chunks.table).count());
        assert!(state.regions.is_sorted_by(|lower, upper| lower.end() <= upper.address));
        assert_eq!(state.regions.iter().map(|region| region.size).sum::<usize>(), chunks.capacity);
        assert!(chunks.capacity + state.errands.in_transit <= self.supplier.ceiling());
        assert!(state.least_retained <= chunks.retained());
    }

    #[inline(always)]
    pub(crate) fn grant(&self, size: usize, align: usize) -> Result<Allocation, AllocError> {
        let rounded = self.supplier.block_size(size, align);
        let quick = rounded.ok().and_then(|rounded| self.take_quickly(size, rounded, align));
        quick.map_or_else(|| self.persist(size, align), Ok)
    }

    /// Grows, then runs the hooks, then waits for other threads, and then reports the failure.
    #[cold]
    fn persist(&self, size: usize, align: usize) -> Result<Allocation, AllocError> {
        let outcome = self.supplier.block_size(size, align).and_then(|rounded| {
            let attempt = |retry| self.take_slowly(size, rounded, align, retry);
            match self.hooks.persist(size, || attempt(Duration::ZERO)) {
                Err(_) if !self.retry.is_zero() => attempt(self.retry),
                outcome => outcome,
            }
        });
        outcome.map_err(|cause| AllocError::report(*self.name(), size, align, cause, self.stats()))
    }

    #[inline(always)]
    fn take_quickly(&self, requested: usize, size: usize, align: usize) -> Option<Allocation> {
        let mut state = self.state.lock();
        let grant = state.take(requested, size, align)?;
        if !grant.fresh.is_empty() {
            self.note_growth(state, grant.address, grant.fresh.clone());
        }
        Some(grant)
    }

    /// On success, returns how many of the block's new bytes have no pages yet.
    fn resize_block(&self, address: usize, requested: usize) -> Result<Option<usize>, Misuse> {
        let Ok(size) = self.supplier.block_size(requested, 1) else { return Ok(None) };
        let mut state = self.state.lock();
        let mut id = state.block(address)?;
        let reach = state.chunks.table[id].size + state.chunks.free_above(id);
        if size > reach {
            if !self.extend(&mut state, address + reach, size - reach) {
                return Ok(None);
            }
            id = state.block(address)?;
        }
        let fresh = state.chunks.fresh;
        if state.chunks.resize(id, size).is_none() {
            return Ok(None);
        }
        let fresh = fresh - state.chunks.fresh;
        state.chunks.table[id].requested = requested;
        state.note_use(size);
        self.wake_sleepers(&state);
        self.note_growth(state, address, address + size - fresh..address + size);
        Ok(Some(fresh))
    }
}

fn piece(chunk: &Chunk) -> Piece {
    let (requested, id) =
        if chunk.kind == Kind::Used { (chunk.requested, chunk.serial) } else { (0, 0) };
    Piece { address: chunk.address, size: chunk.size, requested, id }
}

impl<S: Source, R: Rounder> Drop for Bfc<S, R> {
    fn drop(&mut self) {
        for &region in self.state.get_mut().regions.iter().rev() {
            // SAFETY: blocks last only as long as their arena.
            unsafe { self.supplier.release(region) };
        }
    }
}

impl<S: Source, R: Rounder> fmt::Debug for Bfc<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.supplier.name;
        f.debug_struct("Bfc").field("name", name).field("stats", &self.stats()).finish()
    }
}
