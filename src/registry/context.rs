//! What a factory is told.

use crate::config::HugePages;
use crate::sys::MemoryPolicy;
use crate::topology::Topology;
use crate::units::NodeId;

/// What holds for every node of a process state.
#[derive(Clone, Copy)]
pub(crate) struct Circumstances {
    pub places_memory: bool,
    pub use_bfc: bool,
    pub is_system_allocator: bool,
    pub huge_pages: HugePages,
}

/// The node that a [`Factory`](super::Factory) is asked about, or builds for.
pub struct Context<'a> {
    pub(crate) node: NodeId,
    pub(crate) topology: &'a Topology,
    pub(crate) circumstances: Circumstances,
    pub(crate) named: bool,
    pub(crate) policy: MemoryPolicy,
}

impl Context<'_> {
    /// The node.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// The machine that it belongs to.
    pub fn topology(&self) -> &Topology {
        self.topology
    }

    /// Whether the settings name this factory as the node's back end.
    pub fn is_named(&self) -> bool {
        self.named
    }

    /// Whether NUMA placement is active.
    pub fn places_memory(&self) -> bool {
        self.circumstances.places_memory
    }

    /// Whether region visitors exist. They see only what comes from [`source`](Self::source).
    pub fn has_visitors(&self) -> bool {
        false
    }

    /// Whether nodalloc is `malloc` here, so that a back end cannot be built on `malloc`.
    pub fn is_system_allocator(&self) -> bool {
        self.circumstances.is_system_allocator
    }
}
