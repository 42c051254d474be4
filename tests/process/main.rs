//! Topologies, the registry and process states, under the system allocator.

mod fork;
#[cfg(feature = "hwloc")]
mod hwloc;
mod one;
mod registry;
mod settings;
mod state;
#[allow(dead_code)]
#[path = "../heap/support.rs"]
mod support;
mod topology;
