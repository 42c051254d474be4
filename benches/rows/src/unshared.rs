//! Medium and large blocks that stay on their thread and are written only at their start.
//!
//! Neither the memory bus nor page faults hide the allocator here. If copies of one of these rows
//! slow each other down, the allocator's threads share something.

use std::hint::black_box;

use allocator_api2::alloc::Global;
use fastrand::Rng;

use crate::block::Block;
use crate::sizes::{KIB, MIB, Sizes};
use crate::small::{batches, random_sizes};
use crate::{Checksum, Outcome, timed};

/// Allocates 2,000 blocks of 2 to 32 KiB, then frees them.
pub fn batch_medium() -> Outcome {
    batches::<2_000>(Global, 1_000, random_sizes(2 * KIB, 32 * KIB))
}

/// The same with 100 blocks of 33 to 512 KiB.
pub fn batch_large() -> Outcome {
    batches::<100>(Global, 6_000, random_sizes(33 * KIB, 512 * KIB))
}

/// Random replacement among 2,000 blocks of 1 to 128 KiB.
pub fn replace_medium() -> Outcome {
    replace::<2_000>(&Sizes::between(KIB, 128 * KIB), 2_000_000)
}

/// Random replacement among 8 blocks of 1 to 4 MiB.
pub fn replace_large() -> Outcome {
    replace::<8>(&Sizes::between(MIB, 4 * MIB), 300_000)
}

fn replace<const LIVE: usize>(sizes: &Sizes, count: usize) -> Outcome {
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(1), Checksum::default());
        let block = |random| -> Block { Block::new_in(sizes.pick(random), random, Global) };
        let mut slots: Vec<_> = (0..LIVE).map(|_| block(rng.u64(..))).collect();
        for _ in 0..count {
            let random = rng.u64(..);
            let slot = &mut slots[random as u32 as usize % LIVE];
            sum.add(slot.tag());
            *slot = block(random);
        }
        sum
    })
}

/// A buffer of 16 KiB doubles one to six times, so to at most 1 MiB, and is freed.
pub fn doubling() -> Outcome {
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(1), Checksum::default());
        for _ in 0..60_000 {
            let mut buffer = Vec::new();
            for doublings in 0..=rng.u32(1..=6) {
                buffer.reserve_exact(((16 * KIB) << doublings) - buffer.len());
                black_box(&mut buffer).push(rng.u8(..));
            }
            buffer.iter().for_each(|&byte| sum.add(byte.into()));
        }
        sum
    })
}
