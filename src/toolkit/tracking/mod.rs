//! A wrapper that records every allocation of another allocator, and can hold it to a budget.
//!
//! The inner allocator runs outside the wrapper's lock.

mod interfaces;
mod records;

use core::fmt;
use core::ptr::NonNull;

use records::Records;
pub use records::{Change, Totals, Tracked};

use crate::sys::Pages;
use crate::sys::biased::Lock;

/// Counts and records what goes through an allocator. It is whatever `A` is: an allocator-api2
/// `Allocator`, a [`Backend`](crate::Backend) or a [`GlobalAlloc`](core::alloc::GlobalAlloc).
///
/// ```
/// use allocator_api2::{alloc::Global, vec::Vec};
/// use nodalloc::Tracking;
///
/// let step = Tracking::with_budget(Global, 1000);
/// let mut rows = Vec::<u8, _>::with_capacity_in(600, &step);
/// assert!(rows.try_reserve_exact(1001).is_err());
/// drop(rows);
/// let totals = step.totals();
/// assert_eq!((totals.live, totals.high_water, totals.failures), (0, 600, 1));
/// ```
///
/// Every call takes one lock. As the global allocator it is therefore slow under many threads, and
/// a child that is forked while other threads allocate must not allocate.
pub struct Tracking<A> {
    inner: A,
    records: Lock<Records>,
}

impl<A> Tracking<A> {
    /// How many changes are kept, unless [`with`](Self::with) says otherwise.
    pub const HISTORY: usize = 4096;

    /// Wraps `inner`, without a budget.
    pub const fn new(inner: A) -> Self {
        Self::with(inner, None, Self::HISTORY)
    }

    /// Wraps `inner`, and fails requests that would take the live bytes above `budget`.
    pub const fn with_budget(inner: A, budget: usize) -> Self {
        Self::with(inner, Some(budget), Self::HISTORY)
    }

    /// Wraps `inner`, and keeps the latest `history` changes.
    pub const fn with(inner: A, budget: Option<usize>, history: usize) -> Self {
        Self { inner, records: Lock::new(Records::new(budget, history)) }
    }

    /// The wrapped allocator.
    pub fn inner(&self) -> &A {
        &self.inner
    }

    /// Changes the budget. Live blocks stay, even above it.
    pub fn set_budget(&self, budget: Option<usize>) {
        self.records.lock().budget = budget;
    }

    /// The totals so far.
    pub fn totals(&self) -> Totals {
        self.records.lock().totals
    }

    /// Starts the high-water mark and the largest block afresh.
    pub fn reset_peaks(&self) {
        let totals = &mut self.records.lock().totals;
        (totals.high_water, totals.largest) = (totals.live, 0);
    }

    /// The live block that starts at `address`.
    pub fn block(&self, address: usize) -> Option<Tracked> {
        self.records.lock().find(address)
    }

    /// Every live block, oldest first.
    pub fn live_blocks(&self) -> Vec<Tracked> {
        let mut blocks = self.copy(|records, copy| copy.extend(records.live()));
        blocks.sort_unstable_by_key(|block| block.id);
        blocks
    }

    /// The latest changes, oldest first.
    pub fn history(&self) -> Vec<Change> {
        self.copy(|records, copy| copy.extend(records.history()))
    }

    /// Copies through pages of its own, since the global allocator may be this very wrapper.
    fn copy<T>(&self, fill: impl Fn(&Records, &mut allocator_api2::vec::Vec<T, Pages>)) -> Vec<T> {
        let mut copy = allocator_api2::vec::Vec::new_in(Pages);
        fill(&self.records.lock(), &mut copy);
        copy.into_iter().collect()
    }

    /// Runs `request`, which gives the block `old`, or a new one, this size and returns its start.
    /// Empty blocks have no address of their own, and are not recorded.
    fn track<T>(
        &self,
        old: Option<NonNull<u8>>,
        size: usize,
        request: impl FnOnce() -> Option<T>,
        start: impl FnOnce(&T) -> NonNull<u8>,
    ) -> Option<T> {
        if old.is_none() && size == 0 {
            return request();
        }
        let pending = self.records.lock().begin(old.map(|old| old.addr().get()), size)?;
        let outcome = request();
        let mut records = self.records.lock();
        records.totals.failures += u64::from(outcome.is_none());
        records.end(pending, outcome.as_ref().map(|block| start(block).addr().get()));
        outcome
    }

    fn forget(&self, start: NonNull<u8>, size: usize) {
        if size > 0 {
            self.records.lock().forget(start.addr().get());
        }
    }
}

impl<A> fmt::Debug for Tracking<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tracking").field(&self.totals()).finish()
    }
}
