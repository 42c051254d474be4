//! What the allocator can say about itself.

use core::fmt;
use core::panic::Location;
use core::time::Duration;

use super::name::{Name, OneLine};
use crate::base::units::{Bytes, NodeId};

/// How much `NODALLOC_LOG` prints. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// `0`: nothing.
    #[default]
    Silent,
    /// `1`: start-up decisions, fallbacks and failures.
    Startup,
    /// `2`: every decision.
    Decisions,
    /// `3`: also the memory map, before and after reclaiming.
    Maps,
}

/// One decision or incident. Its `Display` is the line that `NODALLOC_LOG` prints.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A factory joined the registry.
    Registered {
        /// The factory.
        factory: Name,
        /// Its priority.
        priority: i32,
        /// Where it was declared.
        location: &'static Location<'static>,
    },
    /// A factory was asked about a node.
    Asked {
        /// The node.
        node: NodeId,
        /// The factory.
        factory: Name,
        /// Whether it accepted.
        accepted: bool,
        /// Why.
        reason: &'static str,
    },
    /// A node got its allocator.
    Chosen {
        /// The node.
        node: NodeId,
        /// The factory that won.
        factory: Name,
        /// Why it won.
        reason: &'static str,
        /// The node's limit.
        limit: Option<Bytes>,
        /// How memory is placed.
        numa: &'static str,
    },
    /// The state of an optional part.
    Feature {
        /// The part.
        name: &'static str,
        /// Whether this build has it.
        compiled: bool,
        /// Whether it is in use.
        active: bool,
    },
    /// An allocator took a region from its source.
    RegionMapped {
        /// The allocator.
        owner: Name,
        /// Where the region starts.
        address: usize,
        /// Its size.
        size: Bytes,
    },
    /// An allocator gave a region back.
    RegionReleased {
        /// The allocator.
        owner: Name,
        /// Where the region starts.
        address: usize,
        /// Its size.
        size: Bytes,
    },
    /// Something could not be had, and the next best is used.
    Fallback {
        /// The node concerned.
        node: Option<NodeId>,
        /// What is missing.
        problem: &'static str,
        /// What happens instead.
        remedy: &'static str,
    },
    /// A request was refused.
    Failed {
        /// The allocator.
        owner: Name,
        /// The size asked for.
        size: Bytes,
        /// The alignment asked for.
        align: usize,
        /// What the allocator had handed out.
        in_use: Bytes,
        /// The limit in force.
        limit: Option<Bytes>,
        /// Why the request failed.
        reason: &'static str,
    },
    /// The heap crossed its soft limit, in either direction.
    Pressure {
        /// What the heap has handed out.
        in_use: Bytes,
        /// The soft limit.
        soft_limit: Bytes,
    },
    /// A reclaim pass ran.
    PassRan {
        /// The pass.
        pass: Name,
        /// What started it.
        cause: &'static str,
        /// What it freed.
        freed: Bytes,
        /// How long it took.
        took: Duration,
    },
    /// A reclaim pass did not run.
    PassSkipped {
        /// The pass.
        pass: Name,
        /// Why not.
        reason: &'static str,
    },
}

impl Event {
    /// The lowest level that prints this event.
    pub fn level(&self) -> Level {
        match self {
            Self::Registered { .. }
            | Self::Asked { .. }
            | Self::Chosen { .. }
            | Self::Feature { .. }
            | Self::Fallback { .. }
            | Self::Failed { .. } => Level::Startup,
            _ => Level::Decisions,
        }
    }
}

struct Limit(Option<Bytes>);

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(limit) => write!(f, "limit {limit}"),
            None => f.write_str("no limit"),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Registered { factory, priority, location } => {
                write!(f, "registered {factory} with priority {priority} at {location}")
            }
            Self::Asked { node, factory, accepted, reason } => {
                let answer = if accepted { "accepts" } else { "declines" };
                write!(f, "node {node}: {factory} {answer}: {}", OneLine(reason))
            }
            Self::Chosen { node, factory, reason, limit, numa } => {
                write!(f, "node {node}: chose {factory} ({reason}); {}; NUMA {numa}", Limit(limit))
            }
            Self::Feature { name, compiled, active } => {
                let state = match (compiled, active) {
                    (false, _) => "not compiled in",
                    (true, false) => "compiled in, not active",
                    (true, true) => "compiled in, active",
                };
                write!(f, "feature {name}: {state}")
            }
            Self::RegionMapped { owner, address, size } => {
                write!(f, "{owner}: mapped {size} at {address:#x}")
            }
            Self::RegionReleased { owner, address, size } => {
                write!(f, "{owner}: released {size} at {address:#x}")
            }
            Self::Fallback { node, problem, remedy } => {
                if let Some(node) = node {
                    write!(f, "node {node}: ")?;
                }
                write!(f, "fallback: {}; {remedy}", OneLine(problem))
            }
            Self::Failed { owner, size, align, in_use, limit, reason } => write!(
                f,
                "{owner}: cannot allocate {size} aligned to {align}: {}; {in_use} in use, {}",
                OneLine(reason),
                Limit(limit)
            ),
            Self::Pressure { in_use, soft_limit } => {
                let side = if in_use > soft_limit { "over" } else { "back under" };
                write!(f, "{in_use} in use, {side} the soft limit of {soft_limit}")
            }
            Self::PassRan { pass, cause, freed, took } => {
                write!(f, "pass {pass} ({cause}): freed {freed} in {} us", took.as_micros())
            }
            Self::PassSkipped { pass, reason } => {
                write!(f, "pass {pass} skipped: {}", OneLine(reason))
            }
        }
    }
}
