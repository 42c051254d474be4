//! The allocator of one node, for collections. Limits are counted here, in front of the back end,
//! so that they hold for any factory's, and for the system allocator.

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;
use std::alloc::{GlobalAlloc, System};

use crate::base::debug::{self, Event, Name};
use crate::base::quota::{Overdraft, Quotas};
use crate::base::stats::Stats;
use crate::base::units::{Bytes, NodeId};
use crate::thread_cache::ReentryGuard;
use crate::toolkit::arena::{Blocks, Wrapper, forward_backend, implement_allocator};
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

impl core::error::Error for LookupError {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        match self {
            Self::Node(error) => Some(error),
            Self::NoFactory(_) | Self::NotBuilt(..) => None,
        }
    }
}

/// The back end of a node whose choice is `base`. It keeps no statistics.
pub(super) struct SystemBackend;

// SAFETY: the blocks are the system allocator's.
unsafe impl Backend for SystemBackend {
    fn supply(&self, layout: Layout) -> Option<Block> {
        // SAFETY: the size is not zero.
        let start = (layout.size() > 0).then(|| unsafe { System.alloc(layout) })?;
        Some(Block { start: NonNull::new(start)?, fresh: 0..0 })
    }

    unsafe fn take_back(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: `supply` allocated the block with this layout.
        unsafe { System.dealloc(start.as_ptr(), layout) }
    }

    fn stats(&self) -> Stats {
        Stats::default()
    }
}

/// A node's allocator, from [`ProcessState::allocator`](crate::ProcessState::allocator).
#[derive(Clone, Copy)]
pub struct NodeAllocator<'a> {
    pub(super) node: NodeId,
    pub(super) factory: &'static str,
    pub(super) backend: &'a dyn Backend,
    pub(super) quotas: Quotas<'a>,
    /// Whether the back end is shared with the global heap.
    pub(super) is_global: bool,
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
        Backend::stats(self)
    }

    /// Gives its free memory back to the system, and returns by how much that lowered what is resident.
    pub fn trim(&self) -> usize {
        let retained = self.retained();
        self.release_regions();
        self.release(usize::MAX);
        retained.saturating_sub(self.retained())
    }

    /// As [`Backend::supply`], and it reports a failure.
    fn allocate_or_report(&self, layout: Layout) -> Option<Block> {
        self.supply(layout).or_else(|| {
            let Stats { in_use, limit, .. } = self.stats();
            let (Quotas { node, process }, size) = (self.quotas, layout.size());
            let reason = match () {
                () if node.refuses(size) => "the node's limit is reached",
                () if process.refuses(size) => "the limit is reached",
                () => "the back end has no room",
            };
            let (owner, size, align) = (self.factory.into(), Bytes(size), layout.align());
            let (in_use, limit) = (Bytes(in_use.max(node.used())), limit.map(Bytes));
            debug::emit(Event::Failed { owner, size, align, in_use, limit, reason });
            None
        })
    }
}

// SAFETY: the borrow keeps the back end alive, and copies share it. The hooks only count.
unsafe impl<'a> Wrapper for NodeAllocator<'a> {
    type Inner = dyn Backend + 'a;

    /// The heap's back ends run behind the re-entry guard, whoever calls them.
    fn enter<T>(&self, call: impl FnOnce(&Self::Inner) -> T) -> T {
        let _guard = self.is_global.then(ReentryGuard::enter);
        call(self.backend)
    }

    fn around_allocate(&self, size: usize, call: impl FnOnce() -> Option<Block>) -> Option<Block> {
        self.quotas.charge(size, Overdraft::Refused, call)
    }

    fn around_deallocate(&self, _start: NonNull<u8>, size: usize, call: impl FnOnce()) {
        call();
        self.quotas.refund(size);
    }

    fn around_resize(
        &self,
        _start: NonNull<u8>,
        sizes: (usize, usize),
        call: impl FnOnce() -> Option<usize>,
    ) -> Option<usize> {
        self.quotas.resize(sizes, Overdraft::Refused, call)
    }

    fn adjust_stats(&self, stats: Stats) -> Stats {
        Stats { limit: [stats.limit, self.quotas.limit()].into_iter().flatten().min(), ..stats }
    }
}

forward_backend!([] NodeAllocator<'_>);
implement_allocator!([] NodeAllocator<'_>, |this| Blocks(this, |layout, _| this.allocate_or_report(layout)));

impl fmt::Debug for NodeAllocator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NodeAllocator({} on node {})", self.factory, self.node)
    }
}
