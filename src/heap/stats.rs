//! Statistics of the global heap, added up when somebody asks.

use core::sync::atomic::Ordering::Relaxed;

use crate::base::debug::Name;
use crate::base::stats::{HeapStats, NodeStats, PoolCounts, Stats};
use crate::base::units::{NodeId, NodeSet};
use crate::heap::{Heap, PROCESS, Quota, Role, reserve, table};
use crate::process::ProcessState;
use crate::thread_cache::{self, Upstream};
use crate::toolkit::backend::Span;

impl NodeStats {
    fn new(node: Option<NodeId>, backend: Name, quota: &Quota) -> Self {
        let (charged, limit) = (quota.used(), quota.limit());
        let memory =
            Stats { in_use: charged, peak_in_use: quota.peak(), limit, ..Stats::default() };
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
        let (store, memory) = (heap.store(), &mut self.memory);
        let backend = store.backend.stats();
        if heap.key.role == Role::Internal {
            memory.metadata += backend.resident.saturating_sub(reserve::size());
            return;
        }
        let census = heap.depot.census();
        let mut cached = census.stashed;
        for cache in thread_cache::all().filter(|cache| cache.heap == heap.id()) {
            cached += thread_cache::cached_bytes(cache) + cache.credit.load(Relaxed);
            self.remote_frees += cache.remote_frees.load(Relaxed);
        }
        let system = if heap.key.role == Role::System { store.quotas.node.used() } else { 0 };
        memory.allocations += census.blocks_taken + store.extents.load(Relaxed);
        memory.in_use = memory.in_use.saturating_sub(census.slack - census.released + cached);
        memory.largest_allocation = memory.largest_allocation.max(backend.largest_allocation);
        memory.reserved += backend.reserved + system;
        memory.peak_reserved += backend.peak_reserved.max(system);
        memory.resident += backend.resident.saturating_sub(census.released) + system;
        memory.cached += backend.cached + cached;
        memory.metadata += backend.metadata + heap.meta().size();
        memory.largest_free_block = memory.largest_free_block.max(backend.largest_free_block);
        self.pool =
            self.pool.into_iter().chain(store.backend.pool_counts()).reduce(PoolCounts::plus);
        self.slab_slack += census.slack - census.released;
        self.remote_frees += heap.remote_frees.load(Relaxed);
        self.spills += store.spills.count();
        self.frees += census.blocks_returned + store.extents_freed.load(Relaxed);
    }
}

/// What the global allocator and the placement handles hold, per node and in total.
///
/// While no thread allocates, `in_use` is exact: the sum of the live blocks, each rounded up to its
/// class. Otherwise it can be off by what moves during the call, and by the cache of a thread that
/// is in a slow path. `peak_in_use` is the peak of [`charged`](NodeStats::charged), so it includes
/// what caches and slabs held then. `allocations` leaves out blocks that a thread reuses from its cache.
pub fn stats() -> HeapStats {
    let state = ProcessState::global();
    let sum = |node: Option<NodeId>| {
        let backend = node.map_or(Name::new(""), |node| state.factory_name(node));
        let mut sum = NodeStats::new(node, backend, node.map_or(&PROCESS, Quota::of));
        let heaps = table::all().filter(|heap| node.is_none() || heap.node == node);
        heaps.for_each(|heap| sum.add(heap));
        sum
    };
    let in_use = table::all().filter_map(|heap| heap.node);
    let nodes = in_use.fold(state.topology().memory_nodes(), NodeSet::with);
    // Behind the guard the result is not counted, and can be had at the limit too.
    thread_cache::with_reentry_guard(|| {
        let nodes = nodes.iter().map(Some).map(sum).collect();
        HeapStats {
            total: sum(None),
            nodes,
            soft_limit: PROCESS.soft_limit(),
            arenas: crate::toolkit::arenas::stats(),
        }
    })
}

/// Lowers `peak_in_use` of every node, and of the total, to what is charged now.
pub fn reset_peaks() {
    PROCESS.reset_peak();
    table::all().for_each(|heap| heap.store().quotas.node.reset_peak());
}

/// The slabs, blocks and free memory of a node, by address. `None` gives those that are spread
/// over nodes.
pub fn memory_map(node: Option<NodeId>) -> Vec<Span> {
    let mut spans = Vec::new();
    for heap in table::all().filter(|heap| heap.node == node && heap.key.role != Role::Internal) {
        thread_cache::with_reentry_guard(|| heap.store().each_span(|span| spans.push(span)));
    }
    spans.sort_unstable_by_key(|span| span.address);
    spans
}
