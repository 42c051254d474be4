//! One shape of statistics for every allocator here. Sizes are in bytes.

use core::fmt;

use crate::base::debug::Name;
use crate::base::units::{Bytes, NodeId};

/// What the root of the crate exports.
pub(crate) mod api {
    pub use super::{ArenaKind, ArenaStats, HeapStats, NodeStats, Stats};
}

/// What an allocator holds, and has held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Successful allocations so far.
    pub allocations: u64,
    /// The size of all live blocks, after rounding.
    pub in_use: usize,
    /// The highest `in_use` since the peaks were reset.
    pub peak_in_use: usize,
    /// The largest block since the peaks were reset.
    pub largest_allocation: usize,
    /// The limit, if there is one.
    pub limit: Option<usize>,
    /// What has been taken from the source and not given back.
    pub reserved: usize,
    /// The highest `reserved` since the peaks were reset.
    pub peak_reserved: usize,
    /// The part of `reserved` that has been handed out since its pages were last released. Pages
    /// that nobody has written count too, so the kernel's figure can be lower.
    pub resident: usize,
    /// Free memory that is resident, and so cheap to reuse.
    pub cached: usize,
    /// The allocator's own tables.
    pub metadata: usize,
    /// The largest block that can be had without asking the source.
    pub largest_free_block: usize,
}

impl Stats {
    /// The share of free memory that lies outside the largest free block, from 0 to 1.
    pub fn fragmentation(&self) -> f64 {
        match self.reserved.saturating_sub(self.in_use) {
            0 => 0.0,
            free => free.saturating_sub(self.largest_free_block) as f64 / free as f64,
        }
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [in_use, peak, reserved, resident, largest] =
            [self.in_use, self.peak_in_use, self.reserved, self.resident, self.largest_free_block]
                .map(Bytes);
        write!(f, "{in_use} in use (peak {peak}), {reserved} reserved, {resident} resident, ")?;
        write!(f, "largest free block {largest}, {:.0}% fragmented", self.fragmentation() * 100.0)?;
        self.limit.map_or(Ok(()), |limit| write!(f, ", limit {}", Bytes(limit)))
    }
}

/// How well a [`Pool`](crate::Pool) is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PoolCounts {
    /// Requests met with an idle buffer.
    pub hits: u64,
    /// Requests met by the source.
    pub misses: u64,
    /// Freed buffers that were kept.
    pub puts: u64,
    /// Kept buffers that went back to the source.
    pub evictions: u64,
    /// Their total size.
    pub evicted_bytes: u64,
    /// The buffers that are idle now.
    pub idle_buffers: usize,
    /// How many may be.
    pub max_idle_buffers: usize,
}

impl PoolCounts {
    /// The counts of two pools together.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            hits: self.hits + other.hits,
            misses: self.misses + other.misses,
            puts: self.puts + other.puts,
            evictions: self.evictions + other.evictions,
            evicted_bytes: self.evicted_bytes + other.evicted_bytes,
            idle_buffers: self.idle_buffers + other.idle_buffers,
            max_idle_buffers: self.max_idle_buffers.saturating_add(other.max_idle_buffers),
        }
    }
}

/// The figures of one node, or of all together.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct NodeStats {
    /// The node; `None` for the total, which also has the memory that is spread over nodes.
    pub node: Option<NodeId>,
    /// The factory chosen for the node; empty for the total.
    pub backend: Name,
    /// The memory. `cached` includes the threads' caches.
    pub memory: Stats,
    /// What limits count: the slabs and larger blocks that are handed out, less released pages.
    pub charged: usize,
    /// The free bytes inside part-used slabs that are still resident.
    pub slab_slack: usize,
    /// Blocks that threads of other nodes have freed.
    pub remote_frees: u64,
    /// Blocks that have been freed and not reused by the same thread's cache.
    pub frees: u64,
    /// Slabs and larger blocks that were meant for the node and landed on another, as they do when
    /// it is full. It is estimated from one page in every 2 MiB of growth, soon after its allocation.
    pub spills: u64,
    /// Hits and misses, where the back end is a pool.
    pub pool: Option<PoolCounts>,
}

impl Default for NodeStats {
    fn default() -> Self {
        Self {
            node: None,
            backend: Name::new(""),
            memory: Stats::default(),
            charged: 0,
            slab_slack: 0,
            remote_frees: 0,
            frees: 0,
            spills: 0,
            pool: None,
        }
    }
}

/// The result of [`stats`](crate::stats).
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct HeapStats {
    /// All nodes together.
    pub total: NodeStats,
    /// Each node that has memory.
    pub nodes: Vec<NodeStats>,
    /// The soft limit.
    pub soft_limit: Option<usize>,
    /// What that limit is compared with: `total.charged`, and under a share also what the cgroup
    /// was last seen to be charged outside the heap.
    pub soft_usage: usize,
    /// The program's own arenas and pools, oldest first.
    pub arenas: Vec<ArenaStats>,
}

/// Which allocator of the toolkit an [`ArenaStats`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum ArenaKind {
    /// A [`Bfc`](crate::Bfc).
    Bfc,
    /// A [`Pool`](crate::Pool).
    Pool,
}

/// The figures of one arena or pool.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ArenaStats {
    /// The name from its builder.
    pub name: Name,
    /// The node of its source, if that has one.
    pub node: Option<NodeId>,
    /// Whether it is an arena or a pool.
    pub kind: ArenaKind,
    /// Whether its resident memory counts towards the process's limits, and its node's.
    pub counts: bool,
    /// The memory.
    pub memory: Stats,
}

/// The highest figures since they were last reset.
#[derive(Clone, Copy, Default)]
pub(crate) struct Peaks {
    in_use: usize,
    block: usize,
    reserved: usize,
}

impl Peaks {
    pub(crate) fn starting_at(now: Stats) -> Self {
        Self { in_use: now.in_use, block: 0, reserved: now.reserved }
    }

    #[inline(always)]
    pub(crate) fn note_block(&mut self, block: usize, in_use: usize) {
        if block > self.block || in_use > self.in_use {
            core::hint::cold_path();
            (self.block, self.in_use) = (self.block.max(block), self.in_use.max(in_use));
        }
    }

    pub(crate) fn note_reserved(&mut self, reserved: usize) {
        self.reserved = self.reserved.max(reserved);
    }

    /// Statistics with these peaks, and nothing else.
    pub(crate) fn stats(&self) -> Stats {
        let Self { in_use: peak_in_use, block: largest_allocation, reserved: peak_reserved } =
            *self;
        Stats { peak_in_use, largest_allocation, peak_reserved, ..Stats::default() }
    }
}
