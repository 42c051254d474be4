//! A best-fit arena with coalescing.
//!
//! `chunks` is the algorithm, in safe code over plain numbers. The rest puts it behind a lock and
//! feeds it regions. The lock is never held across a call to the source or the rounder.

mod backend;
mod builder;
mod chunks;
mod errands;
mod growth;
mod huge;
mod release;
mod state;

use core::fmt;
use core::time::Duration;

pub use builder::BfcBuilder;
use state::State;

use crate::error::Misuse;
use crate::rounder::{MultipleOf, Rounder};
use crate::source::{Mapped, Source};
use crate::stats::Stats;
use crate::supplier::{Grant, Supplier};
use crate::sys::Lock;
use crate::sys::sync::AtomicU32;

/// A thread-safe arena that cuts each block from the smallest free chunk that fits, and merges
/// what is freed. Both take constant time. Dropping it returns every region to its source.
pub struct Bfc<S: Source = Mapped, R: Rounder = MultipleOf> {
    state: Lock<State>,
    /// Counts the changes that sleepers wait for.
    changes: AtomicU32,
    supplier: Supplier<S, R>,
    fixed: bool,
    /// Whether the source can place a region beside another.
    contiguous: bool,
    retry: Duration,
}

impl<S: Source, R: Rounder> Bfc<S, R> {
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
        let used = all.filter(|(_, chunk)| chunk.kind == chunks::Kind::Used);
        let indexed = used.inspect(|&(id, chunk)| assert_eq!(state.block(chunk.address), Ok(id)));
        assert_eq!(indexed.count(), state.index.len());
        assert!(state.regions.is_sorted_by(|lower, upper| lower.end() <= upper.address));
        assert_eq!(state.regions.iter().map(|region| region.size).sum::<usize>(), chunks.capacity);
        assert!(chunks.capacity + state.errands.in_transit <= self.supplier.ceiling());
        assert!(state.least_retained <= chunks.retained());
    }

    #[inline(always)]
    fn take_quickly(&self, requested: usize, size: usize, align: usize) -> Option<Grant> {
        let mut state = self.state.lock();
        let grant = state.take(requested, size, align)?;
        if !grant.fresh.is_empty() {
            self.note_growth(&mut state);
        }
        Some(grant)
    }

    #[inline(always)]
    fn free_block(&self, address: usize) -> Result<(), Misuse> {
        let mut state = self.state.lock();
        state.free(address)?;
        self.wake_sleepers(&state);
        Ok(())
    }

    /// On success, returns how many of the block's new bytes have no pages yet.
    fn resize_block(&self, address: usize, requested: usize) -> Result<Option<usize>, Misuse> {
        let Ok(size) = self.supplier.block_size(requested, 1) else { return Ok(None) };
        let state = &mut self.state.lock();
        let mut id = state.block(address)?;
        let reach = state.chunks.table[id].size + state.chunks.free_above(id);
        if size > reach {
            if !self.extend(state, address + reach, size - reach) {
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
        self.wake_sleepers(state);
        self.note_growth(state);
        Ok(Some(fresh))
    }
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
