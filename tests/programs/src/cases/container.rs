//! Idle memory is never the reason that a container runs out.

use std::time::Duration;

use crate::case::{Case, case};
use crate::heap::{Block, light_load};
use crate::threads::{add_idle_thread, eventually};
use crate::{MIB, os};

const HALF: &[(&str, &str)] = &[("NODALLOC_LIMIT", "50%")];

pub const CASES: &[Case] = &[
    case!(freed_memory_is_needed_elsewhere).in_cgroup(&[("memory.max", "176M")]),
    case!(reused_memory_is_needed_elsewhere).in_cgroup(&[("memory.max", "176M")]),
    case!(limit_is_lowered_while_running).in_guest(),
    case!(idle_memory_yields_to_memory_high).in_cgroup(&[("memory.high", "176M")]),
    case!(share_is_of_memory_high)
        .in_cgroup(&[("memory.high", "176M")])
        .with_variables(HALF)
        .only_nodalloc(),
    case!(share_follows_the_limit)
        .in_cgroup(&[("memory.max", "176M")])
        .with_variables(HALF)
        .only_nodalloc(),
];

const LIMIT: usize = 176 * MIB;
/// One fits under the limit, and two do not.
const JOB: usize = 100 * MIB;

/// Runs jobs on the heap, and at once one outside it.
fn move_outside_after(jobs: usize) {
    (0..jobs).for_each(|_| drop(Block::filled(JOB)));
    let _outside = os::fill_outside_heap(JOB);
    let charge = os::cgroup_number("memory.current");
    // The kernel charges in batches, so it may pass `memory.high` by a little.
    assert!(charge <= LIMIT + 2 * MIB, "the cgroup is charged {} MiB", charge / MIB);
}

fn freed_memory_is_needed_elsewhere() {
    add_idle_thread();
    move_outside_after(1);
}

fn reused_memory_is_needed_elsewhere() {
    add_idle_thread();
    move_outside_after(3);
}

fn limit_is_lowered_while_running() {
    add_idle_thread();
    drop(Block::filled(JOB));
    os::set_in_cgroup("memory.max", &LIMIT.to_string());
    light_load(Duration::from_secs(2));
    move_outside_after(3);
}

/// Above `memory.high` nothing is killed, but the kernel slows the process to a crawl.
fn idle_memory_yields_to_memory_high() {
    reused_memory_is_needed_elsewhere();
}

fn fits(size: usize) -> bool {
    Block::try_new(size).is_some()
}

fn assert_limit_is_half() {
    assert!(fits(LIMIT / 3), "a third of the cgroup's limit was refused");
    assert!(!fits(JOB), "more than half of the cgroup's limit was handed out");
}

fn share_is_of_memory_high() {
    assert_limit_is_half();
}

fn share_follows_the_limit() {
    assert_limit_is_half();
    os::set_in_cgroup("memory.max", &(3 * LIMIT).to_string());
    eventually("the share rises with the limit", || fits(JOB));
    os::set_in_cgroup("memory.max", &LIMIT.to_string());
    eventually("the share falls with the limit", || !fits(JOB));
}
