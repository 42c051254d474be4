//! Why memory cannot be put on a node.

use core::fmt::{self, Write};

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
}

/// A node that cannot hold this process's memory. The message names those that can.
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
        };
        let more = if self.cut { "..." } else { "" };
        write!(f, "node {} {problem} {}{more}", self.node, self.others)
    }
}

impl core::error::Error for NodeError {}
