//! Vulkan device memory divided by nodalloc.
//!
//! `memory` and `queue` are the parts to copy into a runtime. `gpu` only opens a device, and `relay`
//! is the work that the example and the test run.

pub mod gpu;
pub mod memory;
pub mod queue;
pub mod relay;

/// The result of anything that calls Vulkan or the arena.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
