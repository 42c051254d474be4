//! Copies per node, in a program whose global allocator is the system's.

#[path = "per_node/copies.rs"]
mod copies;
#[allow(dead_code)]
#[path = "heap/support.rs"]
mod support;
