//! The synthetic workloads, and what every workload shares.
//!
//! They are compiled here, apart from the crate that declares the allocator. Without LTO each
//! allocation is then a real call to `__rust_alloc`, as it is in any library; with LTO it may be
//! inlined. Each workload writes to what it allocates and folds what it reads back into a checksum.

mod block;
mod held_out;
mod large;
mod memory;
mod numa;
mod os;
mod row;
mod sizes;
pub mod small;
mod threads;

pub use row::{Checksum, Outcome, Row, run, serve, timed};
pub use threads::{in_parallel, workers};

use allocator_api2::alloc::Global;

/// Every synthetic row, in the order of the tables.
pub static ROWS: &[Row] = &[
    Row::new("hot", "pair", || small::pair(Global)),
    Row::new("hot", "pair-mixed", || small::pair_mixed(Global)),
    Row::new("hot", "batch", || small::batch(Global)),
    Row::new("hot", "batch-mixed", || small::batch_mixed(Global)),
    Row::new("hot", "tree", small::tree),
    Row::new("hot", "replace-small", || small::replace_small(Global)),
    Row::new("cold", "replace-huge", small::replace_huge),
    Row::new("cold", "medium", large::medium),
    Row::new("big", "large", large::large),
    Row::new("big", "vec-growth", large::vec_growth),
    Row::new("big", "vec-growth-huge", large::vec_growth_huge),
    Row::new("big", "zeroed", large::zeroed),
    Row::new("big", "tensor", large::tensor),
    Row::new("handover", "producer-consumer", threads::producer_consumer),
    Row::new("handover", "inherit", threads::inherit),
    Row::new("threads", "short-threads", threads::short_lived),
    Row::new("threads", "threads-2", || threads::share_work(2)),
    Row::new("threads", "threads-64", || threads::share_work(64)),
    Row::new("held-out", "string-map", held_out::string_map),
    Row::new("held-out", "lifetimes", held_out::lifetimes),
    Row::new("held-out", "shared-cache", held_out::shared_cache),
    Row::new("held-out", "aligned", held_out::aligned),
    Row::new("held-out", "merge-runs", held_out::merge_runs),
    Row::new("held-out", "frames", held_out::frames),
    Row::new("held-out", "grow-and-shrink", held_out::grow_and_shrink),
    Row::new("memory", "few-blocks", memory::few_blocks),
    Row::new("memory", "burst", memory::burst),
    Row::new("memory", "burst-remote", memory::burst_remote),
    Row::new("memory", "survivors", memory::survivors),
    Row::new("memory", "threads-500", memory::many_threads),
    Row::new("memory", "phases", memory::phases),
    Row::new("memory", "refault", memory::refault),
    Row::new("memory", "release-latency", memory::release_latency),
    Row::new("numa", "numa-fresh", numa::fresh),
    Row::new("numa", "numa-reuse", numa::reuse),
    Row::new("numa", "numa-handover", numa::handover),
];
