//! Small blocks on one thread. Rows that take a heap also serve to time the placement handles.

use std::hint::black_box;

use allocator_api2::alloc::{Allocator, Global};
use fastrand::Rng;

use crate::block::{Block, tags};
use crate::sizes::Sizes;
use crate::{Checksum, Outcome, timed};

/// Allocates, reads and frees one 64-byte block at a time.
pub fn pair(heap: impl Allocator + Copy) -> Outcome {
    pairs(heap, 25_000_000, || 64)
}

/// The same with sizes from 8 B to 1 KiB.
pub fn pair_mixed(heap: impl Allocator + Copy) -> Outcome {
    pairs(heap, 15_000_000, random_sizes(8, 1024))
}

/// Allocates 1,000 64-byte blocks, then reads and frees them, oldest first.
pub fn batch(heap: impl Allocator + Copy) -> Outcome {
    batches::<1000>(heap, 15_000, || 64)
}

/// The same with sizes from 8 B to 1 KiB.
pub fn batch_mixed(heap: impl Allocator + Copy) -> Outcome {
    batches::<1000>(heap, 8_000, random_sizes(8, 1024))
}

pub(crate) fn random_sizes(min: usize, max: usize) -> impl FnMut() -> usize {
    let (sizes, mut rng) = (Sizes::between(min, max), Rng::with_seed(1));
    move || sizes.pick(rng.u64(..))
}

fn pairs(heap: impl Allocator + Copy, count: u64, mut size: impl FnMut() -> usize) -> Outcome {
    timed(move || {
        let mut sum = Checksum::default();
        for tag in 0..count {
            let block = Block::<_>::new_in(size(), tag, heap);
            // Stands for the block's use: an inlined free cannot be merged with its allocation.
            black_box(block.address());
            sum.add(block.tag());
        }
        sum
    })
}

pub(crate) fn batches<const BLOCKS: u64>(
    heap: impl Allocator + Copy,
    count: u64,
    mut size: impl FnMut() -> usize,
) -> Outcome {
    timed(move || {
        let mut sum = Checksum::default();
        let mut blocks = Vec::new();
        for round in 0..count {
            blocks.extend((round..round + BLOCKS).map(|tag| Block::<_>::new_in(size(), tag, heap)));
            blocks.drain(..).for_each(|block| sum.add(block.tag()));
        }
        sum
    })
}

struct Tree {
    value: u64,
    children: Option<(Box<Tree>, Box<Tree>)>,
}

impl Tree {
    fn build(depth: u32, value: u64) -> Box<Self> {
        let child = |side| Self::build(depth - 1, 2 * value + side);
        let children = (depth > 0).then(|| (child(0), child(1)));
        Box::new(Self { value, children })
    }

    fn total(&self) -> u64 {
        let below = |(left, right): &(Box<Self>, Box<Self>)| left.total() + right.total();
        self.value + self.children.as_ref().map_or(0, below)
    }
}

/// Builds, walks and drops binary trees of 31 to 131,071 nodes, beside one that stays.
pub(crate) fn tree() -> Outcome {
    timed(|| {
        let mut sum = Checksum::default();
        let lasting = Tree::build(16, 1);
        for depth in [4, 8, 12, 16] {
            for value in 0..1 << (20 - depth) {
                sum.add(black_box(Tree::build(depth, value)).total());
            }
        }
        sum.add(lasting.total());
        sum
    })
}

/// Slots of live blocks, replaced at random. A block is freed unread, as a dropped `String` is.
pub(crate) struct WorkingSet<'a, A: Allocator = Global> {
    slots: Vec<Block<A>>,
    sizes: &'a Sizes,
    rng: Rng,
    heap: A,
}

impl<'a, A: Allocator + Copy> WorkingSet<'a, A> {
    pub fn new(slots: usize, sizes: &'a Sizes, seed: u64, heap: A) -> Self {
        assert!(slots.is_power_of_two());
        let mut rng = Rng::with_seed(seed);
        let slots = (0..slots as u64)
            .map(|tag| Block::new_in(sizes.pick(rng.u64(..)), tag, heap))
            .collect();
        Self { slots, sizes, rng, heap }
    }

    pub fn replace(&mut self, count: usize) {
        // Locals, so that they stay in registers across the allocator's calls.
        let (mut rng, sizes, heap) = (self.rng.fork(), self.sizes, self.heap);
        let slots = self.slots.as_mut_slice();
        for _ in 0..count {
            let random = rng.u64(..);
            let slot = random as usize & (slots.len() - 1);
            slots[slot] = Block::new_in(sizes.pick(random), random, heap);
        }
    }

    pub fn finish(self) -> Checksum {
        tags(&self.slots)
    }
}

pub(crate) fn churn(
    slots: usize,
    sizes: &Sizes,
    count: usize,
    heap: impl Allocator + Copy,
) -> Checksum {
    let mut set = WorkingSet::new(slots, sizes, 1, heap);
    set.replace(count);
    set.finish()
}

/// Random replacement among 1,024 live blocks of 16 to 512 B.
pub fn replace_small(heap: impl Allocator + Copy) -> Outcome {
    let sizes = Sizes::between(16, 512);
    timed(|| churn(1024, &sizes, 12_000_000, heap))
}

/// Random replacement among two million live blocks of 16 to 128 B.
pub(crate) fn replace_huge() -> Outcome {
    let sizes = Sizes::between(16, 128);
    timed(|| churn(1 << 21, &sizes, 1 << 21, Global))
}
