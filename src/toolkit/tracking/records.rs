//! What a tracking wrapper knows: its live blocks by address, its totals and its latest events.
//!
//! A block is out of the index whenever the inner allocator works on it, since its address may go
//! to another thread as soon as it is freed or moved. Nothing here calls an allocator.

use core::time::Duration;

use allocator_api2::vec::Vec;

use crate::base::table::{Id, Index, Table, keyed_by};
use crate::sys::{self, Pages};

/// The totals of a [`Tracking`](super::Tracking) wrapper, in bytes as they were asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Totals {
    /// Successful allocations so far.
    pub allocations: u64,
    /// Requests that the budget or the inner allocator refused.
    pub failures: u64,
    /// All that has been allocated, with the growth of resized blocks.
    pub total: u64,
    /// What is allocated now.
    pub live: usize,
    /// The highest `live` since the peaks were reset.
    pub high_water: usize,
    /// The largest block since the peaks were reset.
    pub largest: usize,
}

/// A live block of a [`Tracking`](super::Tracking) wrapper.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Tracked {
    /// Which allocation made it, counting from 1. It stays the same when the block is resized.
    pub id: u64,
    /// Where it starts.
    pub address: usize,
    /// The size that was asked for.
    pub size: usize,
}

/// An allocation, a resize or a free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Change {
    /// When it happened, on the monotonic clock.
    pub time: Duration,
    /// The block's id.
    pub id: u64,
    /// The block's address.
    pub address: usize,
    /// Its size before: 0 for an allocation.
    pub before: usize,
    /// Its size afterwards: 0 for a free.
    pub after: usize,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    block: Tracked,
    chain: Id<Entry>,
}

keyed_by!(Entry, block.address, chain);

/// A request that the inner allocator is working on.
pub(super) struct Pending {
    entry: Id<Entry>,
    size: usize,
    promised: usize,
}

pub(super) struct Records {
    blocks: Option<(Table<Entry>, Index<Entry>)>,
    pub totals: Totals,
    pub budget: Option<usize>,
    /// The growth that pending requests may bring. It counts towards the budget.
    pub promised: usize,
    /// A ring, whose oldest entry is at `oldest` once it is full.
    history: Vec<Change, Pages>,
    oldest: usize,
    most_history: usize,
}

impl Records {
    pub(super) const fn new(budget: Option<usize>, most_history: usize) -> Self {
        let totals =
            Totals { allocations: 0, failures: 0, total: 0, live: 0, high_water: 0, largest: 0 };
        let history = Vec::new_in(Pages);
        Self { blocks: None, totals, budget, promised: 0, history, oldest: 0, most_history }
    }

    /// Starts to give the block at `address`, or a new one, this size. Fails beyond the budget.
    pub(super) fn begin(&mut self, address: Option<usize>, size: usize) -> Option<Pending> {
        let pending = self.try_begin(address, size);
        self.totals.failures += u64::from(pending.is_none());
        pending
    }

    fn try_begin(&mut self, address: Option<usize>, size: usize) -> Option<Pending> {
        if self.blocks.is_none() {
            self.blocks = Table::new(Entry::default()).zip(Index::new());
        }
        let before = address.and_then(|address| self.find(address)).map_or(0, |block| block.size);
        let promised = size.saturating_sub(before);
        let wanted = (self.totals.live + self.promised).checked_add(promised)?;
        if promised > 0 && self.budget.is_some_and(|budget| wanted > budget) {
            return None;
        }
        let (table, index) = self.blocks.as_mut()?;
        let entry = match address.and_then(|address| index.remove(table, address)) {
            Some(entry) => entry,
            None => table.reserve(1).map(|()| table.insert(Entry::default()))?,
        };
        self.promised += promised;
        Some(Pending { entry, size, promised })
    }

    /// Ends a request: the block is now at `address`, or else it is as it was.
    pub(super) fn end(&mut self, pending: Pending, address: Option<usize>) {
        let Pending { entry, size, promised } = pending;
        self.promised = self.promised.saturating_sub(promised);
        let Some((table, index)) = &mut self.blocks else { return };
        let before = table[entry].block;
        let mut after = before;
        if let Some(address) = address {
            self.totals.allocations += u64::from(before.id == 0);
            let id = if before.id == 0 { self.totals.allocations } else { before.id };
            after = Tracked { id, address, size };
        }
        table[entry].block = after;
        if after.size > 0 {
            index.insert(table, entry);
        } else {
            table.remove(entry);
        }
        if address.is_some() {
            self.record(after, before.size);
        }
    }

    pub(super) fn forget(&mut self, address: usize) {
        let Some((table, index)) = &mut self.blocks else { return };
        let Some(entry) = index.remove(table, address) else { return };
        let block = table[entry].block;
        table.remove(entry);
        self.record(Tracked { size: 0, ..block }, block.size);
    }

    fn record(&mut self, Tracked { id, address, size: after }: Tracked, before: usize) {
        let totals = &mut self.totals;
        totals.total += after.saturating_sub(before) as u64;
        totals.live = totals.live - before + after;
        totals.high_water = totals.high_water.max(totals.live);
        totals.largest = totals.largest.max(after);
        if self.most_history == 0 {
            return;
        }
        let change = Change { time: sys::now(), id, address, before, after };
        let unfilled = self.most_history - self.history.len();
        let more = if self.history.is_empty() { unfilled.min(4096) } else { 1 };
        if unfilled > 0 && self.oldest == 0 && self.history.try_reserve(more).is_ok() {
            self.history.push(change);
        } else if let Some(oldest) = self.history.get_mut(self.oldest) {
            *oldest = change;
            self.oldest = (self.oldest + 1) % self.history.len();
        }
    }

    pub(super) fn find(&self, address: usize) -> Option<Tracked> {
        let (table, index) = self.blocks.as_ref()?;
        Some(table[index.find(table, address)?].block)
    }

    pub(super) fn live(&self) -> impl Iterator<Item = Tracked> {
        let entries = self.blocks.iter().flat_map(|(table, index)| index.iter(table));
        entries.map(|(_, entry)| entry.block)
    }

    pub(super) fn history(&self) -> impl Iterator<Item = Change> {
        let (newer, older) = self.history.split_at(self.oldest);
        older.iter().chain(newer).copied()
    }

    pub(super) fn metadata(&self) -> usize {
        let blocks = self.blocks.as_ref().map_or(0, |(table, index)| table.bytes() + index.bytes());
        blocks + size_of_val(self.history.as_slice())
    }
}
