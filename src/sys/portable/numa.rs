//! One node, which has every CPU and every page.

use super::{Errno, UNSUPPORTED};
use crate::sys::MemoryPolicy;
use crate::sys::nodes::{NodeId, NodeSet};

pub(crate) const CPU_LIMIT: usize = 8192;

pub(crate) fn bind(_start: usize, _size: usize, policy: &MemoryPolicy) -> Result<(), Errno> {
    let is_met = match *policy {
        MemoryPolicy::Inherit => true,
        MemoryPolicy::Preferred(node) | MemoryPolicy::Bind(node) => node == current_node(),
        MemoryPolicy::Interleave(nodes) => nodes.contains(current_node()),
    };
    is_met.then_some(()).ok_or(UNSUPPORTED)
}

pub(crate) fn inherits_policy() -> bool {
    false
}

pub(crate) fn allowed_nodes() -> Result<NodeSet, Errno> {
    Ok(NodeSet::EMPTY.with(current_node()))
}

pub(crate) fn current_cpu() -> usize {
    0
}

pub(crate) fn current_node() -> NodeId {
    NodeId::new(0)
}

/// It does not allocate, as `available_parallelism` does on Linux.
pub(crate) fn all_allowed_cpus(test: impl FnMut(usize) -> bool) -> bool {
    // SAFETY: the call has no preconditions.
    #[cfg(unix)]
    let count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize;
    #[cfg(not(unix))]
    let count = std::thread::available_parallelism().map_or(1, usize::from);
    (0..count.min(CPU_LIMIT)).all(test)
}

pub(crate) fn page_nodes(
    _start: usize,
    count: usize,
    visit: impl FnMut(Option<NodeId>),
) -> Result<(), Errno> {
    core::iter::repeat_n(Some(current_node()), count).for_each(visit);
    Ok(())
}

pub(crate) fn move_pages(
    _start: usize,
    count: usize,
    target: impl Fn(usize) -> NodeId,
    visit: impl FnMut(Result<NodeId, Errno>),
) -> Result<(), Errno> {
    let stay = |node: NodeId| (node == current_node()).then_some(node).ok_or(UNSUPPORTED);
    (0..count).map(target).map(stay).for_each(visit);
    Ok(())
}

/// Every thread counts as free to run on every CPU, so [`all_allowed_cpus`] has them all.
pub(crate) fn was_allowed_at_load(_cpu: usize) -> bool {
    false
}

pub(crate) fn set_affinity(_is_wanted: impl Fn(usize) -> bool) -> Result<(), Errno> {
    Err(UNSUPPORTED)
}

#[cfg(feature = "hwloc")]
pub(crate) fn forbids_affinity() -> bool {
    false
}

/// No policy needs to come before the pages here.
pub(crate) use super::map as map_inaccessible;

pub(crate) unsafe fn make_accessible(_start: usize, _size: usize) -> Result<(), Errno> {
    Ok(())
}
