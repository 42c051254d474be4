//! The kernel's files about nodes, read without an allocator.

use core::fmt::{self, Display};
use core::ops::Range;

use crate::base::units::{NodeId, NodeSet};
use crate::sys::{self, Errno};

/// The numbers below `limit` in one item of a list such as `0-3,8`.
fn range(item: &str, limit: usize) -> Range<usize> {
    let (first, last) = item.split_once('-').unwrap_or((item, item));
    match (first.trim().parse::<usize>(), last.trim().parse::<usize>()) {
        (Ok(first), Ok(last)) => first..last.saturating_add(1).min(limit),
        _ => 0..0,
    }
}

fn add_nodes(nodes: &mut NodeSet, item: &str) {
    range(item, NodeId::LIMIT).for_each(|number| nodes.insert(NodeId::new(number as u16)));
}

/// Shows `visit` the CPUs that a file lists, and says whether it could be read.
pub(super) fn read_cpus(path: fmt::Arguments<'_>, mut visit: impl FnMut(usize)) -> bool {
    sys::read_fields(path, b',', |item| range(item, sys::CPU_LIMIT).for_each(&mut visit)).is_ok()
}

/// A place where sysfs is mounted.
pub(super) struct Sysfs<'a>(pub &'a dyn Display);

impl Sysfs<'_> {
    fn read(
        &self,
        file: fmt::Arguments<'_>,
        separator: u8,
        visit: impl FnMut(&str),
    ) -> Result<(), Errno> {
        sys::read_fields(format_args!("{}/devices/system/node/{file}", self.0), separator, visit)
    }

    /// The nodes that `file` lists.
    pub(super) fn nodes(&self, file: &str) -> Result<NodeSet, Errno> {
        let mut nodes = NodeSet::EMPTY;
        self.read(format_args!("{file}"), b',', |item| add_nodes(&mut nodes, item))?;
        Ok(nodes)
    }

    /// Shows `visit` the CPUs of `node`. Without the file it has none.
    pub(super) fn cpus(&self, node: NodeId, visit: impl FnMut(usize)) {
        read_cpus(format_args!("{}/devices/system/node/node{node}/cpulist", self.0), visit);
    }

    fn cpus_beside(&self, cpu: usize, file: fmt::Arguments<'_>, visit: impl FnMut(usize)) -> bool {
        read_cpus(format_args!("{}/devices/system/cpu/cpu{cpu}/{file}", self.0), visit)
    }

    /// Shows `visit` the hyperthreads of the core of `cpu`.
    pub(super) fn siblings(&self, cpu: usize, visit: impl FnMut(usize)) {
        self.cpus_beside(cpu, format_args!("topology/thread_siblings_list"), visit);
    }

    /// Shows `visit` the CPUs that share the last-level cache of `cpu`. False if it has no caches.
    pub(super) fn cache_sharers(&self, cpu: usize, mut visit: impl FnMut(usize)) -> bool {
        // Caches are numbered from the innermost. Four levels, each split in two, make eight.
        (0..8).rev().any(|index| {
            self.cpus_beside(cpu, format_args!("cache/index{index}/shared_cpu_list"), &mut visit)
        })
    }

    /// Fills in the distance from `node` to each node that is online, as far as the file says.
    pub(super) fn distances(&self, node: NodeId, row: &mut [u8]) {
        let mut row = row.iter_mut();
        let _ = self.read(format_args!("node{node}/distance"), b' ', |field| {
            if let (Some(slot), Ok(distance)) = (row.next(), field.trim().parse()) {
                *slot = distance;
            }
        });
    }
}

/// The nodes that the cpuset allows. Containers often forbid the system call, but have `/proc`.
pub(super) fn allowed_nodes() -> Option<NodeSet> {
    let from_proc = |_| {
        let mut nodes = NodeSet::EMPTY;
        let read = sys::read_fields(format_args!("/proc/self/status"), b'\n', |line| {
            let list = line.strip_prefix("Mems_allowed_list:").unwrap_or_default();
            list.split(',').for_each(|item| add_nodes(&mut nodes, item));
        });
        read.map(|()| nodes)
    };
    sys::allowed_nodes().or_else(from_proc).ok().filter(|nodes| !nodes.is_empty())
}
