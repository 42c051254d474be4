//! Topologies, the registry and process states, under the system allocator.

#[cfg(feature = "hwloc")]
mod hwloc;
mod topology;
