//! Pinning threads, and asking the kernel where blocks are, without the crate's help.

use std::collections::BTreeMap;
use std::{env, fs, ptr, thread};

use nodalloc::debug::{self, Event};
use nodalloc::{NodeId, NodeSet};

use crate::support::{MIB, isolated_under};

pub const PAGE: usize = 4096;
pub const SIZES: [usize; 4] = [64, 4096, 256 << 10, 8 * MIB];

/// Declares tests that need the guest.
macro_rules! guest_tests {
    ($($test:item)*) => {$(#[test] #[ignore = "needs scripts/test-numa"] $test)*};
}
pub(crate) use guest_tests;

/// Runs `body` in a process of its own, and returns its stderr.
pub fn alone(command: &[&str], variables: &[(&str, &str)], body: impl FnOnce()) -> String {
    assert!(env::var_os("NUMA_VM_LAYOUT").is_some(), "these tests change the machine they run on");
    isolated_under(command, variables, body).unwrap_or_default()
}

pub fn node(number: usize) -> NodeId {
    NodeId::new(number as u16)
}

pub fn nodes(numbers: &[usize]) -> NodeSet {
    numbers.iter().copied().map(node).collect()
}

/// Confines this thread to the CPUs of a node.
pub fn pin(node: usize) {
    let is_there = |cpu: &usize| fs::exists(format!("/sys/devices/system/cpu/cpu{cpu}/node{node}"));
    let mask: u64 = (0..8).filter(|cpu| is_there(cpu).unwrap()).map(|cpu| 1 << cpu).sum();
    // SAFETY: the kernel reads the eight bytes of `mask`.
    assert_eq!(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, 8usize, &mask) }, 0);
}

/// Runs `work` on a new thread of a node.
pub fn on<R: Send>(node: usize, work: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| scope.spawn(|| (pin(node), work()).1).join().unwrap())
}

/// Runs `work` on a thread of each node at once.
pub fn on_each<R: Send>(nodes: &[usize], work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    let work = &work;
    thread::scope(|scope| {
        let spawn = |&node| scope.spawn(move || (pin(node), work(node)).1);
        let threads: Vec<_> = nodes.iter().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Bytes by node, where a page that is not resident counts for no node.
#[derive(Debug)]
pub struct Spread(BTreeMap<i32, usize>);

impl Spread {
    pub fn of_ranges(ranges: impl Iterator<Item = (usize, usize)>) -> Self {
        let (mut pages, mut weights) = (Vec::<usize>::new(), Vec::new());
        for (start, size) in ranges {
            for page in (start / PAGE..(start + size).div_ceil(PAGE)).map(|page| page * PAGE) {
                if pages.last() != Some(&page) {
                    pages.push(page);
                    weights.push(0);
                }
                *weights.last_mut().unwrap() += (start + size).min(page + PAGE) - start.max(page);
            }
        }
        let mut status = vec![-1i32; pages.len()];
        let (count, stay, out) = (pages.len(), ptr::null::<i32>(), status.as_mut_ptr());
        // SAFETY: the kernel reads `count` addresses and writes as many statuses.
        let done =
            unsafe { libc::syscall(libc::SYS_move_pages, 0, count, pages.as_ptr(), stay, out, 0) };
        assert_eq!(done, 0);
        let mut bytes = BTreeMap::new();
        status.iter().zip(weights).for_each(|(&node, it)| *bytes.entry(node).or_default() += it);
        Self(bytes)
    }

    pub fn of(blocks: &[impl AsRef<[u8]>]) -> Self {
        Self::of_ranges(blocks.iter().map(|it| (it.as_ref().as_ptr().addr(), it.as_ref().len())))
    }

    pub fn percent_on(&self, node: usize) -> f64 {
        let bytes = self.0.get(&(node as i32)).copied().unwrap_or(0);
        100.0 * bytes as f64 / self.0.values().sum::<usize>() as f64
    }

    #[track_caller]
    pub fn assert_on(&self, node: usize) {
        assert!(self.percent_on(node) >= 98.0, "not on node {node}: {self:?}");
    }

    /// Huge pages are dealt out whole, so the shares are only about equal.
    #[track_caller]
    pub fn assert_even_over(&self, nodes: &[usize]) {
        let share = 100.0 / nodes.len() as f64;
        let is_fair = |&node| (self.percent_on(node) - share).abs() < 8.0;
        assert!(nodes.iter().all(is_fair), "not even over {nodes:?}: {self:?}");
    }
}

/// Written blocks of each of [`SIZES`], 8 MiB of each but the smallest.
pub fn mixed<B>(block: impl Fn(usize) -> B) -> Vec<B> {
    let sizes =
        SIZES.into_iter().flat_map(|size| (0..(8 * MIB / size).min(16384)).map(move |_| size));
    sizes.map(block).collect()
}

pub fn written(size: usize) -> Vec<u8> {
    vec![1; size]
}

/// How many fallbacks in the log contain `text`.
pub fn fallbacks(text: &str) -> usize {
    let events = debug::events().into_iter().map(|record| record.event);
    events
        .filter(|it| matches!(it, Event::Fallback { .. }) && it.to_string().contains(text))
        .count()
}

/// Checks nodes, CPUs and distances against hwloc's, and its thread binding against ours.
#[cfg(feature = "hwloc")]
pub fn compare_with_hwloc() {
    use nodalloc::hwloc::Machine;

    let (ours, theirs) = (nodalloc::Topology::current(), Machine::detect().unwrap());
    let has_memory = |node: &NodeId| {
        theirs.topology().node_with_os_index(node.index()).unwrap().total_memory() > 0
    };
    assert_eq!(ours.memory_nodes(), theirs.nodes().iter().filter(has_memory).collect());
    for node in ours.memory_nodes().iter().filter(|&node| ours.cpu_count(node) > 0) {
        assert_eq!(ours.cpus(node).collect::<Vec<_>>(), theirs.cpus(node).unwrap());
        let block = theirs.run_on(node, || written(4 * MIB)).unwrap();
        Spread::of(&[block]).assert_on(node.index());
    }
    let matrices = theirs.topology().distances(None).unwrap();
    let numbers: Vec<_> = matrices[0].objects().map(|it| it.unwrap().os_index().unwrap()).collect();
    assert!(numbers.len() >= ours.memory_nodes().len());
    for ((from, to), distance) in matrices[0].enumerate_distances() {
        let our_distance = ours.distance(node(numbers[from]), node(numbers[to]));
        assert_eq!(our_distance.map(u64::from), Some(distance));
    }
}
