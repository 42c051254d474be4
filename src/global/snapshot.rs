//! Hands the heap's figures to a report.

use super::{memory_map, stats};
use crate::cache::guarded;
use crate::report::{NodeMap, Snapshot};

impl Snapshot {
    /// The present state. The memory that this takes is not sampled and counts towards no limit,
    /// so it works when the heap is full.
    pub fn take() -> Self {
        let heap = stats();
        guarded(|| {
            let nodes = heap.nodes.iter().map(|node| node.node).chain([None]);
            let maps = nodes.map(|node| NodeMap { node, spans: memory_map(node) });
            let maps = maps.filter(|map| !map.spans.is_empty()).collect();
            Self::gather(heap, maps)
        })
    }
}
