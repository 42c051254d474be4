//! Memory policies, and where threads and pages are.

use core::ffi::{c_int, c_ulong};
use core::ptr;

use super::{Errno, checked};
use crate::base::units::{NodeId, NodeSet};
use crate::sys::MemoryPolicy;

/// The kernel reads one bit fewer than it is told.
const MAX_NODE: usize = NodeId::LIMIT + 1;

/// Sets the policy for the pages of a range that are not resident yet.
pub(crate) fn bind(start: usize, size: usize, policy: &MemoryPolicy) -> Result<(), Errno> {
    let (mode, nodes) = match *policy {
        MemoryPolicy::Inherit => return Ok(()),
        MemoryPolicy::Preferred(node) => (libc::MPOL_PREFERRED, NodeSet::EMPTY.with(node)),
        MemoryPolicy::Bind(node) => (libc::MPOL_BIND, NodeSet::EMPTY.with(node)),
        MemoryPolicy::Interleave(nodes) => (libc::MPOL_INTERLEAVE, nodes),
    };
    let mask = nodes.mask();
    if mask.iter().all(|&word| word == 0) {
        // The kernel would take an empty preference to mean "local".
        return Err(Errno(libc::EINVAL));
    }
    let mode = mode as c_ulong;
    // SAFETY: the kernel only reads `mask`, and a policy changes no contents.
    checked(|| unsafe { libc::syscall(libc::SYS_mbind, start, size, mode, mask, MAX_NODE, 0usize) })
        .map(drop)
}

fn get_mempolicy(flags: c_ulong) -> Result<(c_int, NodeSet), Errno> {
    let mut mode = 0;
    let mut mask = *NodeSet::EMPTY.mask();
    // SAFETY: the kernel writes an int and at most `NodeId::LIMIT` bits.
    checked(|| unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &raw mut mode,
            &raw mut mask,
            MAX_NODE,
            0usize,
            flags,
        )
    })?;
    Ok((mode, NodeSet::from_mask(mask)))
}

/// Whether this thread has a memory policy of its own, as under `numactl`.
pub(crate) fn inherits_policy() -> bool {
    const MODE_BITS: c_int = 0xff;
    // "Local" is what we do anyway.
    get_mempolicy(0)
        .is_ok_and(|(mode, _)| !matches!(mode & MODE_BITS, libc::MPOL_DEFAULT | libc::MPOL_LOCAL))
}

/// The nodes whose memory this thread's cpuset allows.
pub(crate) fn allowed_nodes() -> Result<NodeSet, Errno> {
    const MPOL_F_MEMS_ALLOWED: c_ulong = 4;
    get_mempolicy(MPOL_F_MEMS_ALLOWED).map(|(_, nodes)| nodes)
}

/// Linux numbers its CPUs below this.
pub(crate) const CPU_LIMIT: usize = 8192;

/// The CPU that this thread was on a moment ago.
#[inline]
pub(crate) fn current_cpu() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sched_getcpu() }.max(0) as usize
}

/// The node of the CPU that this thread was on a moment ago, at the price of a system call.
pub(crate) fn current_node() -> NodeId {
    let mut node: core::ffi::c_uint = 0;
    // SAFETY: the kernel only writes `node`.
    let _ = checked(|| unsafe { libc::syscall(libc::SYS_getcpu, 0usize, &raw mut node, 0usize) });
    NodeId::new(node as u16)
}

/// Whether `test` holds for every CPU that this thread may run on. False if the kernel will not say.
pub(crate) fn all_allowed_cpus(mut test: impl FnMut(usize) -> bool) -> bool {
    let mut mask = [0u64; CPU_LIMIT / 64];
    let size = size_of_val(&mask);
    // SAFETY: the kernel writes at most `size` bytes.
    let read = checked(|| unsafe { libc::sched_getaffinity(0, size, mask.as_mut_ptr().cast()) });
    let mut words = mask.iter().enumerate().filter(|(_, word)| **word != 0);
    read.is_ok()
        && words.all(|(at, word)| (0..64).all(|bit| word >> bit & 1 == 0 || test(at * 64 + bit)))
}

/// Tells `visit` the node of each of `count` pages from `start`, or `None` for one that has no
/// memory of its own.
pub(crate) fn page_nodes(
    start: usize,
    count: usize,
    mut visit: impl FnMut(Option<NodeId>),
) -> Result<(), Errno> {
    const BATCH: usize = 256;
    let page = super::page_size();
    for first in (0..count).step_by(BATCH) {
        let batch = BATCH.min(count - first);
        let pages: [usize; BATCH] =
            core::array::from_fn(|at| start.wrapping_add((first + at) * page));
        let mut status: [c_int; BATCH] = [-1; BATCH];
        let (pid, stay, flags) = (0usize, ptr::null::<c_int>(), 0usize);
        // SAFETY: without target nodes the kernel moves nothing, and writes `batch` statuses.
        checked(|| unsafe {
            libc::syscall(libc::SYS_move_pages, pid, batch, &pages, stay, &raw mut status, flags)
        })?;
        status[..batch].iter().for_each(|&node| visit(u16::try_from(node).ok().map(NodeId::new)));
    }
    Ok(())
}
