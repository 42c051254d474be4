//! Choosing a shape. A value that a list repeats is that much more likely.

use std::time::Duration;

use fastrand::Rng;

use super::{Kind, Order, Origin, Pattern, Phase, Shape};
use crate::{KIB, MIB, PAGE};

/// These keep a phase quick, and its peak bearable where the allocator makes everything resident.
const MOST_BLOCKS: usize = 400_000;
const MOST_ADDRESS_SPACE: usize = 768 * MIB;

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Shape {
    pub fn from_seed(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let threads = pick(random, &[1, 1, 1, 1, 2, 2, 4, 8, 24, 96]);
        let phases = pick(random, &[1, 1, 2, 2, 3]);
        Self {
            seed,
            threads,
            threads_stay: random.bool(),
            phases: (0..phases).map(|_| Phase::choose(random, threads)).collect(),
            ends_with_light_load: random.bool(),
        }
    }
}

impl Phase {
    fn choose(random: &mut Rng, threads: usize) -> Self {
        let kinds = pick(random, &[1, 1, 2, 3]);
        let written = pick(random, &[16, 48, 72, 96, 160]) * MIB;
        Self {
            kinds: (0..kinds).map(|_| Kind::choose(random, written, kinds * threads)).collect(),
            is_interleaved: random.bool(),
            replaced_percent: pick(random, &[0, 0, 0, 30, 100]),
            order: pick(random, &[Order::OldestFirst, Order::NewestFirst, Order::Random]),
            is_freed_by_neighbour: threads > 1 && random.usize(..3) == 0,
            survivor_period: pick(random, &[None, None, None, Some(4), Some(40), Some(600)]),
            rounds: pick(random, &[1, 1, 1, 2, 3]),
            pause: Duration::from_millis(pick(random, &[0, 0, 0, 30, 300, 1200])),
        }
    }
}

impl Kind {
    /// One of `parts` equal parts of a phase that writes about `written` bytes.
    fn choose(random: &mut Rng, written: usize, parts: usize) -> Self {
        use {Origin::*, Pattern::*};

        let origins = [
            Plain,
            Plain,
            Plain,
            Zeroed,
            Zeroed,
            ZeroedAndReadFirst,
            GrownByDoubling,
            GrownInSteps,
        ];
        let origin = pick(random, &origins);
        let power = 1 << random.u32(4..27);
        let size = if random.bool() { power } else { power + random.usize(..power) };
        // Programs fill their small objects, and grow a buffer because they have filled it.
        let is_full = size < 16 * KIB || matches!(origin, GrownByDoubling | GrownInSteps);
        let written_percent =
            if is_full { 100 } else { pick(random, &[0, 1, 5, 25, 50, 75, 100, 100, 100]) };
        let pattern = match written_percent {
            100 => Start,
            _ => pick(random, &[Start, Start, End, Strided, Scattered]),
        };
        // A read takes a page fault as a write does, though a cheaper one.
        let cost_percent = written_percent.max(if origin == ZeroedAndReadFirst { 40 } else { 0 });
        let affordable = (written * 100 / cost_percent.max(1)).min(MOST_ADDRESS_SPACE) / parts;
        let largest = size.min(affordable);
        let smallest = (largest / pick(random, &[1, 1, 2, 16])).max(8);
        let mean = smallest.midpoint(largest);
        let by_first_pages = written / parts / mean.min(PAGE);
        let count = (affordable / mean).min(by_first_pages).min(MOST_BLOCKS / parts);
        Self { count, smallest, largest, origin, pattern, written_percent }
    }
}
