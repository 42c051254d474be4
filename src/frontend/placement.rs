//! Asking for memory in a particular place.

use core::alloc::Layout;
use core::fmt;
use core::hint::black_box;
use core::sync::atomic::Ordering::Relaxed;
use std::io;

use super::placed::Placed;
use crate::base::units::{NodeId, NodeSet};
use crate::heap::{self, Key, Origin, Role, system, table};
use crate::process::ProcessState;
use crate::runtime::direct;
use crate::runtime::route::{self, Target};
use crate::runtime::start::{self, Caller};
use crate::sys::{self, MemoryPolicy};
use crate::thread_cache::{self, OwnedCache, ReentryGuard, SMALL_MAX};
use crate::topology::NodeError;

/// Where memory should lie.
///
/// ```
/// use nodalloc::{Placement, Topology};
/// # #[global_allocator]
/// # static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
///
/// // For a collection that takes an allocator:
/// let here = Placement::Preferred(Topology::current().home_node()).allocator()?;
/// let mut rows = allocator_api2::vec::Vec::new_in(here);
/// rows.push(1);
///
/// // For code that does not:
/// let everywhere = Placement::Interleave(Topology::current().memory_nodes());
/// let weights = everywhere.run(|| vec![0.5f32; 1 << 20])?;
/// # Ok::<(), nodalloc::PlacementError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// On the node of whichever thread allocates, as the global allocator does by default.
    #[default]
    Local,
    /// On this node while it has room, then on the nearest that has.
    Preferred(NodeId),
    /// On this node only. If it is full, the kernel kills the process when a page is first written.
    Strict(NodeId),
    /// Page by page over these nodes.
    Interleave(NodeSet),
    /// Each page on the node of the thread that writes it first. Blocks of up to 32 KiB can reuse
    /// pages that are already placed.
    FirstTouch,
}

/// Why a [`Placement`] cannot be had.
#[derive(Debug)]
#[non_exhaustive]
pub enum PlacementError {
    /// A node cannot hold this process's memory.
    Node(NodeError),
    /// The set to interleave over is empty.
    NoNodes,
    /// The kernel refuses `mbind` or `move_pages`, as it does under a container's default seccomp profile.
    Refused(io::Error),
    /// The node's back end is `base`, and the system allocator cannot place memory.
    BaseBackend(NodeId),
    /// There is no memory for another heap, or the process has thousands of them.
    NoHeap,
    /// [`Placement::run`] needs [`NumaAlloc`](crate::NumaAlloc) to be the global allocator.
    NotGlobal,
    /// [`Placement::run`] was called from an allocator's callback, or as its thread exits.
    NoCache,
}

impl fmt::Display for PlacementError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(error) => error.fmt(f),
            Self::NoNodes => f.write_str("there are no nodes to interleave over"),
            Self::Refused(error) => write!(f, "the kernel refuses to place memory: {error}"),
            Self::BaseBackend(node) => {
                write!(f, "node {node} uses the system allocator, which cannot place memory")
            }
            Self::NoHeap => f.write_str("a heap for this placement cannot be created"),
            Self::NotGlobal => f.write_str("nodalloc::NumaAlloc is not the global allocator"),
            Self::NoCache => f.write_str("this thread is exiting, or is inside the allocator"),
        }
    }
}

impl core::error::Error for PlacementError {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        match self {
            Self::Node(error) => Some(error),
            Self::Refused(error) => Some(error),
            _ => None,
        }
    }
}

impl From<NodeError> for PlacementError {
    fn from(error: NodeError) -> Self {
        Self::Node(error)
    }
}

impl Placement {
    /// A handle that allocates here, for any collection that takes an allocator. It works whatever
    /// the global allocator is.
    ///
    /// # Errors
    /// If the placement cannot be had. A node that does not exist gets a message naming those that do.
    pub fn allocator(self) -> Result<Placed, PlacementError> {
        let state = start::ensure(Caller::DEFAULT);
        thread_cache::with_reentry_guard(|| self.heap(state)).map(Placed::new)
    }

    /// Runs `work`, and places what this thread allocates from the global allocator meanwhile.
    /// The blocks can be freed anywhere, later. Threads that `work` starts or uses are not affected.
    ///
    /// # Errors
    /// If the placement cannot be had; `work` has then not run.
    pub fn run<R>(self, work: impl FnOnce() -> R) -> Result<R, PlacementError> {
        let _restore = self.enter()?;
        Ok(work())
    }

    fn enter(self) -> Result<Restore, PlacementError> {
        let state = start::ensure(Caller::DEFAULT);
        if !is_global() {
            return Err(PlacementError::NotGlobal);
        }
        let mut thread = ReentryGuard::enter().ok_or(PlacementError::NoCache)?;
        let placed = self.heap(state)?;
        // This gives a new thread its home first, to come back to.
        let home = route::origin_for(&mut thread, state, Target::Local, Layout::new::<()>());
        let previous = thread.cache().ok_or(PlacementError::NoCache)?;
        let heap = placed.or(home).ok_or(PlacementError::NoHeap)?;
        let cache = thread.cache_for(heap.id()).ok_or(PlacementError::NoHeap)?;
        let restore = Restore { cache: previous, placed: previous.placed.load(Relaxed) };
        cache.placed.store(placed.is_some(), Relaxed);
        thread.switch_to(cache);
        Ok(restore)
    }

    /// The heap for this placement, or `None` if that depends on the thread.
    fn heap(self, state: &'static ProcessState) -> Result<Option<Origin>, PlacementError> {
        let (topology, only) = (state.topology(), |node| NodeSet::EMPTY.with(node));
        let (nodes, role, policy) = match self {
            Self::Local if state.places_memory() => return Ok(None),
            Self::Local => return Ok(route::home(state, None, Layout::new::<()>())),
            Self::FirstTouch => (topology.memory_nodes(), Role::FIRST_TOUCH, MemoryPolicy::Inherit),
            Self::Interleave(nodes) => (nodes, Role::GENERAL, MemoryPolicy::Interleave(nodes)),
            Self::Preferred(node) => (only(node), Role::GENERAL, MemoryPolicy::Preferred(node)),
            Self::Strict(node) => (only(node), Role::GENERAL, MemoryPolicy::Bind(node)),
        };
        nodes.iter().try_for_each(|node| topology.check(node))?;
        let first = nodes.iter().next().ok_or(PlacementError::NoNodes)?;
        let node = nodes.iter().find(|&node| !state.uses_base(node));
        // With one node all memory is in place. A strict placement still gets the kernel's word.
        if !topology.is_numa() && (node.is_none() || !matches!(self, Self::Strict(_))) {
            return Self::Local.heap(state);
        }
        let node = node.ok_or(PlacementError::BaseBackend(first))?;
        let heap = table::origin_for(state, &Key { node, role, policy })
            .and_then(Origin::heap)
            .ok_or(PlacementError::NoHeap)?;
        if !heap.is_placeable.load(Relaxed) {
            let refusal = |errno: sys::Errno| io::Error::from_raw_os_error(errno.0);
            probe(&policy).map_err(refusal).map_err(PlacementError::Refused)?;
            heap.is_placeable.store(true, Relaxed);
        }
        Ok(Some(Origin::Heap(heap)))
    }
}

/// Tries `policy` on a spare page.
fn probe(policy: &MemoryPolicy) -> Result<(), sys::Errno> {
    let size = sys::page_size();
    let page = sys::map(0, size)?.as_ptr() as usize;
    let bound = sys::bind(page, size, policy);
    // SAFETY: the page is ours, and unused.
    unsafe { sys::unmap(page, size) };
    bound
}

/// Whether the program's allocations come from our heaps.
fn is_global() -> bool {
    // The system allocator's blocks are not on the map, but our way to it counts them.
    let before = system::allocations();
    let block = black_box(Vec::<u8>::with_capacity(if direct::IS_ON { SMALL_MAX + 1 } else { 1 }));
    heap::find(block.as_ptr().addr()).is_some() || system::allocations() != before
}

/// Puts the thread's previous cache back, after a panic too.
struct Restore {
    cache: OwnedCache,
    placed: bool,
}

impl Drop for Restore {
    fn drop(&mut self) {
        if let Some(mut thread) = ReentryGuard::enter() {
            self.cache.placed.store(self.placed, Relaxed);
            thread.switch_to(self.cache);
        }
    }
}
