//! The machine's nodes, CPUs and distances, and how much of it this process may use.

mod cgroup;
mod error;
#[cfg(feature = "hwloc")]
pub mod hwloc;
mod machine;
mod residence;
mod sysfs;

pub(crate) use cgroup::{memory_limit, resolve};
pub use error::{NodeError, NodeProblem};
pub use machine::Topology;
pub use residence::{Residence, nodes_of};
