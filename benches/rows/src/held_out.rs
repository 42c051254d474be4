//! Workloads of other shapes than the main rows. Do not tune to these: their use is to show whether
//! a gain on the main rows carries over.

use std::collections::{BTreeMap, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, Mutex};

use allocator_api2::alloc::Global;
use fastrand::Rng;

use crate::block::{Block, PAGE, page_offsets, tags};
use crate::sizes::{KIB, MIB, Sizes};
use crate::threads::pipeline;
use crate::{Checksum, Outcome, in_parallel, timed, workers};

/// An ordered map of strings to lists of strings is edited, and cloned for each snapshot.
pub fn string_map() -> Outcome {
    let text = "the quick brown fox jumps over the lazy dog ".repeat(4);
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(2), Checksum::default());
        let mut map = BTreeMap::<String, Vec<String>>::new();
        let mut snapshots = VecDeque::new();
        for _ in 0..150 {
            for _ in 0..500 {
                let key = format!("user/{}", rng.u32(..3_000));
                if rng.u8(..8) == 0 {
                    sum.add_hash(map.remove(&key));
                } else {
                    let value = text[..rng.usize(1..text.len())].to_owned();
                    map.entry(key).or_default().push(value);
                }
            }
            snapshots.truncate(2);
            snapshots.push_front(map.clone());
        }
        sum.add_hash(snapshots);
        sum
    })
}

/// Blocks of 8 B to 2 KiB, most short-lived and a few long-lived, each read before it is freed.
pub fn lifetimes() -> Outcome {
    const HORIZON: usize = 1 << 14;
    let (sizes, lifetimes) = (Sizes::between(8, 2 * KIB), Sizes::between(1, HORIZON - 1));
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(2), Checksum::default());
        let mut calendar: Vec<Vec<Block>> = (0..HORIZON).map(|_| Vec::new()).collect();
        for now in 0..400_000 {
            for _ in 0..8 {
                let random = rng.u64(..);
                let block = Block::new_in(sizes.pick(random), random, Global);
                calendar[(now + lifetimes.pick(random << 32)) % HORIZON].push(block);
            }
            sum.merge(tags(&std::mem::take(&mut calendar[now % HORIZON])));
        }
        sum
    })
}

/// Threads replace the reference-counted values of a shared cache, so any thread frees any block.
pub fn shared_cache() -> Outcome {
    const SLOTS: usize = 1 << 13;
    let lengths = Sizes::between(2, 96);
    let cache: Vec<_> = (0..SLOTS).map(|_| Mutex::new(Arc::from([0u64]))).collect();
    let worker = |seed| {
        let (mut rng, mut sum) = (Rng::with_seed(seed as u64), Checksum::default());
        for _ in 0..700_000 {
            let random = rng.u64(..);
            let value: Arc<[u64]> = std::iter::repeat_n(random, lengths.pick(random)).collect();
            let old =
                std::mem::replace(&mut *cache[random as usize % SLOTS].lock().unwrap(), value);
            sum.add(old[old.len() - 1]);
        }
        sum
    };
    timed(|| {
        let mut sum: Checksum = in_parallel(0..workers(), worker).sum();
        for slot in &cache {
            sum.add(slot.lock().unwrap()[0]);
        }
        sum
    })
}

/// Requests that each hold cache-line-aligned records and a page-aligned I/O buffer; 200 in flight.
pub fn aligned() -> Outcome {
    let (records, buffers) = (Sizes::between(24, 700), Sizes::between(PAGE, 64 * KIB));
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(2), Checksum::default());
        let mut in_flight = Vec::new();
        for tag in 0..500_000 {
            let record = |_| Block::<_, 128>::new_in(records.pick(rng.u64(..)), tag, Global);
            let request: [_; 4] = std::array::from_fn(record);
            let buffer = Block::<_, PAGE>::touched(buffers.pick(rng.u64(..)), tag);
            in_flight.push((request, buffer));
            if in_flight.len() > 200 {
                let (request, buffer) = in_flight.swap_remove(rng.usize(..200));
                sum.merge(tags(&request));
                sum.add(buffer.tag());
            }
        }
        sum
    })
}

/// A log-structured store per thread: runs of about 40 KiB merge four at a time, up to about 10 MiB.
pub fn merge_runs() -> Outcome {
    let store = |seed| {
        let (mut rng, mut sum) = (Rng::with_seed(seed as u64), Checksum::default());
        let mut levels: [Vec<Block>; 5] = Default::default();
        for tag in 0..80_000 {
            let mut run = Block::touched(rng.usize(16 * KIB..64 * KIB), tag);
            for level in &mut levels {
                level.push(run);
                if level.len() < 4 {
                    break;
                }
                let bytes = level.iter().map(Block::size).sum::<usize>();
                run = Block::touched(bytes.min(12 * MIB), tag);
                sum.merge(tags(&*level));
                level.clear();
            }
        }
        sum
    };
    timed(|| in_parallel(0..workers(), store).sum())
}

/// One thread decodes video frames of changing resolution; another scales each down and frees both.
pub fn frames() -> Outcome {
    const PIXELS: [usize; 4] = [640 * 360, 1280 * 720, 1920 * 1080, 2560 * 1440];
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(2), Checksum::default());
        let scenes = (0..150).flat_map(move |_| std::iter::repeat_n(PIXELS[rng.usize(..4)], 20));
        let frames = scenes.map(|pixels| Block::touched(3 * pixels, pixels as u64));
        pipeline(4, frames, |frame: Block| {
            let scaled = Block::touched(frame.size() / 4, frame.tag());
            sum.merge(tags([&frame, &scaled]));
        });
        sum
    })
}

/// Buffers grow to an exact size a piece at a time, are cut down and shrunk, and stay a while.
pub fn grow_and_shrink() -> Outcome {
    let pieces = Sizes::between(100, 60 * KIB);
    timed(|| {
        let (mut rng, mut sum) = (Rng::with_seed(2), Checksum::default());
        let mut kept = vec![Vec::<u8>::new(); 128];
        for round in 0..15_000 {
            let mut buffer = Vec::new();
            for _ in 0..rng.u32(1..24) {
                let piece = pieces.pick(rng.u64(..));
                buffer.reserve_exact(piece);
                buffer.resize(buffer.len() + piece, round as u8);
            }
            buffer.truncate(rng.usize(1..=buffer.len()));
            buffer.shrink_to_fit();
            let old = std::mem::replace(&mut kept[rng.usize(..128)], black_box(buffer));
            page_offsets(old.len()).for_each(|offset| sum.add(old[offset].into()));
        }
        sum
    })
}
