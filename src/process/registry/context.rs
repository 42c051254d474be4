//! What a factory is told.

use core::fmt::Write;

use arrayvec::ArrayString;

use super::Visitors;
use crate::base::debug::Name;
use crate::base::settings::HugePages;
use crate::base::units::NodeId;
use crate::sys::MemoryPolicy;
use crate::toolkit::source::{Mapped, Visited, Visitor};
use crate::topology::Topology;

/// What holds for every node of a process state.
pub(crate) struct Circumstances {
    pub places_memory: bool,
    pub use_bfc: bool,
    pub is_system_allocator: bool,
    /// Whether this is the process-wide state, whose back ends live for good.
    pub is_global: bool,
    pub huge_pages: HugePages,
    pub visitors: Visitors,
}

/// The node that a [`Factory`](super::Factory) is asked about, or builds for.
pub struct Context<'a> {
    pub(crate) node: NodeId,
    pub(crate) topology: &'a Topology,
    pub(crate) circumstances: &'a Circumstances,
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

    /// A name for the log, such as `bfc on node 1`.
    pub fn name_for(&self, kind: &str) -> Name {
        let mut name = ArrayString::<{ Name::CAPACITY }>::new();
        write!(name, "{kind} on node {}", self.node).map_or(kind.into(), |()| Name::new(&name))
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
        !self.circumstances.visitors.is_empty()
    }

    /// The source to build on. It has the placement, the huge-page setting and the visitors.
    pub fn source(&self) -> Visited<Mapped, Visitors> {
        let Circumstances { huge_pages, is_global, ref visitors, .. } = *self.circumstances;
        Visited::new(Mapped::with(self.policy, huge_pages, is_global), visitors.clone())
    }

    /// Whether nodalloc is `malloc` here, so that a back end cannot be built on `malloc`.
    pub fn is_system_allocator(&self) -> bool {
        self.circumstances.is_system_allocator
    }
}
