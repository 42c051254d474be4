//! All that a pool's lock protects.

use super::buffers::{BufferId, Buffers};
use super::room::Room;
use crate::base::stats::{Peaks, Stats};
use crate::toolkit::arenas::Charge;
use crate::toolkit::checked_source::Region;

pub(super) struct State {
    pub buffers: Buffers,
    pub room: Room,
    pub puts: u64,
    pub peaks: Peaks,
    pub misses: u64,
    pub evictions: u64,
    pub evicted_bytes: u64,
    /// The bytes that threads are fetching from the source. They count towards the limit.
    pub promised: usize,
    pub idle_taken_at: u64,
    pub charge: Charge,
    /// What the buffers may add up to: more than the limit, if that has been lowered.
    pub highest_ceiling: usize,
}

impl State {
    pub(super) fn new(buffers: Buffers, room: Room, charge: Charge) -> Self {
        Self {
            buffers,
            room,
            puts: 0,
            peaks: Peaks::default(),
            misses: 0,
            evictions: 0,
            evicted_bytes: 0,
            promised: 0,
            idle_taken_at: 0,
            charge,
            highest_ceiling: 0,
        }
    }

    /// Every buffer that was put has been hit, has been evicted, or is still idle.
    pub(super) fn hits(&self) -> u64 {
        self.puts - self.evictions - self.buffers.idle_buffers as u64
    }

    #[inline(always)]
    pub(super) fn in_use(&self) -> usize {
        self.buffers.bytes - self.buffers.idle_bytes
    }

    #[inline(always)]
    pub(super) fn note_use(&mut self, size: usize) {
        self.peaks.note_block(size, self.in_use());
    }

    #[inline(always)]
    pub(super) fn overfull(&self) -> bool {
        self.buffers.idle_buffers > self.room.buffers || self.buffers.idle_bytes > self.room.bytes
    }

    /// Makes a live buffer idle.
    #[inline(always)]
    pub(super) fn put(&mut self, id: BufferId) {
        self.puts += 1;
        self.buffers.make_idle(id, self.puts);
    }

    /// Forgets the buffer that has been idle for longest, and counts it as evicted.
    pub(super) fn remove_oldest(&mut self) -> Option<Region> {
        let (oldest, _) = self.buffers.idle().next()?;
        let region = self.buffers.remove(oldest);
        self.evictions += 1;
        self.evicted_bytes += region.size as u64;
        Some(region)
    }

    /// The bytes that count towards the limits.
    pub(super) fn held(&self) -> usize {
        self.buffers.bytes + self.promised
    }

    pub(super) fn settle_charge(&mut self) {
        self.charge.settle(self.held());
    }

    /// Counts buffers that stayed idle since the last call. Buffers of different sizes that take
    /// turns keep the total high, yet all are needed.
    pub(super) fn take_idle(&mut self) -> usize {
        let last_call = core::mem::replace(&mut self.idle_taken_at, self.puts);
        self.idle_since(last_call).sum()
    }

    pub(super) fn stats(&self, limit: Option<usize>) -> Stats {
        let buffers = &self.buffers;
        Stats {
            allocations: self.hits() + self.misses,
            in_use: self.in_use(),
            limit,
            reserved: buffers.bytes,
            resident: buffers.bytes,
            cached: buffers.idle_bytes,
            metadata: buffers.metadata(),
            largest_free_block: self.idle_since(u64::MAX).max().unwrap_or(0),
            ..self.peaks.stats()
        }
    }

    /// The sizes of the buffers that have been idle since put number `put`.
    pub(super) fn idle_since(&self, put: u64) -> impl Iterator<Item = usize> {
        let idle = self.buffers.idle().map(|(_, buffer)| buffer);
        idle.take_while(move |buffer| buffer.idle_since <= put).map(|buffer| buffer.region.size)
    }
}
