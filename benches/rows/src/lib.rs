//! The synthetic workloads, and what every workload shares.
//!
//! They are compiled here, apart from the crate that declares the allocator. Without LTO each
//! allocation is then a real call to `__rust_alloc`, as it is in any library; with LTO it may be
//! inlined. Each workload writes to what it allocates and folds what it reads back into a checksum.

mod allocators;
mod block;
mod held_out;
mod large;
mod memory;
mod numa;
mod os;
mod row;
mod sizes;
pub mod small;
mod text;
mod threads;
mod unshared;

pub use row::{Checksum, Outcome, Row, run, serve, timed, timed_program};
pub use text::{sentence, word};
pub use threads::{in_parallel, workers};

use allocator_api2::alloc::Global;

/// Every synthetic row, in the order of the tables.
pub static ROWS: &[Row] = &[
    Row::single_thread("hot", "pair", || small::pair(Global)),
    Row::single_thread("hot", "pair-mixed", || small::pair_mixed(Global)),
    Row::single_thread("hot", "batch", || small::batch(Global)),
    Row::single_thread("hot", "batch-mixed", || small::batch_mixed(Global)),
    Row::single_thread("hot", "tree", small::tree),
    Row::single_thread("hot", "replace-small", || small::replace_small(Global)),
    Row::single_thread("cold", "replace-huge", small::replace_huge),
    Row::single_thread("cold", "medium", large::medium),
    Row::single_thread("cold", "replace-medium", unshared::replace_medium),
    Row::single_thread("unshared", "batch-medium", unshared::batch_medium),
    Row::single_thread("unshared", "batch-large", unshared::batch_large),
    Row::single_thread("unshared", "replace-large", unshared::replace_large),
    Row::single_thread("unshared", "doubling", unshared::doubling),
    Row::single_thread("big", "large", large::large),
    Row::single_thread("big", "vec-growth", large::vec_growth),
    Row::single_thread("big", "vec-growth-huge", large::vec_growth_huge),
    Row::single_thread("big", "zeroed", large::zeroed),
    Row::single_thread("big", "tensor", large::tensor),
    Row::single_thread("big", "side-by-side", large::side_by_side),
    Row::single_thread("big", "columns", large::columns),
    Row::new("handover", "producer-consumer", threads::producer_consumer),
    Row::new("handover", "inherit", threads::inherit),
    Row::new("threads", "short-threads", threads::short_lived),
    Row::new("threads", "threads-2", || threads::share_work(2)),
    Row::new("threads", "threads-64", || threads::share_work(64)),
    Row::single_thread("held-out", "string-map", held_out::string_map),
    Row::single_thread("held-out", "lifetimes", held_out::lifetimes),
    Row::new("held-out", "shared-cache", held_out::shared_cache),
    Row::single_thread("held-out", "aligned", held_out::aligned),
    Row::new("held-out", "merge-runs", held_out::merge_runs),
    Row::new("held-out", "frames", held_out::frames),
    Row::single_thread("held-out", "grow-and-shrink", held_out::grow_and_shrink),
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
