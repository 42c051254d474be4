//! All that a pool's lock protects.

use super::room::Room;
use super::shelves::Shelves;
use crate::base::stats::{Peaks, Stats};

pub(super) struct State {
    pub shelves: Shelves,
    pub room: Room,
    pub puts: u64,
    pub peaks: Peaks,
    pub misses: u64,
    pub evictions: u64,
    pub evicted_bytes: u64,
    /// The bytes that threads are fetching from the source. They count towards the limit.
    pub promised: usize,
    pub idle_taken_at: u64,
}

impl State {
    pub(super) fn new(shelves: Shelves, room: Room) -> Self {
        Self {
            shelves,
            room,
            puts: 0,
            peaks: Peaks::default(),
            misses: 0,
            evictions: 0,
            evicted_bytes: 0,
            promised: 0,
            idle_taken_at: 0,
        }
    }

    /// Every buffer that was put has been hit, has been evicted, or is still idle.
    pub(super) fn hits(&self) -> u64 {
        self.puts - self.evictions - self.shelves.idle_buffers as u64
    }

    #[inline(always)]
    pub(super) fn in_use(&self) -> usize {
        self.shelves.bytes - self.shelves.idle_bytes
    }

    #[inline(always)]
    pub(super) fn note_use(&mut self, size: usize) {
        self.peaks.note_block(size, self.in_use());
    }

    #[inline(always)]
    pub(super) fn overfull(&self) -> bool {
        self.shelves.idle_buffers > self.room.buffers || self.shelves.idle_bytes > self.room.bytes
    }

    pub(super) fn stats(&self, limit: Option<usize>) -> Stats {
        let shelves = &self.shelves;
        Stats {
            allocations: self.hits() + self.misses,
            in_use: self.in_use(),
            limit,
            reserved: shelves.bytes,
            resident: shelves.bytes,
            cached: shelves.idle_bytes,
            metadata: shelves.metadata(),
            largest_free_block: self.idle_since(u64::MAX).max().unwrap_or(0),
            ..self.peaks.stats()
        }
    }

    /// The sizes of the buffers that have been idle since put number `put`.
    pub(super) fn idle_since(&self, put: u64) -> impl Iterator<Item = usize> {
        let idle = self.shelves.idle().map(|(_, buffer)| buffer);
        idle.take_while(move |buffer| buffer.idle_since <= put).map(|buffer| buffer.region.size)
    }
}
