//! Noticing that a node is full. The kernel then takes pages from another node and tells nobody,
//! so a growing heap asks now and then where an earlier block, which has been written since, landed.

use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::base::debug::{self, Event};
use crate::base::units::NodeId;
use crate::heap::page_map;
use crate::sys::{self, MemoryPolicy};
use crate::thread_cache::HeapId;
use crate::topology::Topology;

/// One system call for so many fresh bytes is lost among their page faults.
const ASK_EVERY: usize = 2 << 20;

/// Racing threads can blur the estimate, and nothing else.
#[derive(Default)]
pub(crate) struct Spills {
    /// `None` for a heap that cannot spill.
    preferred: Option<NodeId>,
    /// The block that stands for those handed out since.
    witness: AtomicUsize,
    bytes_since: AtomicUsize,
    blocks_since: AtomicU64,
    count: AtomicU64,
    logged: AtomicBool,
}

impl Spills {
    pub(super) fn new(policy: &MemoryPolicy) -> Self {
        match *policy {
            MemoryPolicy::Preferred(node) => Self { preferred: Some(node), ..Self::default() },
            _ => Self::default(),
        }
    }

    /// About how many blocks have landed on other nodes.
    pub(crate) fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Follows the allocation of a block, `fresh` bytes of which have no pages yet.
    #[inline]
    pub(super) fn note(&self, heap: HeapId, block: usize, fresh: usize) {
        if let Some(node) = self.preferred.filter(|_| fresh > 0) {
            if self.bytes_since.load(Relaxed) >= ASK_EVERY {
                self.ask(heap, node, block);
            }
            self.bytes_since.fetch_add(fresh, Relaxed);
            self.blocks_since.fetch_add(1, Relaxed);
        }
    }

    #[cold]
    fn ask(&self, heap: HeapId, node: NodeId, next_witness: usize) {
        self.bytes_since.store(0, Relaxed);
        let blocks = self.blocks_since.swap(0, Relaxed);
        let witness = self.witness.swap(next_witness, Relaxed);
        let mut is_elsewhere = false;
        // A freed block's address may be another heap's by now.
        if page_map::find(witness).is_some_and(|entry| entry.heap == heap) {
            let page = witness - witness % sys::page_size();
            let _ = sys::page_nodes(page, 1, |it| is_elsewhere = it.is_some_and(|it| it != node));
        }
        if !is_elsewhere {
            return;
        }
        self.count.fetch_add(blocks, Relaxed);
        if self.logged.load(Relaxed) {
            return;
        }
        // A cpuset that has shrunk looks the same, and the topology reports that.
        let topology = Topology::current();
        topology.refresh();
        if topology.nearest_memory(node) == node && !self.logged.swap(true, Relaxed) {
            let problem = "its memory is landing on other nodes, so it is probably full";
            let remedy = "the kernel uses the nearest node that has room";
            debug::emit(Event::Fallback { node: Some(node), problem, remedy });
        }
    }
}
