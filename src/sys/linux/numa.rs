//! Memory policies, and where threads and pages are.

use core::ffi::{c_int, c_ulong};
use core::ops::Range;
use core::ptr;

use super::filter::Restricted;
use super::{Errno, checked};
use crate::sys::MemoryPolicy;
use crate::sys::nodes::{NodeId, NodeSet};

/// The kernel reads one bit fewer than it is told.
const MAX_NODE: usize = NodeId::LIMIT + 1;

/// Sets the policy for the pages of a range that are not resident yet. This and the other
/// calls that a system call filter might kill for return `EPERM` there, and are not made.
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
    Restricted::Mbind.check()?;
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

/// Tells `visit` the node of each of `count` pages from `start`, or `None` for one that has no
/// memory of its own.
pub(crate) fn page_nodes(
    start: usize,
    count: usize,
    mut visit: impl FnMut(Option<NodeId>),
) -> Result<(), Errno> {
    Restricted::MovePages.check()?;
    for batch in batches(count) {
        let status = call_move_pages(start, batch.clone(), None)?;
        status[..batch.len()].iter().for_each(|&status| visit(node_in(status).ok()));
    }
    Ok(())
}

/// Moves each of `count` pages from `start` to the node that `target` names for its index. Tells
/// `visit` where each page is afterwards, or why it is not on its target: `ENOENT` or `EFAULT` if it
/// has no memory of its own, `EACCES` if another process shares it, `EBUSY` if it is pinned, `ENOMEM`
/// if the node is full. A huge page moves whole, so its parts end up on the last of their targets.
pub(crate) fn move_pages(
    start: usize,
    count: usize,
    target: impl Fn(usize) -> NodeId,
    mut visit: impl FnMut(Result<NodeId, Errno>),
) -> Result<(), Errno> {
    Restricted::MovePages.check()?;
    for batch in batches(count) {
        let mut targets = [0; BATCH];
        targets.iter_mut().zip(batch.clone()).for_each(|(to, at)| *to = target(at).index() as _);
        let moved = match call_move_pages(start, batch.clone(), Some(&targets)) {
            Err(Errno(libc::ENOMEM)) => [-libc::ENOMEM; BATCH],
            moved => moved?,
        };
        // The kernel leaves statuses out after a failure, and calls the rest of a huge page busy.
        let found = call_move_pages(start, batch.clone(), None)?;
        for at in 0..batch.len() {
            let is_settled = found[at] == targets[at] || found[at] < 0 || moved[at] >= 0;
            visit(node_in(if is_settled { found[at] } else { moved[at] }));
        }
    }
    Ok(())
}

/// The pages in one system call, few enough for a small stack.
const BATCH: usize = 32;

fn batches(count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(BATCH).map(move |first| first..count.min(first + BATCH))
}

fn node_in(status: c_int) -> Result<NodeId, Errno> {
    u16::try_from(status).map(NodeId::new).map_err(|_| Errno(-status))
}

/// The status of each page of `batch`. Without `targets` nothing moves.
fn call_move_pages(
    start: usize,
    batch: Range<usize>,
    targets: Option<&[c_int; BATCH]>,
) -> Result<[c_int; BATCH], Errno> {
    const MPOL_MF_MOVE: usize = 2;
    let page = super::page_size();
    let pages: [usize; BATCH] =
        core::array::from_fn(|at| start.wrapping_add((batch.start + at) * page));
    let mut status = [-libc::EBUSY; BATCH];
    let (count, out) = (batch.len().min(BATCH), status.as_mut_ptr());
    let targets = targets.map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the kernel reads and writes `count` entries of each list, and moving changes no contents.
    checked(|| unsafe {
        libc::syscall(libc::SYS_move_pages, 0usize, count, &pages, targets, out, MPOL_MF_MOVE)
    })?;
    Ok(status)
}

#[cfg(all(test, not(nodalloc_loom)))]
mod tests {
    use super::*;
    use crate::sys;

    #[test]
    #[ignore = "needs scripts/test-numa"]
    fn guest_pages_move_to_their_targets_and_absent_ones_say_so() {
        let (page, count) = (sys::page_size(), 1024);
        for is_huge in [false, true] {
            let mapping = sys::map(0, 2 * count * page).unwrap().as_ptr();
            let start = mapping.map_addr(|start| start.next_multiple_of(2 << 20));
            sys::advise_huge(start.addr(), count * page, is_huge);
            sys::advise_huge(start.addr() + count * page, page, false);
            // SAFETY: the range is inside our mapping.
            unsafe { start.write_bytes(1, count * page) };
            for first in [0, 1] {
                let target = |at: usize| NodeId::new((first + at as u16 / 512) % 2);
                let mut found = Vec::new();
                move_pages(start.addr(), count + 1, target, |it| found.push(it)).unwrap();
                assert!(matches!(found.pop(), Some(Err(Errno(libc::ENOENT | libc::EFAULT)))));
                assert_eq!(found, Vec::from_iter((0..count).map(target).map(Ok)));
            }
        }
    }
}
