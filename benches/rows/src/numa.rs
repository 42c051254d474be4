//! What placement is worth on a machine with several nodes.
//!
//! Pinned threads of the last node allocate blocks and then read them in random order, which no
//! prefetcher or cache can hide. The rows differ in what threads of the first node did before.

use fastrand::Rng;

use crate::block::{Block, blocks_of, tags};
use crate::sizes::{MIB, Sizes};
use crate::{Checksum, Outcome, in_parallel, os, timed};

/// Spread over one node's threads; more than most last-level caches hold.
const BYTES: usize = 512 * MIB;
const PASSES: usize = 8;

/// Nothing happened before: the control, where every allocator should be local.
pub fn fresh() -> Outcome {
    let (_, readers) = first_and_last_node();
    allocate_and_read(&readers, Vec::new())
}

/// Threads of the first node allocated as much, freed all but one block in 64, and exited.
pub fn reuse() -> Outcome {
    let (first, readers) = first_and_last_node();
    let _survivors = in_parallel(&first, |&cpu| {
        os::pin_to(cpu);
        let blocks = allocate(first.len()).into_iter();
        blocks.step_by(64).collect::<Vec<_>>()
    });
    allocate_and_read(&readers, Vec::new())
}

/// Threads of the first node allocated as much, and the readers start by freeing it.
pub fn handover() -> Outcome {
    let (first, readers) = first_and_last_node();
    let inherited = in_parallel(first.iter().cycle().take(readers.len()), |&cpu| {
        os::pin_to(cpu);
        allocate(readers.len())
    });
    allocate_and_read(&readers, inherited.collect())
}

/// The allowed CPUs of the lowest and of the highest node.
fn first_and_last_node() -> (Vec<usize>, Vec<usize>) {
    let mut cpus: Vec<_> = in_parallel(os::allowed_cpus(), |cpu| (os::pin_to(cpu), cpu)).collect();
    cpus.sort_unstable();
    let on_node_of = |(wanted, _): (i32, usize)| {
        let on_node = cpus.iter().filter(|&&(node, _)| node == wanted);
        on_node.map(|&(_, cpu)| cpu).collect()
    };
    (on_node_of(cpus[0]), on_node_of(cpus[cpus.len() - 1]))
}

/// One thread's share of the bytes, in blocks so small that reading their tags covers most lines.
fn allocate(threads: usize) -> Vec<Block> {
    blocks_of(&Sizes::between(64, 128), BYTES / threads)
}

fn allocate_and_read(cpus: &[usize], mut inherited: Vec<Vec<Block>>) -> Outcome {
    inherited.resize_with(cpus.len(), Vec::new);
    let mut remote_share = 0.0;
    let mut sets: Vec<_> = in_parallel(cpus.iter().zip(inherited), |(&cpu, inherited)| {
        let node = os::pin_to(cpu);
        drop(inherited);
        let mut blocks = allocate(cpus.len());
        Rng::with_seed(1).shuffle(&mut blocks);
        let sample: Vec<_> = blocks.iter().take(10_000).map(Block::address).collect();
        let remote = os::nodes_of(&sample).into_iter().filter(|&n| n != node);
        (cpu, blocks, remote.count() as f64 / sample.len() as f64)
    })
    .map(|(cpu, blocks, share)| {
        remote_share += share / cpus.len() as f64;
        (cpu, blocks)
    })
    .collect();
    let read = |(cpu, blocks): &mut (usize, Vec<Block>)| {
        os::pin_to(*cpu);
        (0..PASSES).map(|_| tags(&*blocks)).sum::<Checksum>()
    };
    timed(|| in_parallel(&mut sets, read).sum()).with("remote %", 100.0 * remote_share)
}
