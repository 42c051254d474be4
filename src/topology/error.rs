//! Why memory cannot be put on a node, or a thread kept there.

use core::fmt::{self, Write};
use std::io;

use arrayvec::ArrayString;

use crate::base::units::{NodeId, NodeSet};

/// What is wrong with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeProblem {
    /// The machine has no such node.
    Missing,
    /// It has no memory.
    NoMemory,
    /// The process's cpuset does not include its memory.
    NotAllowed,
    /// It has no CPU that this process may use.
    NoCpus,
}

/// A node that cannot hold this process's memory or run its threads. The message names those that can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeError {
    node: NodeId,
    problem: NodeProblem,
    /// As text, since a set would make every `Result` large.
    others: ArrayString<80>,
    cut: bool,
}

impl NodeError {
    pub(super) fn new(node: NodeId, problem: NodeProblem, nodes: &NodeSet) -> Self {
        let mut others = ArrayString::new();
        let cut = write!(others, "{nodes}").is_err();
        Self { node, problem, others, cut }
    }

    /// The node that was asked for.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// What is wrong with it.
    pub fn problem(&self) -> NodeProblem {
        self.problem
    }
}

impl fmt::Display for NodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let problem = match self.problem {
            NodeProblem::Missing => "does not exist; this machine has nodes",
            NodeProblem::NoMemory => "has no memory; this process may use nodes",
            NodeProblem::NotAllowed => "is outside the cpuset; this process may use nodes",
            NodeProblem::NoCpus => "has no CPU that this process may use; it may run on nodes",
        };
        let more = if self.cut { "..." } else { "" };
        write!(f, "node {} {problem} {}{more}", self.node, self.others)
    }
}

impl core::error::Error for NodeError {}

/// Why [`Topology::confine_thread`](super::Topology::confine_thread) failed.
#[derive(Debug)]
#[non_exhaustive]
pub enum ConfineError {
    /// The node does not exist, or has no CPU that this process may use.
    Node(NodeError),
    /// The kernel or a system call filter forbids `sched_setaffinity`.
    Refused {
        /// The node that was asked for.
        node: NodeId,
        /// The system's answer.
        cause: io::Error,
    },
    /// The topology describes another machine.
    OtherMachine,
}

impl fmt::Display for ConfineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot confine this thread")?;
        match self {
            Self::Node(error) => write!(f, ": {error}"),
            Self::Refused { node, cause } => {
                write!(f, " to node {node}: sched_setaffinity is refused or filtered: {cause}")
            }
            Self::OtherMachine => f.write_str(": the topology describes another machine"),
        }
    }
}

impl core::error::Error for ConfineError {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        match self {
            Self::Node(error) => Some(error),
            Self::Refused { cause, .. } => Some(cause),
            Self::OtherMachine => None,
        }
    }
}
