#![doc = include_str!("../README.md")]
#![cfg_attr(nodalloc_loom, allow(dead_code, unused_imports, reason = "the model replaces parts"))]

// The layers, lowest first. Each imports only from those before it, as `tests/layers.rs` checks.
mod sys;

mod base;

mod topology;

mod thread_cache;

mod toolkit;

mod process;

mod heap;

mod observe;

pub mod reclaim;

mod runtime;

mod frontend;

pub use base::debug;
pub use base::settings::{HugePages, Limit, NumaMode, ParseError, ProfileMode};
pub use base::stats::api::*;
pub use base::units::{Bytes, NodeId, NodeSet, Nodes};
pub use frontend::control::{set_limit, set_soft_limit, trim};
pub use frontend::moving::{Moved, Obstacle, move_to};
pub use frontend::numa_alloc::NumaAlloc;
pub use frontend::per_node::PerNode;
pub use frontend::placed::Placed;
pub use frontend::placement::{Placement, PlacementError};
pub use heap::{memory_map, reset_peaks, stats};
pub use observe::profile::{Scope, scope};
pub use observe::{profile, report, trace};
pub use process::registry::{
    Answer, Context, Factory, OwnedBackend, Registry, RegistryError, Visitors,
};
pub use process::{Config, LookupError, NodeAllocator, ProcessState};
pub use reclaim::pressure;
#[cfg(nodalloc_loom)]
pub use runtime::model;
pub use sys::ForkPhase;
#[cfg(feature = "count-locks")]
pub use sys::{lock_acquisitions, shared_accesses};
pub use toolkit::api::*;
#[cfg(feature = "hwloc")]
pub use topology::hwloc;
pub use topology::{ConfineError, CpuGroup, NodeError, NodeProblem, Residence, Topology, nodes_of};
pub use {allocator_api2, allocator_api2_02};

/// What the macros expand to.
#[doc(hidden)]
pub mod __private {
    pub use linkme;

    #[cfg(any(feature = "preload", feature = "override-malloc"))]
    #[cfg(all(
        target_os = "linux",
        target_pointer_width = "64",
        not(any(nodalloc_portable, miri))
    ))]
    pub use crate::frontend::malloc;
    pub use crate::process::registry::{LINKED_FACTORIES, LINKED_VISITORS};
}
