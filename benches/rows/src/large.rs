//! Medium and large blocks, where page faults, copying and zeroing decide the time.

use std::hint::black_box;

use allocator_api2::alloc::Global;
use fastrand::Rng;

use crate::block::{Block, CACHE_LINE, PAGE, page_offsets, tags};
use crate::sizes::{KIB, MIB, Sizes};
use crate::{Checksum, Outcome, timed};

/// Random replacement among 256 live blocks of 1 to 128 KiB.
pub fn medium() -> Outcome {
    replace_touched(256, &Sizes::between(KIB, 128 * KIB), 1_500_000)
}

/// Random replacement among 16 live blocks of 128 KiB to 16 MiB.
pub fn large() -> Outcome {
    replace_touched(16, &Sizes::between(128 * KIB, 16 * MIB), 3_000)
}

fn replace_touched(live: usize, sizes: &Sizes, count: usize) -> Outcome {
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(1), Checksum::default());
        let block = |random| -> Block { Block::touched(sizes.pick(random), random) };
        let mut slots: Vec<_> = (0..live).map(|_| block(rng.u64(..))).collect();
        for _ in 0..count {
            let random = rng.u64(..);
            let slot = &mut slots[random as usize & (live - 1)];
            sum.add(slot.tag());
            *slot = block(random);
        }
        sum
    })
}

/// Four vectors at a time grow side by side, by doubling, to between 256 B and 1 MiB.
pub fn vec_growth() -> Outcome {
    grow::<4>(&Sizes::between(256, MIB), 8_000)
}

/// Two vectors at a time grow to between 4 and 64 MiB.
pub fn vec_growth_huge() -> Outcome {
    grow::<2>(&Sizes::between(4 * MIB, 64 * MIB), 16)
}

/// Each vector is extended through `reserve`, as `extend` does it, but only a word per page is
/// written: filling every byte would take longer than the growth.
fn grow<const VECTORS: usize>(lengths: &Sizes, rounds: usize) -> Outcome {
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(1), Checksum::default());
        for _ in 0..rounds {
            let goals: [_; VECTORS] = std::array::from_fn(|_| lengths.pick(rng.u64(..)));
            let mut vectors = goals.map(|_| Vec::<std::mem::MaybeUninit<u8>>::new());
            let mut length = 16;
            while goals.iter().any(|&goal| length < 2 * goal) {
                for (vector, goal) in vectors.iter_mut().zip(goals) {
                    let (old, new) = (vector.len(), length.min(goal));
                    vector.resize_with(new, std::mem::MaybeUninit::uninit);
                    for offset in page_offsets(new - old) {
                        vector[old + offset].write(goal as u8);
                    }
                }
                length *= 2;
            }
            for vector in black_box(&vectors) {
                // SAFETY: the first step wrote the first byte.
                sum.add(unsafe { vector[0].assume_init() }.into());
            }
        }
        sum
    })
}

/// Zeroed buffers of 4 KiB to 16 MiB, four live. Half are used throughout, half only in their
/// first eighth, as a read buffer or a sparse table is.
pub fn zeroed() -> Outcome {
    let sizes = Sizes::between(PAGE, 16 * MIB);
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(1), Checksum::default());
        let mut live: [Vec<u8>; 4] = Default::default();
        for round in 0..1_000 {
            let size = sizes.pick(rng.u64(..));
            let mut buffer = black_box(vec![0u8; size]);
            let used = if rng.bool() { size } else { size / 8 };
            for offset in page_offsets(used - 1) {
                buffer[offset] = 1;
                sum.add(u64::from(buffer[offset + 1]) + 1);
            }
            live[round % live.len()] = black_box(buffer);
        }
        sum
    })
}

type Tensor = Block<Global, CACHE_LINE>;

/// Training steps of a 12-layer network whose batch size changes at every step. The forward pass
/// keeps each activation; the backward pass frees them in reverse and makes gradients.
pub fn tensor() -> Outcome {
    const WIDTHS: [usize; 13] =
        [768, 3072, 768, 2304, 768, 3072, 1024, 4096, 1024, 512, 256, 1000, 10];
    const RANK: usize = 64;
    let matrix = |rows: usize, columns: usize| {
        Tensor::touched(rows * columns * size_of::<f32>(), (rows ^ columns) as u64)
    };
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(1), Checksum::default());
        let mut weights = WIDTHS.map(|width| matrix(RANK, width));
        for _ in 0..300 {
            let batch = rng.usize(16..=512);
            let mut activations = Vec::new();
            for width in WIDTHS {
                let (linear, statistics) = (matrix(batch, width), matrix(batch, 2));
                activations.push(matrix(batch, width));
                sum.merge(tags([&linear, &statistics]));
            }
            let mut gradient = matrix(batch, 1);
            for (width, weight) in WIDTHS.into_iter().zip(&mut weights).rev() {
                let weight_gradient = matrix(RANK, width);
                sum.merge(tags([&gradient, &weight_gradient, &*weight]));
                gradient = matrix(batch, width);
                *weight = matrix(RANK, width);
                sum.merge(tags(&activations.pop()));
            }
        }
        sum
    })
}

/// 128 buffers take turns to grow by exactly 4 KiB, to 128 MiB in all.
pub fn side_by_side() -> Outcome {
    const BUFFERS: usize = 128;
    timed(|| {
        let mut buffers = vec![Vec::<u8>::new(); BUFFERS];
        for step in 0..128 * MIB / BUFFERS / PAGE {
            for (index, buffer) in buffers.iter_mut().enumerate() {
                buffer.reserve_exact(PAGE);
                buffer.resize(buffer.len() + PAGE, (step + index) as u8);
            }
        }
        let mut sum = Checksum::default();
        for buffer in black_box(&buffers) {
            page_offsets(buffer.len()).for_each(|offset| sum.add(buffer[offset].into()));
        }
        sum
    })
}

/// Tables of 64 equal columns are read row by row. Columns that all start at the same offset in a
/// page compete for one cache set.
pub fn columns() -> Outcome {
    const COLUMNS: u64 = 64;
    const VALUES_READ: u64 = 12_000_000;
    timed(|| {
        let mut sum = Checksum::default();
        for rows in [5_000, 8_192, 12_000, 40_000] {
            let column = |index| (0..rows).map(|row| row ^ index).collect();
            let table: Vec<Vec<u64>> = (0..COLUMNS).map(column).collect();
            for _ in 0..VALUES_READ / (COLUMNS * rows) {
                for row in 0..rows as usize {
                    black_box(&table).iter().for_each(|column| sum.add(column[row]));
                }
            }
        }
        sum
    })
}
