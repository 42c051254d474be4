//! A fast NUMA-aware allocator.
#![allow(dead_code, unused_imports, unused_macros)]

mod sys;
mod units;

pub mod debug;

mod config;

mod stats;

mod topology;

mod backend;

mod process;

pub use backend::{Backend, Block, Span, SpanState};
pub use config::{HugePages, Limit, NumaMode, ParseError, ProfileMode};
pub use process::Config;
pub use stats::Stats;
pub use sys::ForkPhase;
#[cfg(feature = "count-locks")]
pub use sys::lock_acquisitions;
pub use topology::{NodeError, NodeProblem, Residence, Topology, nodes_of};
pub use units::{Bytes, NodeId, NodeSet};
