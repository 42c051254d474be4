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
    *nodes = range(item, NodeId::LIMIT).map(|n| NodeId::new(n as u16)).fold(*nodes, NodeSet::with);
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
    pub(super) fn cpus(&self, node: NodeId, mut visit: impl FnMut(usize)) {
        let item = |item: &str| range(item, sys::CPU_LIMIT).for_each(&mut visit);
        let _ = self.read(format_args!("node{node}/cpulist"), b',', item);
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
