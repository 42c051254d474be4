//! Problems that the figures show. Each needs both a large share and a large amount, so that a
//! small or healthy program gets none.

use core::fmt;

use super::snapshot::Snapshot;
use crate::base::stats::NodeStats;
use crate::base::units::Bytes;

/// Less waste than this is not worth anybody's time.
const NOTABLE_WASTE: usize = 32 << 20;
/// Fewer frees than this say nothing of a program's habits.
const NOTABLE_FREES: u64 = 10_000;
const NEAR: f64 = 0.9;

/// A kind of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Problem {
    /// The heap has come within a tenth of a limit.
    NearLimit,
    /// Much free memory lies between live blocks.
    Fragmentation,
    /// A pool keeps giving up buffers that it then needs again.
    PoolThrashing,
    /// Many blocks are freed on another node than their own.
    CrossNodeFrees,
    /// A line or a scope holds more and more, and has not levelled off.
    SteadyGrowth,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NearLimit => "Near a limit",
            Self::Fragmentation => "Fragmentation",
            Self::PoolThrashing => "Pool thrashing",
            Self::CrossNodeFrees => "Cross-node frees",
            Self::SteadyGrowth => "Steady growth",
        })
    }
}

/// A problem, and the change that would help.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Finding {
    /// Its kind.
    pub problem: Problem,
    /// The figures that show it.
    pub evidence: String,
    /// What to change.
    pub remedy: &'static str,
}

pub(super) fn find(snapshot: &Snapshot) -> Vec<Finding> {
    let (heap, total) = (&snapshot.heap, &snapshot.heap.total);
    let of_heap = [
        near_limit(total, "the heap", "limit", total.memory.limit, RAISE_LIMIT),
        near_limit(total, "the heap", "soft limit", heap.soft_limit, RAISE_SOFT_LIMIT),
        fragmentation(total),
        cross_node_frees(total),
    ];
    let of_nodes = heap.nodes.iter().flat_map(|node| {
        let name = super::format::node_name(node.node);
        [near_limit(node, &name, "limit", node.memory.limit, SPREAD), pool_thrashing(node, &name)]
    });
    of_heap.into_iter().chain(of_nodes).flatten().chain(super::growth::find(snapshot)).collect()
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole)
}

const RAISE_LIMIT: &str = "Allocations fail at the limit. Shrink the largest holders below or \
    raise NODALLOC_LIMIT, and set NODALLOC_SOFT_LIMIT to shed load in time.";
const RAISE_SOFT_LIMIT: &str = "Above it the allocator keeps reclaiming, which costs time. Shrink \
    the largest holders below, or raise NODALLOC_SOFT_LIMIT.";
const SPREAD: &str =
    "Spread the threads that allocate over the nodes, or raise NODALLOC_NODE_LIMIT.";
const SEPARATE_SURVIVORS: &str = "Long-lived blocks were allocated among short-lived ones. Copy \
    the survivors after the burst, or give the short-lived ones an arena of their own.";

fn near_limit(
    stats: &NodeStats,
    who: &str,
    kind: &str,
    limit: Option<usize>,
    mut remedy: &'static str,
) -> Option<Finding> {
    let (limit, memory) = (limit?, &stats.memory);
    let is_near = |bytes: usize| bytes as f64 >= NEAR * limit as f64;
    let (verb, bytes) = [("holds", stats.charged), ("has held", memory.peak_in_use)]
        .into_iter()
        .find(|&(_, bytes)| is_near(bytes))?;
    let share = percent(bytes as f64, limit as f64);
    let mut evidence =
        format!("{who} {verb} {}, {share} of its {kind} of {}.", Bytes(bytes), Bytes(limit));
    if is_near(stats.charged) && stats.slab_slack > stats.charged / 2 {
        evidence += &format!(" Of that, {}", slack_beside_use(stats));
        remedy = SEPARATE_SURVIVORS;
    }
    Some(Finding { problem: Problem::NearLimit, evidence, remedy })
}

fn slack_beside_use(stats: &NodeStats) -> String {
    format!(
        "{} is free inside slabs that a few small blocks keep alive, beside {} in use.",
        Bytes(stats.slab_slack),
        Bytes(stats.memory.in_use)
    )
}

fn fragmentation(stats: &NodeStats) -> Option<Finding> {
    let (slack, in_use) = (stats.slab_slack, stats.memory.in_use);
    (slack >= NOTABLE_WASTE && slack > in_use / 2).then(|| Finding {
        problem: Problem::Fragmentation,
        evidence: slack_beside_use(stats),
        remedy: SEPARATE_SURVIVORS,
    })
}

fn pool_thrashing(stats: &NodeStats, name: &str) -> Option<Finding> {
    let pool = stats.pool?;
    // Freeing everything once evicts about the peak. More than that was fetched again.
    let turnover = (4 * stats.memory.peak_reserved).max(8 * NOTABLE_WASTE) as u64;
    (pool.evicted_bytes > turnover && pool.misses > pool.hits / 4).then(|| Finding {
        problem: Problem::PoolThrashing,
        evidence: format!(
            "the pool of {name} missed {} of {} requests, and evicted {} buffers, {} in all.",
            percent(pool.misses as f64, (pool.hits + pool.misses) as f64),
            pool.hits + pool.misses,
            pool.evictions,
            Bytes(pool.evicted_bytes as usize)
        ),
        remedy: "A pool reuses a buffer only for its own size. Use fewer sizes, or set \
            NODALLOC_BACKEND=bfc, which splits and merges blocks.",
    })
}

fn cross_node_frees(stats: &NodeStats) -> Option<Finding> {
    let NodeStats { remote_frees, frees, .. } = *stats;
    (remote_frees >= NOTABLE_FREES && remote_frees > frees / 4).then(|| Finding {
        problem: Problem::CrossNodeFrees,
        evidence: format!(
            "{remote_frees} blocks, {} of those returned, were freed on another node.",
            percent(remote_frees as f64, frees.max(remote_frees) as f64)
        ),
        remedy: "Their users read remote memory. Pin producer and consumer to one node, or \
            allocate on the consumer's node with a Placement.",
    })
}
