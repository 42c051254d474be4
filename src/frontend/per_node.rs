//! A copy of a value on each node.
//!
//! Each copy is built under a preference for its node, by a thread that is confined to that node.
//! The preference needs `mbind` and our global allocator. Where it cannot be had, the confined
//! thread still places the pages by touching them first.

use core::convert::Infallible;
use core::fmt;
use std::collections::BTreeMap;
use std::{panic, thread};

use parking_lot::RwLock;

use super::placement::Placement;
use crate::base::debug::{self, Event};
use crate::base::units::NodeId;
use crate::sys;
use crate::topology::Topology;

/// A build that works on the main thread should work on ours, so this is the usual main stack.
const BUILDER_STACK: usize = 8 << 20;

/// A copy of read-mostly data, such as weights or an index, on each node whose CPUs the process may
/// use. A node without memory shares the copy of the nearest that has some.
///
/// ```
/// # fn load_weights() -> std::io::Result<Vec<f32>> { Ok(vec![0.5; 1 << 20]) }
/// let weights = nodalloc::PerNode::new(|_node| load_weights())?;
/// assert_eq!(weights.local()[7], 0.5);
///
/// let squares = nodalloc::PerNode::from_fn(|_node| Vec::from_iter((0..100).map(|n| n * n)));
/// assert_eq!(squares.local()[7], 49);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct PerNode<T> {
    /// In order of node, and never empty.
    copies: Box<[(NodeId, Box<T>)]>,
    /// The index of each CPU's copy. It is empty if there is one copy.
    by_cpu: Box<[u16]>,
}

impl<T: Send> PerNode<T> {
    /// Calls `build` for each node, and places the value and all that the call allocates there.
    ///
    /// Several builds run at once, each on a thread of its own. A sole one runs on the caller's.
    /// Work that a build hands to an existing pool of threads is not placed.
    ///
    /// # Errors
    /// If a build fails: the error of the lowest node. The other copies are dropped.
    ///
    /// # Panics
    /// If a build panics, once the others have ended and their copies are dropped.
    pub fn new<E: Send>(build: impl Fn(NodeId) -> Result<T, E> + Sync) -> Result<Self, E> {
        let topology = Topology::current();
        let mut sites = sites(topology);
        let copies = match sites.len() {
            0 | 1 => {
                vec![build_on(sites.pop().map_or(topology.home_node(), |it| it.memory), &build)]
            }
            _ => build_on_threads(&sites, &build),
        };
        let copies: Box<[_]> = copies.into_iter().collect::<Result<_, E>>()?;
        let mut by_cpu = Vec::new();
        for node in topology.nodes().iter().filter(|_| copies.len() > 1) {
            let index = nearest(&copies, node) as u16;
            for cpu in topology.cpus(node) {
                by_cpu.resize(by_cpu.len().max(cpu + 1), 0);
                by_cpu[cpu] = index;
            }
        }
        Ok(Self { copies, by_cpu: by_cpu.into() })
    }

    /// As [`new`](Self::new), for a build that cannot fail.
    pub fn from_fn(build: impl Fn(NodeId) -> T + Sync) -> Self {
        let Ok(copies) = Self::new(|node| Ok::<_, Infallible>(build(node)));
        copies
    }
}

impl<T> PerNode<T> {
    /// The copy nearest to the CPU that this thread is on. The kernel may move a thread that is not
    /// [confined](Topology::confine_thread), so ask again for each piece of work.
    #[inline]
    pub fn local(&self) -> &T {
        let index = match &*self.by_cpu {
            [] => 0,
            by_cpu => by_cpu.get(sys::current_cpu()).copied().unwrap_or(0),
        };
        &self.copies[usize::from(index)].1
    }

    /// The copy nearest to `node`. For a node that does not exist, it is the first.
    pub fn nearest_to(&self, node: NodeId) -> &T {
        &self.copies[nearest(&self.copies, node)].1
    }

    /// Each copy with its node, lowest first.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (NodeId, &T)> {
        self.copies.iter().map(|(node, copy)| (*node, &**copy))
    }

    /// Each copy with its node, to change. What a change allocates is not placed.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = (NodeId, &mut T)> {
        self.copies.iter_mut().map(|(node, copy)| (*node, &mut **copy))
    }
}

impl<T: fmt::Debug> fmt::Debug for PerNode<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

fn nearest<T>(copies: &[(NodeId, T)], node: NodeId) -> usize {
    let distance = |&index: &usize| Topology::current().distance(node, copies[index].0);
    (0..copies.len()).min_by_key(distance).unwrap_or(0)
}

/// Where a copy lies, and whose CPUs build it.
#[derive(Clone, Copy)]
struct Site {
    memory: NodeId,
    cpus: NodeId,
}

fn sites(topology: &Topology) -> Vec<Site> {
    topology.refresh();
    let mut sites = BTreeMap::new();
    for cpus in topology.cpu_nodes() {
        let memory = topology.nearest_memory(cpus);
        if cpus == memory || !sites.contains_key(&memory) {
            sites.insert(memory, Site { memory, cpus });
        }
    }
    sites.into_values().collect()
}

type Built<T, E> = Result<(NodeId, Box<T>), E>;

fn build_on<T, E>(node: NodeId, build: &impl Fn(NodeId) -> Result<T, E>) -> Built<T, E> {
    let boxed = || build(node).map(|value| (node, Box::new(value)));
    Placement::Preferred(node).run(boxed).unwrap_or_else(|_| boxed())
}

fn build_on_threads<T: Send, E: Send>(
    sites: &[Site],
    build: &(impl Fn(NodeId) -> Result<T, E> + Sync),
) -> Vec<Built<T, E>> {
    let log_fallback = |Site { memory, .. }, problem| {
        let remedy =
            "its copy is placed only if nodalloc is the global allocator and may call mbind";
        debug::emit(Event::Fallback { node: Some(memory), problem, remedy });
    };
    // glibc gives a new thread the stack and arena of one that has ended, with their pages. So no
    // builder ends while others are being started.
    let starting = &RwLock::new(());
    let outcomes: Vec<_> = thread::scope(|scope| {
        let start = |&site: &Site| {
            let builder = thread::Builder::new().name(format!("per-node {}", site.memory));
            let work = move || {
                if Topology::current().confine_thread(site.cpus).is_err() {
                    log_fallback(site, "a thread cannot be confined to it");
                }
                let built = build_on(site.memory, build);
                drop(starting.read());
                built
            };
            builder.stack_size(BUILDER_STACK).spawn_scoped(scope, work).map_err(|_| site)
        };
        let builders: Vec<_> = {
            let _starting = starting.write();
            sites.iter().map(start).collect()
        };
        let finish = |builder: Result<thread::ScopedJoinHandle<'_, _>, Site>| match builder {
            Ok(thread) => thread.join(),
            Err(site) => {
                log_fallback(site, "no thread can be started for it");
                Ok(build_on(site.memory, build))
            }
        };
        builders.into_iter().map(finish).collect()
    });
    let outcomes: thread::Result<_> = outcomes.into_iter().collect();
    outcomes.unwrap_or_else(|payload| panic::resume_unwind(payload))
}
