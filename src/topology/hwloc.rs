//! Memory tiers and thread binding, from hwloc. The allocator itself never calls it: loading a
//! topology takes milliseconds and hundreds of allocations.

use core::fmt;
use std::path::Path;

pub use hwlocality;
use hwlocality::cpu::binding::CpuBindingFlags;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::memory::attribute::MemoryAttribute;
use hwlocality::object::TopologyObject;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::Topology;
use hwlocality::topology::builder::BuildFlags;

use super::error::{NodeError, NodeProblem};
use crate::base::units::{NodeId, NodeSet};
use crate::sys;

/// What makes one node's memory better than another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Criterion {
    /// The highest bandwidth, in MiB/s: HBM, where there is some.
    Bandwidth,
    /// The lowest latency, in nanoseconds.
    Latency,
    /// The most bytes: often CXL memory.
    Capacity,
}

/// Why a [`Machine`] could not do something.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The machine has no such node.
    Node(NodeError),
    /// The firmware gives no such figures. Those for speed come from the ACPI HMAT table.
    NotReported(Criterion),
    /// The topology describes another machine, so threads cannot be bound by it.
    OtherMachine,
    /// hwloc failed.
    Hwloc {
        /// What it was asked to do.
        task: String,
        /// What it said.
        cause: String,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(error) => error.fmt(f),
            Self::NotReported(what) => write!(f, "the firmware does not report {what:?}"),
            Self::OtherMachine => {
                f.write_str("this topology was loaded, so it cannot bind threads")
            }
            Self::Hwloc { task, cause } => write!(f, "hwloc cannot {task}: {cause}"),
        }
    }
}

impl core::error::Error for Error {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        match self {
            Self::Node(error) => Some(error),
            Self::NotReported(_) | Self::OtherMachine | Self::Hwloc { .. } => None,
        }
    }
}

fn failed(task: impl fmt::Display, cause: impl fmt::Display) -> Error {
    Error::Hwloc { task: task.to_string(), cause: cause.to_string() }
}

/// A machine as hwloc sees it, within this process's cpuset.
///
/// ```
/// use nodalloc::hwloc::{Criterion, Machine};
/// let machine = Machine::detect()?;
/// let here = nodalloc::Topology::current().home_node();
/// let fastest = machine.best_node(Criterion::Bandwidth, here).unwrap_or(here);
/// let weights = machine.run_on(fastest, || vec![1.0f32; 1 << 20])?;
/// # Ok::<(), nodalloc::hwloc::Error>(())
/// ```
#[derive(Debug)]
pub struct Machine(Topology);

impl Machine {
    /// The machine that this process runs on.
    pub fn detect() -> Result<Self, Error> {
        const TASK: &str = "read this machine";
        let mut builder = Topology::builder();
        if sys::forbids_affinity() {
            // On x86, hwloc would visit each CPU to question it.
            let flagged = builder.with_flags(BuildFlags::DONT_CHANGE_BINDING);
            builder = flagged.map_err(|cause| failed(TASK, cause))?;
        }
        builder.build().map(Self).map_err(|cause| failed(TASK, cause))
    }

    /// The machine in a file from `lstopo machine.xml`.
    pub fn from_xml_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let task = format!("load {}", path.as_ref().display());
        let xml = std::fs::read_to_string(&path).map_err(|cause| failed(&task, cause))?;
        Self::load(&xml).ok_or_else(|| failed(&task, NOT_XML))
    }

    /// The machine in the text of such a file.
    pub fn from_xml(xml: &str) -> Result<Self, Error> {
        Self::load(xml).ok_or_else(|| failed("load the text", NOT_XML))
    }

    fn load(xml: &str) -> Option<Self> {
        Topology::builder().from_xml(xml).ok()?.build().ok().map(Self)
    }

    /// All that hwloc knows.
    pub fn topology(&self) -> &Topology {
        &self.0
    }

    /// Its nodes.
    pub fn nodes(&self) -> NodeSet {
        let numbers = self.0.objects_with_type(ObjectType::NUMANode).map(TopologyObject::os_index);
        numbers.filter_map(|number| u16::try_from(number?).ok()).map(NodeId::new).collect()
    }

    fn object(&self, node: NodeId) -> Result<&TopologyObject, Error> {
        let missing = || Error::Node(NodeError::new(node, NodeProblem::Missing, &self.nodes()));
        self.0.node_with_os_index(node.index()).ok_or_else(missing)
    }

    fn cpuset(&self, node: NodeId) -> Result<CpuSet, Error> {
        Ok(self.object(node)?.cpuset().map(|cpus| cpus.clone_target()).unwrap_or_default())
    }

    /// The CPUs that are local to `node`. A node of memory alone shares those of its neighbour.
    pub fn cpus(&self, node: NodeId) -> Result<Vec<usize>, Error> {
        Ok(self.cpuset(node)?.iter_set().map(usize::from).collect())
    }

    /// The figure for the memory of `node` as the CPUs of `from` see it, if it is reported.
    pub fn measure(
        &self,
        what: Criterion,
        from: NodeId,
        node: NodeId,
    ) -> Result<Option<u64>, Error> {
        let (cpus, target) = (self.cpuset(from)?, self.object(node)?);
        match what {
            Criterion::Bandwidth => {
                MemoryAttribute::bandwidth(&self.0).value(Some((&cpus).into()), target)
            }
            Criterion::Latency => {
                MemoryAttribute::latency(&self.0).value(Some((&cpus).into()), target)
            }
            Criterion::Capacity => MemoryAttribute::capacity(&self.0).value(None, target),
        }
        .map(|figure| figure.filter(|&figure| figure > 0))
        .map_err(|cause| failed(format_args!("tell the {what:?} of node {node}"), cause))
    }

    /// The best memory for the CPUs of `from`. Among equals, a node that is local to them wins.
    pub fn best_node(&self, what: Criterion, from: NodeId) -> Result<NodeId, Error> {
        let cpus = self.cpuset(from)?;
        let mut ranked = Vec::new();
        for node in self.nodes().iter() {
            if let Some(figure) = self.measure(what, from, node)? {
                let cost = if what == Criterion::Latency { figure } else { u64::MAX - figure };
                ranked.push((cost, !self.cpuset(node)?.intersects(&cpus), node != from, node));
            }
        }
        ranked.into_iter().min().map(|(.., node)| node).ok_or(Error::NotReported(what))
    }

    /// Confines this thread to the CPUs of `node`.
    pub fn bind_thread(&self, node: NodeId) -> Result<(), Error> {
        if !self.0.is_this_system() {
            // hwloc would report success and do nothing.
            return Err(Error::OtherMachine);
        }
        let (cpus, task) = (self.cpuset(node)?, format_args!("bind this thread to node {node}"));
        if sys::forbids_affinity() {
            return Err(failed(task, "a system call filter forbids sched_setaffinity"));
        }
        self.0.bind_cpu(&cpus, CpuBindingFlags::THREAD).map_err(|cause| failed(task, cause))
    }

    /// Runs `work` on a new thread that is confined to `node`, and waits for it.
    pub fn run_on<R: Send>(
        &self,
        node: NodeId,
        work: impl FnOnce() -> R + Send,
    ) -> Result<R, Error> {
        std::thread::scope(|scope| scope.spawn(|| self.bind_thread(node).map(|()| work())).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

const NOT_XML: &str = "it is not a topology in hwloc's XML format";
