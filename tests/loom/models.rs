//! The shipped code under loom, which tries the orders of threads and the stale values of loads.

mod arena;
mod blocks;
mod heap;
mod lock;

use nodalloc::model::Machine;

const MACHINE: Machine =
    Machine { nodes: 1, has_heavy_fence: true, cpus_per_node: 1, preemptions: 2, atomics: 64 };
