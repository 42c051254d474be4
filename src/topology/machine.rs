//! Which node each CPU is on, and which node's memory its threads should get.
//!
//! The shape is read once. Only the allowed set changes, and with it each node's home. Those are
//! separate atomics: a reader in the middle of a change gets a node that was right a moment ago,
//! which costs locality and never correctness.

use core::fmt;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU64, Ordering::Relaxed};
use std::io;
use std::path::Path;

use allocator_api2::vec::Vec;

use super::error::{NodeError, NodeProblem};
use super::groups::{self, CpuGroup};
use super::sysfs::{self, Sysfs};
use crate::base::debug::{self, Event};
use crate::base::units::{NodeId, NodeSet};
use crate::sys::sync::OnceLock;
use crate::sys::{self, Pages};

const LOCAL_DISTANCE: u8 = 10;
const REMOTE_DISTANCE: u8 = 20;

/// The NUMA nodes of a machine.
///
/// ```
/// let topology = nodalloc::Topology::current();
/// for node in topology.nodes().iter() {
///     println!("node {node} has {} CPUs", topology.cpu_count(node));
/// }
/// assert!(topology.memory_nodes().contains(topology.home_node()));
/// ```
pub struct Topology {
    nodes: NodeSet,
    with_memory: NodeSet,
    /// The mask of the nodes with memory that the cpuset allows. It is never empty.
    usable: [AtomicU64; NodeId::LIMIT / 64],
    /// The lowest usable node.
    first: AtomicU16,
    /// By CPU number.
    cpus: Vec<Cpu, Pages>,
    /// By node number. Empty where there is one node.
    records: Vec<Record, Pages>,
    /// A row and a column for each node, in the order of their numbers.
    distances: Vec<u8, Pages>,
    /// Whether this is the machine that the process runs on.
    live: bool,
}

#[derive(Default)]
struct Cpu {
    node: Option<NodeId>,
    /// One more than the index of its group, or 0 until someone has asked about its node.
    group: AtomicU8,
}

#[derive(Default)]
struct Record {
    /// The node's row and column in `distances`.
    rank: usize,
    /// The nearest usable node.
    home: AtomicU16,
    fallback_logged: AtomicBool,
}

/// An empty table with room for `len` entries, or `None` if the kernel has no memory for it.
pub(super) fn table<T>(len: usize) -> Option<Vec<T, Pages>> {
    let mut table = Vec::new_in(Pages);
    table.try_reserve_exact(len).ok().map(|()| table)
}

impl Topology {
    /// The machine that this process runs on. Without sysfs it counts as one node.
    pub fn current() -> &'static Self {
        static CURRENT: OnceLock<Topology> = OnceLock::new();
        CURRENT.get_or_init(|| {
            let sysfs = Sysfs(&"/sys");
            let online = sys::MAPS_PAGES.then(|| sysfs.nodes("online").ok()).flatten();
            let found = online.and_then(|nodes| Self::read(&sysfs, nodes));
            let mut topology = found.unwrap_or_else(Self::without_sysfs);
            topology.live = true;
            topology.refresh();
            topology
        })
    }

    /// The machine that a copy of sysfs describes, where `root` stands for `/sys`.
    ///
    /// # Errors
    /// If `devices/system/node/online` under `root` cannot be read, or lists no node.
    pub fn from_sysfs(root: impl AsRef<Path>) -> io::Result<Self> {
        let root = root.as_ref().display();
        let sysfs = Sysfs(&root);
        let error = |kind, cause: &dyn fmt::Display| {
            io::Error::new(kind, format!("{root}/devices/system/node/online: {cause}"))
        };
        let nodes = sysfs.nodes("online").map_err(|errno| {
            let cause = io::Error::from_raw_os_error(errno.0);
            error(cause.kind(), &cause)
        })?;
        let topology = Self::read(&sysfs, nodes);
        let topology = topology.ok_or_else(|| error(io::ErrorKind::InvalidData, &"no nodes"))?;
        // The copy may be gone by the time that someone asks.
        nodes.iter().for_each(|node| topology.find_groups(&sysfs, node));
        Ok(topology)
    }

    /// This machine, as a process would see it whose cpuset allows the memory of these nodes.
    /// If none of them has memory, all nodes are allowed.
    #[must_use]
    pub fn with_allowed(self, nodes: NodeSet) -> Self {
        self.allow(&nodes);
        self
    }

    fn empty(nodes: NodeSet) -> Self {
        Self {
            nodes,
            with_memory: nodes,
            usable: Default::default(),
            first: AtomicU16::new(0),
            cpus: Vec::new_in(Pages),
            records: Vec::new_in(Pages),
            distances: Vec::new_in(Pages),
            live: false,
        }
    }

    #[cold]
    fn without_sysfs() -> Self {
        let (problem, remedy) = ("sysfs lists no nodes", "treating the machine as one node");
        debug::emit(Event::Fallback { node: None, problem, remedy });
        let allowed = sys::allowed_nodes().unwrap_or_default();
        let node = allowed.iter().next().unwrap_or_default();
        let mut topology = Self::empty(NodeSet::EMPTY.with(node));
        if let Some(cpus) = table(sys::CPU_LIMIT) {
            topology.cpus = cpus;
            sys::all_allowed_cpus(|cpu| {
                topology.add_cpu(cpu, node);
                true
            });
        }
        topology.with_allowed(allowed)
    }

    fn add_cpu(&mut self, cpu: usize, node: NodeId) {
        self.cpus.resize_with(self.cpus.len().max(cpu + 1), Cpu::default);
        self.cpus[cpu].node = Some(node);
    }

    fn read(sysfs: &Sysfs<'_>, nodes: NodeSet) -> Option<Self> {
        let (count, last) = (nodes.len(), nodes.iter().last()?);
        let mut topology = Self::empty(nodes);
        topology.cpus = table(sys::CPU_LIMIT)?;
        for node in nodes.iter() {
            sysfs.cpus(node, |cpu| topology.add_cpu(cpu, node));
        }
        if count > 1 {
            topology.with_memory =
                common_or_all(&nodes, &sysfs.nodes("has_memory").unwrap_or(nodes));
            topology.records = table(last.index() + 1)?;
            topology.records.resize_with(last.index() + 1, Record::default);
            topology.distances = table(count * count)?;
            topology.distances.resize(count * count, REMOTE_DISTANCE);
            let rows = topology.distances.chunks_mut(count);
            for (rank, (node, row)) in nodes.iter().zip(rows).enumerate() {
                topology.records[node.index()].rank = rank;
                sysfs.distances(node, row);
            }
        }
        Some(topology.with_allowed(nodes))
    }

    fn allow(&self, allowed: &NodeSet) {
        let usable = common_or_all(&self.with_memory, allowed);
        self.usable.iter().zip(usable.mask()).for_each(|(word, &bits)| word.store(bits, Relaxed));
        let first = usable.iter().next().unwrap_or_default();
        self.first.store(first.index() as u16, Relaxed);
        for (number, record) in self.records.iter().enumerate() {
            let node = NodeId::new(number as u16);
            let home = match (usable.contains(node), self.nodes.contains(node)) {
                (true, _) => Some(node),
                (false, true) => usable.iter().min_by_key(|&other| self.distance(node, other)),
                (false, false) => None,
            };
            let home = home.unwrap_or(first).index() as u16;
            // Every thread reads these lines, so they are written only for a change.
            if record.home.load(Relaxed) != home {
                record.home.store(home, Relaxed);
            }
        }
    }

    /// Reads again which nodes the cpuset allows. The global allocator does so by itself.
    pub fn refresh(&self) {
        if self.live
            && self.is_numa()
            && let Some(allowed) = sysfs::allowed_nodes()
        {
            self.allow(&allowed);
        }
    }

    /// Every node that is online, with or without memory or CPUs.
    pub fn nodes(&self) -> NodeSet {
        self.nodes
    }

    /// The nodes that have memory which this process may use.
    pub fn memory_nodes(&self) -> NodeSet {
        NodeSet::from_mask(self.usable.each_ref().map(|word| word.load(Relaxed)))
    }

    /// Whether more than one node has memory, allowed or not.
    pub fn is_numa(&self) -> bool {
        self.with_memory.iter().nth(1).is_some()
    }

    /// The CPUs of `node`, lowest first.
    pub fn cpus(&self, node: NodeId) -> impl Iterator<Item = usize> + Clone {
        (0..self.cpus.len()).filter(move |&cpu| self.node_of_cpu(cpu) == Some(node))
    }

    /// How many CPUs `node` has.
    pub fn cpu_count(&self, node: NodeId) -> usize {
        self.cpus(node).count()
    }

    /// The node that `cpu` is on, if it was online when the topology was read.
    #[inline]
    pub fn node_of_cpu(&self, cpu: usize) -> Option<NodeId> {
        self.cpus.get(cpu)?.node
    }

    /// The group of `cpu` within its node. It takes no lock and does not allocate. The first call
    /// for a node of more than 64 CPUs reads its caches from sysfs.
    #[inline]
    pub fn cpu_group(&self, cpu: usize) -> CpuGroup {
        self.known_group(cpu).unwrap_or_else(|| self.first_group_in_node(cpu))
    }

    #[inline]
    fn known_group(&self, cpu: usize) -> Option<CpuGroup> {
        let index = self.cpus.get(cpu)?.group.load(Relaxed).checked_sub(1)?;
        Some(CpuGroup::wrapping(index.into()))
    }

    #[cold]
    fn first_group_in_node(&self, cpu: usize) -> CpuGroup {
        if let Some(node) = self.node_of_cpu(cpu) {
            self.find_groups(&Sysfs(&"/sys"), node);
        }
        // Only a CPU that came online later is unknown.
        self.known_group(cpu).unwrap_or(CpuGroup::wrapping(cpu))
    }

    /// Threads that come here together store the same answers.
    fn find_groups(&self, sysfs: &Sysfs<'_>, node: NodeId) {
        let assign = |cpu: usize, group: CpuGroup| {
            self.cpus[cpu].group.store(group.index() as u8 + 1, Relaxed);
        };
        if groups::divide(sysfs, self.cpus(node), assign).is_none() {
            self.cpus(node).zip(0..).for_each(|(cpu, rank)| assign(cpu, CpuGroup::wrapping(rank)));
        }
    }

    /// Whether this is the machine that the process runs on.
    pub(super) fn is_live(&self) -> bool {
        self.live
    }

    /// The firmware's cost of reaching `to` from `from`, where a node is 10 from itself.
    pub fn distance(&self, from: NodeId, to: NodeId) -> Option<u8> {
        if !self.nodes.contains(from) || !self.nodes.contains(to) {
            return None;
        }
        if from == to {
            return Some(LOCAL_DISTANCE);
        }
        let rank = |node: NodeId| self.records.get(node.index()).map(|record| record.rank);
        let width = self.records.last()?.rank + 1;
        self.distances.get(rank(from)? * width + rank(to)?).copied()
    }

    /// The nearest of the [`memory_nodes`](Self::memory_nodes) to `node`, which may be itself.
    #[inline]
    pub fn nearest_memory(&self, node: NodeId) -> NodeId {
        let home = self.records.get(node.index()).map_or(&self.first, |record| &record.home);
        NodeId::new(home.load(Relaxed))
    }

    /// The [nearest memory](Self::nearest_memory) to the CPU that this thread is on.
    #[inline]
    pub fn home_node(&self) -> NodeId {
        if self.records.is_empty() {
            return NodeId::new(self.first.load(Relaxed));
        }
        // Only a CPU that came online later is unknown.
        let node = self.node_of_cpu(sys::current_cpu()).unwrap_or_else(sys::current_node);
        let home = self.nearest_memory(node);
        if home != node {
            self.log_fallback(node);
        }
        home
    }

    #[cold]
    fn log_fallback(&self, node: NodeId) {
        let Some(Record { fallback_logged, .. }) = self.records.get(node.index()) else { return };
        if self.live && !fallback_logged.load(Relaxed) && !fallback_logged.swap(true, Relaxed) {
            let problem = match self.with_memory.contains(node) {
                true => "its memory is outside the cpuset",
                false => "it has no memory",
            };
            let remedy = "its threads use the nearest allowed node that has memory";
            debug::emit(Event::Fallback { node: Some(node), problem, remedy });
        }
    }

    /// Whether `node` is the home of every CPU that this thread may run on.
    pub fn thread_is_confined_to(&self, node: NodeId) -> bool {
        // The mask may name CPUs that are offline.
        sys::all_allowed_cpus(|cpu| {
            self.node_of_cpu(cpu).is_none_or(|its_node| self.nearest_memory(its_node) == node)
        }) && self.home_node() == node
    }

    pub(crate) fn check_exists(&self, node: NodeId) -> Result<(), NodeError> {
        let missing = || NodeError::new(node, NodeProblem::Missing, &self.nodes);
        self.nodes.contains(node).then_some(()).ok_or_else(missing)
    }

    /// Checks that `node` can hold this process's memory.
    ///
    /// # Errors
    /// If it does not exist, has no memory, or is outside the cpuset.
    pub fn check(&self, node: NodeId) -> Result<(), NodeError> {
        self.check_exists(node)?;
        if self.nearest_memory(node) != node {
            self.refresh();
        }
        let problem = match (self.nearest_memory(node) == node, self.with_memory.contains(node)) {
            (true, _) => return Ok(()),
            (false, true) => NodeProblem::NotAllowed,
            (false, false) => NodeProblem::NoMemory,
        };
        Err(NodeError::new(node, problem, &self.memory_nodes()))
    }
}

/// The members of `all` that are in `wanted`, or all of them if none is.
fn common_or_all(all: &NodeSet, wanted: &NodeSet) -> NodeSet {
    let common = NodeSet::from_mask(core::array::from_fn(|at| all.mask()[at] & wanted.mask()[at]));
    if common.is_empty() { *all } else { common }
}

impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topology")
            .field("nodes", &self.nodes)
            .field("memory_nodes", &self.memory_nodes())
            .finish_non_exhaustive()
    }
}
