//! 64 threads for a long time: every block keeps its contents, and the resident size stays flat.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use crate::support::{MIB, Random, resident};

const THREADS: u64 = 64;
const SHARED_BLOCKS: usize = 1 << 15;
const OWN_BLOCKS: usize = 256;
/// A worker's thread exits after so many steps, and a new one takes over its blocks.
const STEPS_PER_THREAD: u64 = 20_000;

/// Words that count up from a number of the block's own, so that any two blocks differ.
#[derive(Default)]
struct Block {
    first: u64,
    words: Vec<u64>,
}

impl Block {
    fn new(random: &mut Random, len: usize) -> Self {
        let mut block = Self { first: random.0, words: Vec::new() };
        if random.below(8) == 0 {
            block.words = vec![0; len];
            assert!(block.words.iter().all(|&word| word == 0), "{len} words are not zero");
            block.words.clear();
        }
        block.resize(len);
        block
    }

    fn resize(&mut self, len: usize) {
        let first = self.first;
        self.words.truncate(len);
        self.words.extend((self.words.len()..len).map(|at| first.wrapping_add(at as u64)));
        self.words.shrink_to_fit();
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let changed = |(at, word): (usize, &u64)| word ^ self.first.wrapping_add(at as u64);
        let changes = self.words.iter().enumerate().map(changed).fold(0, |all, bits| all | bits);
        assert_eq!(changes, 0, "a block of {} words changed", self.words.len());
    }
}

/// Mostly small, sometimes medium and rarely large. The usual size differs from thread to thread.
fn words(random: &mut Random, usual: usize) -> usize {
    match random.below(2048) {
        0 => random.size(15, 18),
        1..16 => random.size(10, 15),
        16..1024 => random.size(0, 10),
        _ => random.size(usual, usual + 1),
    }
}

fn work(random: &mut Random, own: &mut [Block], shared: &[Mutex<Block>]) {
    let usual = random.below(8);
    for _ in 0..STEPS_PER_THREAD {
        let (len, mine) = (words(random, usual), &mut own[random.below(own.len())]);
        match random.below(4) {
            0 => mine.resize(len),
            1 => mem::swap(mine, &mut shared[random.below(shared.len())].lock().unwrap()),
            _ => *mine = Block::new(random, len),
        }
    }
}

fn median(samples: &[usize]) -> usize {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}

#[test]
#[ignore = "takes 30 minutes, or SOAK_MINUTES; run it alone"]
fn soak() {
    let minutes: usize = env::var("SOAK_MINUTES").map_or(30, |it| it.trim().parse().unwrap());
    let mut random = Random(THREADS);
    let mut block = || {
        let usual = random.below(8);
        let len = words(&mut random, usual);
        Block::new(&mut random, len)
    };
    let shared: Vec<_> = (0..SHARED_BLOCKS).map(|_| Mutex::new(block())).collect();
    let (stop, steps) = (AtomicBool::new(false), AtomicU64::new(0));
    let mut samples = Vec::with_capacity(minutes);
    thread::scope(|scope| {
        let worker = |seed| {
            let mut random = Random(seed);
            let mut own: Vec<_> = (0..OWN_BLOCKS).map(|_| Block::default()).collect();
            while !stop.load(Relaxed) {
                let work = || work(&mut random, &mut own, &shared);
                thread::scope(|scope| scope.spawn(work).join()).unwrap();
                steps.fetch_add(STEPS_PER_THREAD, Relaxed);
            }
        };
        let workers: Vec<_> = (0..THREADS).map(|seed| scope.spawn(move || worker(seed))).collect();
        // By the clock: behind 64 busy threads, a second's sleep can take several.
        let started = Instant::now();
        for minute in 1..=minutes as u64 {
            let mut sizes = vec![resident()];
            while started.elapsed().as_secs() < 60 * minute {
                thread::sleep(Duration::from_secs(1));
                sizes.push(resident());
            }
            samples.push(median(&sizes));
            let (heap, steps) = (nodalloc::stats().total, steps.load(Relaxed));
            let nodalloc::Stats { in_use, cached, metadata, .. } = heap.memory;
            let sizes = [median(&sizes), in_use, cached, heap.slab_slack, metadata];
            let sizes = sizes.map(|it| it / MIB);
            println!(
                "{minute}: {steps} steps; MiB resident, live, cached, slack, metadata: {sizes:?}"
            );
            if workers.iter().any(|worker| worker.is_finished()) {
                break;
            }
        }
        stop.store(true, Relaxed);
    });
    // The first quarter warms up.
    let quarter = samples.len() / 4;
    let (early, late) =
        (median(&samples[quarter..(2 * quarter).max(1)]), median(&samples[3 * quarter..]));
    assert!(late < early + early / 10, "the resident size went from {early} to {late}");
}
