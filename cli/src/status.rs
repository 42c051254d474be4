//! What a process says about its heap. Sizes are in bytes.

use std::collections::HashMap;

use serde::Deserialize;

/// The answer to `status`.
#[derive(Clone, Default, Deserialize)]
pub struct Status {
    pub total: Node,
    pub nodes: Vec<Node>,
    pub arenas: Vec<Arena>,
    pub soft_limit: Option<usize>,
    pub pressure: bool,
    /// The interval, while stacks are being sampled.
    pub sampling: Option<usize>,
}

/// One NUMA node, or all together.
#[derive(Clone, Default, Deserialize)]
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

#[derive(Clone, Default, Deserialize)]
pub struct Arena {
    pub name: String,
    pub in_use: usize,
    pub reserved: usize,
    pub limit: Option<usize>,
}

/// The answer to `holders`: live bytes by name.
#[derive(Clone, Default, Deserialize)]
pub struct Holders {
    pub scopes: HashMap<String, usize>,
    pub code: HashMap<String, usize>,
}
