//! How much memory a process keeps, and what giving it back costs.

use std::collections::VecDeque;
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use allocator_api2::alloc::Global;
use fastrand::Rng;

use crate::block::{Block, PAGE, blocks_of, tags};
use crate::sizes::{KIB, MIB, Sizes};
use crate::{Checksum, Outcome, os};

/// How long an allocator has to give memory back.
const GRACE: Duration = Duration::from_secs(3);
const BURST_THREADS: usize = 8;
const BURST_BYTES: usize = 1024 * MIB;

/// Written blocks of 64 B to 16 KiB, `bytes` in all.
fn mixed_blocks(bytes: usize) -> Vec<Block> {
    blocks_of(&Sizes::between(64, 16 * KIB), bytes)
}

/// Runs `work` on new threads, then `measure` while they are parked, holding what `work` returned.
fn while_parked<Held>(
    threads: usize,
    work: impl Fn() -> (Checksum, Held) + Sync,
    measure: impl FnOnce() -> Outcome,
) -> Outcome {
    let barrier = Barrier::new(threads + 1);
    thread::scope(|scope| {
        let worker = || {
            let (sum, _held) = work();
            barrier.wait();
            barrier.wait();
            sum
        };
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        barrier.wait();
        let mut outcome = measure();
        barrier.wait();
        for thread in threads {
            outcome.checksum.merge(thread.join().unwrap());
        }
        outcome
    })
}

/// The resident size and the cgroup's charge, both read before anything is allocated.
fn footprint(sum: Checksum) -> Outcome {
    let (resident, charged) = (os::resident_mib(), os::charged_mib());
    Outcome::new(sum).with("resident MiB", resident).with_optional("charged MiB", charged)
}

/// The footprint after the grace period, then the CPU time of one more idle second.
fn after_grace(sum: Checksum) -> Outcome {
    thread::sleep(GRACE);
    let (outcome, cpu_before) = (footprint(sum), os::cpu_time());
    thread::sleep(Duration::from_secs(1));
    let cpu = os::cpu_time() - cpu_before;
    outcome.with("idle CPU ms/s", cpu.as_secs_f64() * 1e3)
}

/// A program with a few small blocks.
pub fn few_blocks() -> Outcome {
    let blocks = blocks_of(&Sizes::between(16, 512), 4 * KIB);
    Outcome::new(tags(&blocks))
        .with("anonymous MiB", os::anonymous_mib())
        .with_optional("charged MiB", os::charged_mib())
}

/// Eight threads allocate 1 GiB between them, free it and park.
pub fn burst() -> Outcome {
    let all_allocated = Barrier::new(BURST_THREADS);
    let work = || {
        let blocks = mixed_blocks(BURST_BYTES / BURST_THREADS);
        all_allocated.wait();
        (tags(&blocks), ())
    };
    while_parked(BURST_THREADS, work, || after_grace(Checksum::default()))
}

/// The same, but they park first and another thread frees their blocks.
pub fn burst_remote() -> Outcome {
    let (sender, receiver) = mpsc::channel();
    let work = || {
        let blocks = mixed_blocks(BURST_BYTES / BURST_THREADS);
        sender.send(blocks).unwrap();
        (Checksum::default(), ())
    };
    while_parked(BURST_THREADS, work, || {
        after_grace(receiver.try_iter().map(|blocks| tags(&blocks)).sum())
    })
}

/// A worker allocates 512 MiB, keeps one block in 100 and parks.
pub fn survivors() -> Outcome {
    let work = || {
        let mut blocks = mixed_blocks(512 * MIB);
        let mut positions = (0..100).cycle();
        blocks.retain(|_| positions.next() == Some(0));
        blocks.shrink_to_fit();
        (tags(&blocks), blocks)
    };
    while_parked(1, work, || after_grace(Checksum::default()))
}

/// 500 threads hold 60 KiB each, in blocks of 16 B to 2 KiB.
pub fn many_threads() -> Outcome {
    let sizes = Sizes::between(16, 2 * KIB);
    let work = || {
        let blocks = blocks_of(&sizes, 60 * KIB);
        (tags(&blocks), blocks)
    };
    while_parked(500, work, || footprint(Checksum::default()))
}

/// 256 MiB stays live while each phase replaces the blocks, oldest first, with ones twice as large.
pub fn phases() -> Outcome {
    const LIVE: usize = 256 * MIB;
    let mut sum = Checksum::default();
    let mut old = VecDeque::<Block>::new();
    for size in (7..=21).map(|shift| 1 << shift) {
        let replace_two = |tag| {
            for block in old.drain(..old.len().min(2)) {
                sum.add(block.tag());
            }
            Block::touched(size, tag as u64)
        };
        old = (0..LIVE / size).map(replace_two).collect();
    }
    Outcome::new(sum)
        .with("peak MiB", os::peak_mib())
        .with_optional("peak charged MiB", os::peak_charged_mib())
}

/// Every 50 ms a worker allocates, writes and frees the same 64 MiB of buffers (4 KiB to 4 MiB).
/// Counts the pages that fault again after the first few steps.
pub fn refault() -> Outcome {
    const BYTES: usize = 64 * MIB;
    const STEPS: usize = 60;
    os::disable_huge_pages();
    let sizes = Sizes::between(PAGE, 4 * MIB);
    let step = |_| {
        thread::sleep(Duration::from_millis(50));
        tags(&blocks_of(&sizes, BYTES))
    };
    let work = |()| {
        let mut sum: Checksum = (0..4).map(step).sum();
        let before = os::faults();
        sum.merge((0..STEPS).map(step).sum());
        let share = (os::faults() - before) as f64 / (STEPS * BYTES / PAGE) as f64;
        Outcome::new(sum).with("pages refaulted %", 100.0 * share)
    };
    crate::in_parallel([()], work).next().unwrap()
}

/// A worker frees 1 GiB and parks while another thread times each of its own allocations (64 B to
/// 1 MiB). The percentile is that of the worst 50 ms, so that quiet time does not dilute a release.
pub fn release_latency() -> Outcome {
    const WINDOW: Duration = Duration::from_millis(50);
    let sizes = Sizes::between(64, MIB);
    let mut rng = Rng::with_seed(1);
    let mut slots: Vec<Block> = (0..64).map(|tag| Block::touched(64, tag)).collect();
    let mut latencies = Vec::with_capacity(1 << 21);
    let mut window = || {
        let end = Instant::now() + WINDOW;
        latencies.clear();
        while let start = Instant::now()
            && start < end
        {
            let random = rng.u64(..);
            let block = Block::new_in(sizes.pick(random), random, Global);
            latencies.push(start.elapsed());
            slots[random as usize % 64] = block;
        }
        latencies.sort_unstable();
        let percentile = |share: f64| {
            let index = (latencies.len().saturating_sub(1) as f64 * share) as usize;
            latencies.get(index).copied().unwrap_or_default()
        };
        (percentile(0.999), percentile(1.0))
    };
    window();
    let work = || (tags(&mixed_blocks(BURST_BYTES)), ());
    while_parked(1, work, || {
        let (start, mut tail, mut longest) = (Instant::now(), Duration::ZERO, Duration::ZERO);
        while start.elapsed() < GRACE {
            let (window_tail, window_longest) = window();
            (tail, longest) = (tail.max(window_tail), longest.max(window_longest));
        }
        Outcome::new(Checksum::default())
            .with("p99.9 µs", tail.as_secs_f64() * 1e6)
            .with("longest µs", longest.as_secs_f64() * 1e6)
            .with("resident MiB", os::resident_mib())
    })
}
