//! The machine's nodes, CPUs and distances, and how much of it this process may use.

mod affinity;
mod cgroup;
mod error;
mod groups;
#[cfg(feature = "hwloc")]
pub mod hwloc;
mod machine;
mod residence;
mod sysfs;

pub(crate) use cgroup::{memory_charged, memory_limit, resolve};
pub use error::{ConfineError, NodeError, NodeProblem};
pub use groups::CpuGroup;
pub use machine::Topology;
pub use residence::{Residence, nodes_of};

#[cfg(all(test, target_os = "linux", not(any(nodalloc_loom, nodalloc_portable))))]
mod tests;
