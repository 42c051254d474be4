//! Which nodes' CPUs the process may use, and keeping a thread on one node.

use std::io;

use super::error::{ConfineError, NodeError, NodeProblem};
use super::{Topology, cgroup};
use crate::base::units::{NodeId, NodeSet};
use crate::sys;

/// Whether each CPU is a member, by its number.
struct CpuSet([u64; sys::CPU_LIMIT / 64]);

impl CpuSet {
    const EMPTY: Self = Self([0; _]);

    fn insert(&mut self, cpu: usize) {
        self.0[cpu / 64] |= 1 << (cpu % 64);
    }

    fn contains(&self, cpu: usize) -> bool {
        self.0[cpu / 64] >> (cpu % 64) & 1 == 1
    }
}

/// Tells whether the process may use a CPU. A thread's own mask does not say, as it may be pinned.
/// So this is the mask at load, less what the cpuset has lost since, and the thread's own.
fn usable_cpus() -> impl Fn(usize) -> bool {
    let (mut own, mut cpuset) = (CpuSet::EMPTY, CpuSet::EMPTY);
    sys::all_allowed_cpus(|cpu| (own.insert(cpu), true).1);
    let has_cpuset = cgroup::cpuset_cpus(|cpu| cpuset.insert(cpu));
    move |cpu| {
        own.contains(cpu) || sys::was_allowed_at_load(cpu) && (!has_cpuset || cpuset.contains(cpu))
    }
}

impl Topology {
    /// The nodes that have CPUs which this process may use, under its cpuset and `taskset`.
    pub fn cpu_nodes(&self) -> NodeSet {
        let is_usable = self.is_live().then(usable_cpus);
        let cpus = (0..sys::CPU_LIMIT).filter(|&cpu| is_usable.as_ref().is_none_or(|it| it(cpu)));
        cpus.filter_map(|cpu| self.node_of_cpu(cpu)).collect()
    }

    /// Confines this thread to those CPUs of `node` that the process may use. The global allocator
    /// then binds what the thread allocates to the node's [nearest memory](Self::nearest_memory).
    ///
    /// ```
    /// let topology = nodalloc::Topology::current();
    /// for node in topology.cpu_nodes() {
    ///     let confine = move |_| topology.confine_thread(node).expect("the node has CPUs");
    ///     let pool = rayon::ThreadPoolBuilder::new().start_handler(confine).build().unwrap();
    ///     assert_eq!(pool.install(|| topology.home_node()), topology.nearest_memory(node));
    /// }
    /// ```
    ///
    /// # Errors
    /// If `node` is not among [`Self::cpu_nodes`], the kernel or a system call filter forbids the
    /// change, or this topology is not [the current one](Self::current).
    pub fn confine_thread(&self, node: NodeId) -> Result<(), ConfineError> {
        self.check_exists(node).map_err(ConfineError::Node)?;
        if !self.is_live() {
            return Err(ConfineError::OtherMachine);
        }
        let is_usable = usable_cpus();
        let is_wanted = |cpu| self.node_of_cpu(cpu) == Some(node) && is_usable(cpu);
        let wanted = self.cpus(node).filter(|&cpu| is_usable(cpu)).count();
        if wanted == 0 {
            let error = NodeError::new(node, NodeProblem::NoCpus, &self.cpu_nodes());
            return Err(ConfineError::Node(error));
        }
        let mut held = 0;
        let is_within = sys::all_allowed_cpus(|cpu| (held += 1, is_wanted(cpu)).1);
        if is_within && held == wanted {
            return Ok(());
        }
        match sys::set_affinity(is_wanted) {
            Err(errno) if !is_within => {
                Err(ConfineError::Refused { node, cause: io::Error::from_raw_os_error(errno.0) })
            }
            // A thread that cannot have all of the node's CPUs is still confined to the node.
            _ => Ok(()),
        }
    }
}
