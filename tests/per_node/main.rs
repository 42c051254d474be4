//! Copies per node. These tests pass on any machine, and `scripts/test-device` runs them in guests
//! with several nodes. `per_node_system.rs` runs the same ones on the system's allocator.

mod copies;
#[allow(dead_code)]
#[path = "../heap/support.rs"]
mod support;

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
