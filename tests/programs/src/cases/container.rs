//! Idle memory is never the reason that a container runs out.

use std::time::Duration;

use crate::case::{Case, case};
use crate::heap::{Block, light_load};
use crate::threads::{add_idle_thread, eventually};
use crate::{MIB, os};

const HALF: &[(&str, &str)] = &[("NODALLOC_LIMIT", "50%")];

pub const CASES: &[Case] = &[
    case!(freed_memory_is_needed_elsewhere).in_cgroup(&[("memory.max", "176M")]),
    // In a busy guest the jobs are so slow that timed release would hide a fault.
    case!(reused_memory_is_needed_elsewhere).in_cgroup(&[("memory.max", "176M")]).alone(),
    case!(limit_is_lowered_while_running).in_guest(),
    case!(idle_memory_yields_to_memory_high).in_cgroup(&[("memory.high", "176M")]).alone(),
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
    drop(os::fill_outside_heap(JOB));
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
    let peak = os::cgroup_number("memory.peak");
    // The kernel charges first and reclaims afterwards, so the charge passes the limit by a little.
    assert!(peak <= LIMIT + 5 * MIB, "the cgroup was charged {} MiB", peak / MIB);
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
