//! The allocator of one node, for collections. Limits are counted here, in front of the back end,
//! so that they hold for any factory's, and for the system allocator.

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::alloc::{GlobalAlloc, System};

use crate::base::debug::{self, Event, Name};
use crate::base::stats::Stats;
use crate::base::units::{Bytes, NodeId};
use crate::toolkit::arena::{Serve, implement_allocator};
use crate::toolkit::backend::{Backend, Block};
use crate::topology::NodeError;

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

    /// Runs `request`, which takes `size` more bytes, if the limits allow that.
    fn spend<T>(
        &self,
        size: usize,
        request: impl FnOnce() -> Option<T>,
    ) -> Result<T, &'static str> {
        if !self.node_budget.take(size) {
            return Err("the node's limit is reached");
        }
        if !self.total_budget.take(size) {
            self.node_budget.give_back(size);
            return Err("the limit is reached");
        }
        request().ok_or("the back end has no room").inspect_err(|_| self.give_back(size))
    }

    fn block(&self, layout: Layout) -> Result<Block, &'static str> {
        self.spend(layout.size(), || match self.backend {
            Some(backend) => backend.supply(layout),
            None => {
                // SAFETY: the size is not zero.
                let start = (layout.size() > 0).then(|| unsafe { System.alloc(layout) })?;
                Some(Block { start: NonNull::new(start)?, fresh: 0..0 })
            }
        })
    }

    fn give_back(&self, size: usize) {
        self.node_budget.give_back(size);
        self.total_budget.give_back(size);
    }

    #[cold]
    fn report(&self, layout: Layout, reason: &'static str) {
        let Stats { in_use, limit, .. } = self.stats();
        debug::emit(Event::Failed {
            owner: self.factory.into(),
            size: Bytes(layout.size()),
            align: layout.align(),
            in_use: Bytes(in_use.max(self.node_budget.used.load(Relaxed))),
            limit: limit.map(Bytes),
            reason,
        });
    }
}

// SAFETY: blocks are the back end's or the system's, and the borrow keeps the back end alive.
// Copies share it.
unsafe impl Backend for NodeAllocator<'_> {
    fn supply(&self, layout: Layout) -> Option<Block> {
        self.block(layout).ok()
    }

    unsafe fn take_back(&self, start: NonNull<u8>, layout: Layout) {
        match self.backend {
            // SAFETY: the block came from this back end, with this layout.
            Some(backend) => unsafe { backend.take_back(start, layout) },
            // SAFETY: as above.
            None => unsafe { System.dealloc(start.as_ptr(), layout) },
        }
        self.give_back(layout.size());
    }

    fn stats(&self) -> Stats {
        self.stats()
    }

    unsafe fn resize(&self, start: NonNull<u8>, layout: Layout, size: usize) -> Option<usize> {
        // SAFETY: the caller's promise.
        let resize = || unsafe { self.backend?.resize(start, layout, size) };
        let fresh = self.spend(size.saturating_sub(layout.size()), resize).ok()?;
        self.give_back(layout.size().saturating_sub(size));
        Some(fresh)
    }
}

impl Serve for NodeAllocator<'_> {
    fn serve(&self, layout: Layout) -> Option<Block> {
        self.block(layout).inspect_err(|reason| self.report(layout, reason)).ok()
    }
}

macro_rules! serve_collections {
    ($($api:ident),*) => {$(
        const _: () = {
            use $api::alloc::{AllocError, Allocator};
            type Outcome = Result<NonNull<[u8]>, AllocError>;
            implement_allocator!([] NodeAllocator<'_>);
        };
    )*};
}

serve_collections!(allocator_api2, allocator_api2_02);

impl fmt::Debug for NodeAllocator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NodeAllocator({} on node {})", self.factory, self.node)
    }
}
