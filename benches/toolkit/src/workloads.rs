//! The workloads of `tf-peer/bench.cc`, step for step, and two more. None touches its blocks.
//! Those that are timed return nanoseconds for each allocation and free.

use std::hint::black_box;
use std::time::Instant;

use crate::subjects::Subject;

pub const PAIRS: usize = 2_000_000;
pub const WIDE: [usize; 10] =
    [256, 4096, 16384, 524288, 512, 1048576, 10485760, 104857600, 1048576000, 2048576000];
pub const NARROW: [usize; 7] = [256, 4096, 16384, 4096, 512, 1024, 1024];

/// The same xorshift as the C++ side, so that both see the same trace.
pub struct Random(pub u64);

impl Default for Random {
    fn default() -> Self {
        Self(88172645463325252)
    }
}

impl Random {
    pub fn next(&mut self) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 as usize
    }

    /// From `least` up through `doublings` of it, uniform in the power of two.
    #[inline]
    pub fn size(&mut self, least: usize, doublings: usize) -> usize {
        let base = least << (self.next() % doublings);
        base + (self.next() & (base - 1))
    }
}

pub fn time(pairs: usize, work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e9 / pairs as f64
}

#[inline(never)]
pub fn cycle(subject: &mut impl Subject, sizes: &[usize]) -> f64 {
    time(PAIRS, || {
        let (sizes, mut at) = (black_box(sizes), 0);
        for _ in 0..PAIRS {
            let block = subject.allocate(sizes[at]).expect("the arena is full");
            at = if at + 1 == sizes.len() { 0 } else { at + 1 };
            subject.free(black_box(block));
        }
    })
}

/// Each step frees the block in a slot, if there is one, and puts a new one there.
#[inline(always)]
fn replace<S: Subject>(
    subject: &mut S,
    blocks: &mut [Option<S::Block>],
    steps: impl Iterator<Item = (usize, usize)>,
) {
    for (slot, size) in steps {
        if let Some(block) = blocks[slot].take() {
            subject.free(block);
        }
        blocks[slot] = Some(subject.allocate(size).expect("the arena is full"));
    }
}

fn with_slots<S: Subject, T>(
    subject: &mut S,
    count: usize,
    work: impl FnOnce(&mut S, &mut [Option<S::Block>]) -> T,
) -> T {
    let mut blocks = Vec::from_iter((0..count).map(|_| None));
    let outcome = work(subject, &mut blocks);
    blocks.into_iter().flatten().for_each(|block| subject.free(block));
    outcome
}

#[inline(never)]
pub fn ring(subject: &mut impl Subject) -> f64 {
    let steps = (0..PAIRS).map(|step| (step % 1000, NARROW[step % 7]));
    time(PAIRS, || with_slots(subject, 1000, |subject, blocks| replace(subject, blocks, steps)))
}

/// 10,000 live blocks of 256 B to 1 MiB.
#[inline(never)]
pub fn random(subject: &mut impl Subject, random: &mut Random) -> f64 {
    let steps = (0..PAIRS).map(|_| (random.next() % 10_000, random.size(256, 12)));
    time(PAIRS, || with_slots(subject, 10_000, |subject, blocks| replace(subject, blocks, steps)))
}

/// Random replacement in the first `hot` of `live` blocks of 256 B to 4 KiB, which lie scattered
/// among the rest. Filling the arena is not timed.
#[inline(never)]
pub fn crowd(subject: &mut impl Subject, live: usize, hot: usize) -> f64 {
    let random = &mut Random::default();
    with_slots(subject, live, |subject, blocks| {
        let scattered = (0..live).map(|step| step * 7919 % live);
        replace(subject, blocks, scattered.map(|slot| (slot, random.size(256, 4))));
        let mut churn = |among: usize, steps: usize| {
            let steps = (0..steps).map(|_| (random.next() % among, random.size(256, 4)));
            replace(subject, blocks, steps);
        };
        churn(live, live);
        time(PAIRS / 2, || churn(hot, PAIRS / 2))
    })
}

/// The bytes that are live at the first failure, when there are six allocations to five frees.
pub fn fill<S: Subject>(mut subject: S, seed: u64, least: usize, doublings: usize) -> usize {
    let mut random = Random(Random::default().0 ^ seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let (mut blocks, mut live) = (Vec::new(), 0);
    loop {
        if random.next() % 11 < 5 && !blocks.is_empty() {
            let (block, size) = blocks.swap_remove(random.next() % blocks.len());
            subject.free(block);
            live -= size;
        } else {
            let size = random.size(least, doublings);
            let Some(block) = subject.allocate(size) else { return live };
            blocks.push((block, size));
            live += size;
        }
    }
}
