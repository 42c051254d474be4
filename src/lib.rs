#![doc = include_str!("../README.md")]
#![cfg_attr(nodalloc_loom, allow(dead_code, unused_imports, reason = "the model replaces parts"))]

mod sys;
mod units;

pub mod debug;

mod config;

mod stats;

mod topology;

pub mod rounder;
pub mod source;

mod backend;
mod error;
mod hooks;
mod inventory;
mod supplier;
mod table;

pub mod bfc;
pub mod pool;
pub mod tracking;

mod arena;

mod cache;

mod registry;

mod process;

mod heap;

pub mod profile;
pub mod trace;

pub mod reclaim;
pub mod report;

mod global;

#[cfg(nodalloc_loom)]
pub mod model;

pub use arena::{Arena, Lease, Shared, Within};
pub use backend::{Backend, Block, Span, SpanState};
pub use bfc::Bfc;
pub use config::{HugePages, Limit, NumaMode, ParseError, ProfileMode};
pub use error::{AllocError, Cause, Misuse};
pub use global::{NumaAlloc, Placed, Placement, PlacementError};
pub use global::{memory_map, reset_peaks, set_limit, set_soft_limit, stats, trim};
pub use inventory::{Bin, Inventory, Piece};
pub use pool::Pool;
pub use process::{Config, LookupError, NodeAllocator, ProcessState};
pub use profile::{Scope, scope};
pub use reclaim::pressure;
pub use registry::{Answer, Context, Factory, OwnedBackend, Registry, RegistryError, Visitors};
pub use rounder::Rounder;
pub use source::Source;
pub use stats::{HeapStats, NodeStats, Stats};
pub use sys::ForkPhase;
#[cfg(feature = "count-locks")]
pub use sys::lock_acquisitions;
#[cfg(feature = "hwloc")]
pub use topology::hwloc;
pub use topology::{NodeError, NodeProblem, Residence, Topology, nodes_of};
pub use tracking::Tracking;
pub use units::{Bytes, NodeId, NodeSet};

/// What the macros expand to.
#[doc(hidden)]
pub mod __private {
    pub use linkme;

    #[cfg(any(feature = "preload", feature = "override-malloc"))]
    #[cfg(all(target_os = "linux", target_pointer_width = "64", not(nodalloc_portable)))]
    pub use crate::global::malloc;
    pub use crate::registry::{LINKED_FACTORIES, LINKED_VISITORS};
}
