//! How much a pool keeps idle, and how that follows the workload.
//!
//! A miss after an eviction for lack of room means that more room might have saved it, so the room
//! grows. A buffer that sits through a whole period of puts was not needed, so the room shrinks.

/// The fewest puts between two looks for unused buffers.
const SHORTEST_PERIOD: u64 = 1024;

pub(super) struct Room {
    pub buffers: usize,
    pub bytes: usize,
    /// Larger buffers go straight back to the source.
    pub largest_buffer: usize,
    /// The number of the put that ends this period.
    pub review_at: u64,
    pub period_began: u64,
    least_buffers: usize,
    resizes: bool,
    overflowed: bool,
}

impl Room {
    pub(super) fn new(buffers: usize, bytes: usize, resizes: bool) -> Self {
        let review_at = if resizes { SHORTEST_PERIOD } else { u64::MAX };
        let (period_began, least_buffers, overflowed) = (0, buffers, false);
        let largest_buffer = if buffers == 0 { 0 } else { bytes };
        Self {
            buffers,
            bytes,
            largest_buffer,
            review_at,
            period_began,
            least_buffers,
            resizes,
            overflowed,
        }
    }

    pub(super) fn note_overflow(&mut self) {
        self.overflowed = true;
    }

    pub(super) fn note_miss(&mut self) {
        if core::mem::take(&mut self.overflowed) && self.resizes {
            self.buffers += 1 + self.buffers / 8;
        }
    }

    /// Ends a period, in which `unused` buffers stayed idle throughout.
    pub(super) fn review(&mut self, puts: u64, unused: usize) {
        self.buffers = self.least_buffers.max(self.buffers.saturating_sub(unused));
        self.period_began = puts;
        // Long enough for a workload that fills the room to come round several times.
        let period = 8 * self.buffers.min(u32::MAX as usize) as u64;
        self.review_at = puts + period.max(SHORTEST_PERIOD);
    }
}
