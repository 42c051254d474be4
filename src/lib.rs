//! A fast NUMA-aware allocator.
#![allow(dead_code, unused_imports, unused_macros)]

mod sys;
mod units;

pub mod debug;

mod config;

mod stats;

mod backend;

pub use backend::{Backend, Block, Span, SpanState};
pub use config::HugePages;
pub use stats::Stats;
pub use sys::ForkPhase;
#[cfg(feature = "count-locks")]
pub use sys::lock_acquisitions;
pub use units::{Bytes, NodeId, NodeSet};
