//! All that a pool's lock protects.

use super::room::Room;
use super::shelves::Shelves;
use crate::stats::Stats;

pub(super) struct State {
    pub shelves: Shelves,
    pub room: Room,
    pub hits: u64,
    pub puts: u64,
    pub peak_in_use: usize,
    pub largest_allocation: usize,
    pub misses: u64,
    pub evictions: u64,
    pub evicted_bytes: u64,
    pub peak_reserved: usize,
    /// The bytes that threads are fetching from the source. They count towards the limit.
    pub promised: usize,
    pub idle_taken_at: u64,
}

impl State {
    pub(super) fn new(shelves: Shelves, room: Room) -> Self {
        Self {
            shelves,
            room,
            hits: 0,
            puts: 0,
            peak_in_use: 0,
            largest_allocation: 0,
            misses: 0,
            evictions: 0,
            evicted_bytes: 0,
            peak_reserved: 0,
            promised: 0,
            idle_taken_at: 0,
        }
    }

    #[inline(always)]
    pub(super) fn in_use(&self) -> usize {
        self.shelves.bytes - self.shelves.idle_bytes
    }

    #[inline(always)]
    pub(super) fn note_use(&mut self, size: usize) {
        self.peak_in_use = self.peak_in_use.max(self.in_use());
        self.largest_allocation = self.largest_allocation.max(size);
    }

    #[inline(always)]
    pub(super) fn overfull(&self) -> bool {
        self.shelves.idle_buffers > self.room.buffers || self.shelves.idle_bytes > self.room.bytes
    }

    pub(super) fn stats(&self, limit: Option<usize>) -> Stats {
        let shelves = &self.shelves;
        Stats {
            allocations: self.hits + self.misses,
            in_use: self.in_use(),
            peak_in_use: self.peak_in_use,
            largest_allocation: self.largest_allocation,
            limit,
            reserved: shelves.bytes,
            peak_reserved: self.peak_reserved,
            resident: shelves.bytes,
            cached: shelves.idle_bytes,
            metadata: shelves.metadata(),
            largest_free_block: self.idle_since(u64::MAX).max().unwrap_or(0),
        }
    }

    /// The sizes of the buffers that have been idle since put number `put`.
    pub(super) fn idle_since(&self, put: u64) -> impl Iterator<Item = usize> {
        let idle = self.shelves.idle().map(|(_, buffer)| buffer);
        idle.take_while(move |buffer| buffer.idle_since <= put).map(|buffer| buffer.region.size)
    }
}
