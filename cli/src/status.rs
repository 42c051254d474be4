//! What a process says about its heap. Sizes are in bytes.

use std::collections::HashMap;

use serde::Deserialize;

/// The answer to `status`.
#[derive(Deserialize)]
pub struct Status {
    pub total: Node,
    pub nodes: Vec<Node>,
    pub arenas: Vec<Arena>,
    pub scopes: Holders,
    pub soft_limit: Option<usize>,
    pub soft_usage: Option<usize>,
    pub pressure: bool,
    /// The interval, while stacks are being sampled.
    pub sampling: Option<usize>,
}

/// One NUMA node, or all together.
#[derive(Deserialize)]
pub struct Node {
    pub node: Option<u16>,
    pub backend: String,
    /// What the limits are compared with.
    pub charged: usize,
    pub in_use: usize,
    pub peak: usize,
    pub resident: usize,
    pub cached: usize,
    pub limit: Option<usize>,
}

#[derive(Deserialize)]
pub struct Arena {
    pub name: String,
    pub node: Option<u16>,
    pub in_use: usize,
    pub reserved: usize,
    pub limit: Option<usize>,
}

/// The live bytes of each scope, or of each place in the code.
pub type Holders = HashMap<String, usize>;
