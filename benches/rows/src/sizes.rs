//! Random block sizes that cost one table look-up, so that drawing them does not drown the allocator.

use std::hint::black_box;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

const ENTRIES: usize = 1024;

/// Sizes spread evenly on a logarithmic scale: every doubling is as likely as any other.
pub struct Sizes([u32; ENTRIES]);

impl Sizes {
    pub fn between(min: usize, max: usize) -> Self {
        let growth = max as f64 / min as f64;
        let size = |i| min as f64 * growth.powf(i as f64 / (ENTRIES - 1) as f64);
        // Opaque, so that LTO cannot drop an allocator's checks by knowing the range.
        black_box(Self(std::array::from_fn(|i| size(i).round() as u32)))
    }

    /// Uses the top bits of `random`, which leaves the low ones for picking a slot.
    #[inline]
    pub fn pick(&self, random: u64) -> usize {
        self.0[(random >> (u64::BITS - ENTRIES.ilog2())) as usize] as usize
    }
}
