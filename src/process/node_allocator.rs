//! The allocator of one node, for collections. Limits are counted here, in front of the back end,
//! so that they hold for any factory's, and for the system allocator.

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocator_api2::alloc::{AllocError, Allocator, System};

use crate::backend::Backend;
use crate::debug::{self, Event, Name};
use crate::stats::Stats;
use crate::topology::NodeError;
use crate::units::{Bytes, NodeId};

/// Why a node has no allocator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LookupError {
    /// There is no such node.
    Node(NodeError),
    /// Every factory declined it.
    NoFactory(NodeId),
    /// Its factory built nothing. A later lookup tries again.
    NotBuilt(NodeId, Name),
}

impl fmt::Display for LookupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(error) => error.fmt(f),
            Self::NoFactory(node) => write!(f, "no factory accepts node {node}"),
            Self::NotBuilt(node, name) => write!(f, "factory {name} built nothing for node {node}"),
        }
    }
}

impl core::error::Error for LookupError {}

/// Bytes under a limit. Without one, nothing is counted.
#[derive(Debug, Default)]
pub(super) struct Budget {
    pub limit: Option<usize>,
    used: AtomicUsize,
}

impl Budget {
    pub(super) fn new(limit: Option<usize>) -> Self {
        Self { limit, ..Self::default() }
    }

    fn take(&self, size: usize) -> bool {
        self.limit.is_none_or(|limit| {
            let add = |used: usize| used.checked_add(size).filter(|&used| used <= limit);
            self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
        })
    }

    fn give_back(&self, size: usize) {
        if self.limit.is_some() {
            self.used.fetch_sub(size, Relaxed);
        }
    }
}

/// A node's allocator, from [`ProcessState::allocator`](crate::ProcessState::allocator).
#[derive(Clone, Copy)]
pub struct NodeAllocator<'a> {
    pub(super) node: NodeId,
    pub(super) factory: &'static str,
    /// `None` stands for the system allocator.
    pub(super) backend: Option<&'a dyn Backend>,
    pub(super) node_budget: &'a Budget,
    pub(super) total_budget: &'a Budget,
}

impl NodeAllocator<'_> {
    /// The node that it serves.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// The name of the factory that built it.
    pub fn factory_name(&self) -> &'static str {
        self.factory
    }

    /// The statistics of its back end, with the tightest limit. `base` keeps none.
    pub fn stats(&self) -> Stats {
        let stats = self.backend.map(Backend::stats).unwrap_or_default();
        let limits = [stats.limit, self.node_budget.limit, self.total_budget.limit];
        Stats { limit: limits.into_iter().flatten().min(), ..stats }
    }

    /// Gives its free memory back to the system, and returns by how much that lowered what is resident.
    pub fn trim(&self) -> usize {
        self.backend.map_or(0, |backend| {
            let retained = backend.retained();
            backend.release_regions();
            backend.release(usize::MAX);
            retained.saturating_sub(backend.retained())
        })
    }

    fn supply(&self, layout: Layout) -> Result<NonNull<u8>, &'static str> {
        if !self.node_budget.take(layout.size()) {
            return Err("the node's limit is reached");
        }
        if !self.total_budget.take(layout.size()) {
            self.node_budget.give_back(layout.size());
            return Err("the limit is reached");
        }
        let start = match self.backend {
            Some(backend) => backend.supply(layout).map(|block| block.start),
            None => System.allocate(layout).ok().map(NonNull::cast),
        };
        start.ok_or("the back end has no room").inspect_err(|_| self.give_back(layout.size()))
    }

    fn give_back(&self, size: usize) {
        self.node_budget.give_back(size);
        self.total_budget.give_back(size);
    }

    #[cold]
    fn refuse(&self, layout: Layout, reason: &'static str) -> AllocError {
        let Stats { in_use, limit, .. } = self.stats();
        debug::emit(Event::Failed {
            owner: self.factory.into(),
            size: Bytes(layout.size()),
            align: layout.align(),
            in_use: Bytes(in_use.max(self.node_budget.used.load(Relaxed))),
            limit: limit.map(Bytes),
            reason,
        });
        AllocError
    }
}

// SAFETY: blocks are the back end's or the system's, and the borrow keeps the back end alive.
// Copies share it.
unsafe impl Allocator for NodeAllocator<'_> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let start = match layout.size() {
            0 => layout.dangling_ptr(),
            _ => self.supply(layout).map_err(|reason| self.refuse(layout, reason))?,
        };
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        match self.backend {
            _ if layout.size() == 0 => return,
            // SAFETY: `supply` had the block from this back end, with this layout.
            Some(backend) => unsafe { backend.take_back(start, layout) },
            // SAFETY: as above.
            None => unsafe { System.deallocate(start, layout) },
        }
        self.give_back(layout.size());
    }
}

impl fmt::Debug for NodeAllocator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NodeAllocator({} on node {})", self.factory, self.node)
    }
}
