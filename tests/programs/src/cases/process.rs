//! The allocator lives within the filters, limits and policies of its process.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use super::rerun;
use crate::case::{Case, case};
use crate::heap::{Block, Blocks, light_load, trim};
use crate::threads::add_idle_thread;
use crate::{KIB, MIB, os};

pub const CASES: &[Case] = &[
    case!(under_systemds_filter),
    case!(under_a_filter_that_traps),
    case!(realloc_within_the_address_limit),
    case!(realloc_within_our_limit).with_variables(&[("NODALLOC_LIMIT", "980M")]).only_nodalloc(),
    case!(memory_policy_set_later).in_guest(),
];

/// The memory calls that `SystemCallFilter=@system-service` and `~@resources` kill for.
fn under_systemds_filter() {
    if let Some(mut again) = rerun() {
        let calls = [
            libc::SYS_mincore,
            libc::SYS_mbind,
            libc::SYS_migrate_pages,
            libc::SYS_move_pages,
            libc::SYS_set_mempolicy,
            libc::SYS_sched_setaffinity,
            libc::SYS_sched_setscheduler,
        ];
        os::filter_calls(&calls, libc::SECCOMP_RET_KILL_PROCESS);
        panic!("{}", again.exec());
    }
    add_idle_thread();
    for size in [700, 90 * KIB, 48 * MIB] {
        drop(Blocks::filled(48 * MIB, size));
        drop(Block::zeroed(size));
    }
    trim();
}

/// A sandbox may answer calls in a handler. The kernel kills a thread that has blocked that signal.
fn under_a_filter_that_traps() {
    extern "C" fn refuse(_: c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGSYS, refuse as *const () as usize) };
    os::filter_calls(&[libc::SYS_madvise], libc::SECCOMP_RET_TRAP);
    for _ in 0..2 {
        drop(Blocks::filled(40 * MIB, 2 * MIB));
        light_load(Duration::from_millis(1100));
    }
}

/// Two arrays double in turn to 400 MiB each. A copy in the last step would need 1,000 MiB.
fn grow_two_arrays() {
    let mut arrays = [(); 2].map(|()| Block::new(25 * KIB));
    let sizes = || (0..14).map(|doublings| (25 * KIB) << doublings);
    for (mark, size) in (1..).zip(sizes()) {
        for array in &mut arrays {
            array.write(size - 1, mark);
            array.resize(2 * size);
        }
    }
    for array in &arrays {
        // SAFETY: these bytes were written above.
        assert!((1..).zip(sizes()).all(|(mark, size)| unsafe { array.read(size - 1) } == mark));
    }
}

fn realloc_within_the_address_limit() {
    os::set_limit(libc::RLIMIT_AS, 980 * MIB);
    grow_two_arrays();
}

fn realloc_within_our_limit() {
    grow_two_arrays();
    assert!(Block::try_new(981 * MIB).is_none(), "the limit is not in force");
}

fn node_of(address: usize) -> c_int {
    const NODE_AT_ADDRESS: usize = 3;
    let mut node: c_int = -1;
    // SAFETY: without a mask the kernel writes only `node`.
    os::check(unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &mut node, 0usize, 0usize, address, NODE_AT_ADDRESS)
    });
    node
}

/// A thread on node 0 that has already allocated asks for node 1, as `numa_set_membind` does.
fn memory_policy_set_later() {
    os::pin_to(0);
    Block::filled(64).keep();
    let only_node_1 = 0b10usize;
    // SAFETY: the kernel reads one word of the mask.
    os::check(unsafe {
        libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_BIND, &only_node_1, usize::BITS as usize)
    });
    // Small blocks may first use up pages that were resident before.
    for (size, excused) in [(6 * MIB, 0), (300 * KIB, 8), (2000, 1000)] {
        let blocks = Blocks::filled(24 * MIB, size);
        let strays = blocks.iter().filter(|block| node_of(block.address() + size / 2) != 1).count();
        assert!(strays <= excused, "{strays} blocks of {size} bytes are not on node 1");
        blocks.keep_one_in(1);
    }
}
