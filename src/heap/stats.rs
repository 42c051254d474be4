//! Statistics of the global heap, added up when somebody asks.

use core::sync::atomic::Ordering::Relaxed;

use super::{Heap, reserve, system, table};
use crate::base::debug::Name;
use crate::base::quota::{PROCESS, Quota, soft};
use crate::base::stats::{HeapStats, NodeStats, PoolCounts, Stats};
use crate::base::units::{NodeId, NodeSet};
use crate::process::ProcessState;
use crate::thread_cache::{self, HeapId, ThreadCache};
use crate::toolkit::backend::Span;
use crate::topology::Topology;

impl NodeStats {
    fn new(node: Option<NodeId>, backend: Name, quota: &Quota) -> Self {
        let (charged, limit) = (quota.used(), quota.limit());
        let memory = Stats { peak_in_use: quota.peak(), limit, ..Stats::default() };
        Self {
            node,
            backend,
            memory,
            charged,
            slab_slack: 0,
            remote_frees: 0,
            frees: 0,
            spills: 0,
            pool: None,
        }
    }

    fn add(&mut self, heap: &Heap) {
        let (totals, census, memory) =
            (heap.pages.totals(), heap.central.census(), &mut self.memory);
        let pages = totals.memory;
        if !heap.key.role.is_counted {
            memory.metadata += pages.resident.saturating_sub(reserve::size());
            return;
        }
        let cached = census.in_transfer_caches + thread_cache::cached_bytes(heap.id());
        memory.allocations += census.blocks_taken + pages.allocations;
        memory.in_use += pages.in_use.saturating_sub(census.unused + cached);
        memory.largest_allocation = memory.largest_allocation.max(pages.largest_allocation);
        memory.reserved += pages.reserved;
        memory.peak_reserved += pages.peak_reserved;
        memory.resident += pages.resident.saturating_sub(census.released);
        memory.cached += pages.cached + cached;
        memory.metadata += pages.metadata + census.metadata;
        memory.largest_free_block = memory.largest_free_block.max(pages.largest_free_block);
        let pool = heap.pages.backend.pool_counts();
        self.pool = self.pool.into_iter().chain(pool).reduce(PoolCounts::plus);
        self.slab_slack += census.unused - census.released;
        self.remote_frees += heap.remote_frees.load(Relaxed);
        self.remote_frees += sum_over_caches(heap.id(), |cache| cache.remote_frees.load(Relaxed));
        self.spills += heap.pages.spills.count();
        self.frees += census.blocks_returned + totals.extents_freed;
    }

    fn add_system(&mut self) {
        let credit =
            sum_over_caches(HeapId::SYSTEM, |cache| cache.credit.load(Relaxed) as u64) as usize;
        let (charged, memory) = (system::charged(), &mut self.memory);
        memory.allocations += system::allocations();
        memory.in_use += charged.saturating_sub(credit);
        memory.cached += credit;
        for figure in [&mut memory.reserved, &mut memory.peak_reserved, &mut memory.resident] {
            *figure += charged;
        }
    }
}

fn sum_over_caches(heap: HeapId, figure: impl Fn(&ThreadCache) -> u64) -> u64 {
    let mut sum = 0;
    thread_cache::for_each(|cache| sum += if cache.heap == heap { figure(cache) } else { 0 });
    sum
}

/// What all heaps hold for the program. It is read without a lock.
#[derive(Clone, Copy, Default)]
pub(crate) struct Footprint {
    /// Blocks that are out, cached ones too.
    pub(crate) live: usize,
    /// Resident free memory in the page heaps, and in slabs.
    pub(crate) retained: usize,
    pub(crate) slack: usize,
}

impl Footprint {
    pub(crate) fn now() -> Self {
        let mut all = Self::default();
        for heap in table::all().filter(|heap| heap.key.role.is_counted) {
            let (slack, mut live) = (heap.central.slack(super::Groups::ALL), 0);
            for shard in heap.pages.shards() {
                live += shard.live();
                all.retained += shard.retained();
            }
            all.live += live.saturating_sub(slack + heap.central.released());
            all.slack += slack;
        }
        all
    }

    pub(crate) fn idle(&self) -> usize {
        self.retained + self.slack
    }
}

/// The free memory that all page heaps keep resident. It takes no lock.
pub(crate) fn retained() -> usize {
    table::shards().map(|shard| shard.retained()).sum()
}

/// What the global allocator and the placement handles hold, per node and in total.
///
/// While no thread allocates, `in_use` is exact: the sum of the live blocks, each rounded up to its
/// class. Otherwise it can be off by what moves during the call, and by the cache of a thread that
/// is in a slow path. `peak_in_use` is the peak of [`charged`](NodeStats::charged), so it includes
/// what caches and slabs held then, and up to 2 MiB that each shard charges ahead. `allocations` leaves out blocks that a thread reuses from its cache.
pub fn stats() -> HeapStats {
    let state = ProcessState::global();
    let sum = |node: Option<NodeId>| {
        let backend = node.map_or(Name::new(""), |node| state.factory_name(node));
        let mut sum = NodeStats::new(node, backend, node.map_or(&PROCESS, Quota::of));
        let heaps = table::all().filter(|heap| node.is_none() || heap.node == node);
        heaps.for_each(|heap| sum.add(heap));
        if node.is_none() || node == system::node() {
            sum.add_system();
        }
        if node.is_none() {
            sum.memory.metadata += ThreadCache::metadata();
        }
        sum
    };
    let in_use = table::all().filter_map(|heap| heap.node);
    let nodes = in_use.fold(state.topology().memory_nodes(), NodeSet::with);
    // Behind the guard the result is not counted, and can be had at the limit too.
    thread_cache::with_reentry_guard(|| {
        table::shards().for_each(|shard| shard.refund());
        let nodes = nodes.iter().map(Some).map(sum).collect();
        HeapStats {
            total: sum(None),
            nodes,
            soft_limit: PROCESS.soft_limit(),
            soft_usage: soft::usage(),
            arenas: crate::toolkit::arenas::stats(),
        }
    })
}

/// Lowers `peak_in_use` of every node, and of the total, to what is charged now.
pub fn reset_peaks() {
    thread_cache::with_reentry_guard(|| table::shards().for_each(|shard| shard.refund()));
    PROCESS.reset_peak();
    Topology::current().nodes().iter().for_each(|node| Quota::of(node).reset_peak());
}

/// The slabs, blocks and free memory of a node, by address. `None` gives those that are spread
/// over nodes.
pub fn memory_map(node: Option<NodeId>) -> Vec<Span> {
    let mut spans = Vec::new();
    for heap in table::all().filter(|heap| heap.node == node && heap.key.role.is_counted) {
        thread_cache::with_reentry_guard(|| heap.pages.each_span(|span| spans.push(span)));
    }
    spans.sort_unstable_by_key(|span| span.address);
    spans
}
