//! Memory that was freed leaves the process, and stays away.

use std::fs;
use std::thread::sleep;

use crate::case::{Case, case};
use crate::figure::{Figure, print_size};
use crate::heap::{Block, Blocks, GRACE, light_load, trim};
use crate::threads::add_idle_thread;
use crate::{KIB, MIB, PAGE, os};

pub const CASES: &[Case] = &[
    case!(single_thread_waits_after_a_job),
    case!(single_thread_waits_after_repeated_jobs),
    case!(single_thread_waits_after_a_loop),
    case!(threads_wait_after_repeated_jobs),
    case!(core_dumps_shrink),
    case!(locked_page_keeps_only_itself),
    // Only root may lock this much.
    case!(all_memory_is_locked).in_guest(),
    case!(cgroup_stops_paying).in_guest(),
    case!(khugepaged_leaves_holes_empty).with_kernel(&[(
        "/sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs",
        "50",
    )]),
];

fn wait_after_jobs(count: usize) {
    run_jobs_and_wait(count);
    print_size();
}

fn run_jobs_and_wait(count: usize) {
    (0..count).for_each(|_| drop(Blocks::filled(180 * MIB, 3 * MIB)));
    sleep(GRACE);
}

fn single_thread_waits_after_a_job() {
    wait_after_jobs(1);
    assert_eq!(os::thread_count(), 1);
}

/// The allocator has seen the memory wanted again, and no call tells it that the last job is over.
fn single_thread_waits_after_repeated_jobs() {
    wait_after_jobs(4);
    assert_eq!(os::thread_count(), 1);
}

/// A loop keeps its memory, so the kernel must be free to take what the last turn leaves.
fn single_thread_waits_after_a_loop() {
    run_jobs_and_wait(12);
    let held = os::resident().saturating_sub(os::lazily_freed());
    crate::figure::Figure::memory("size that the kernel cannot take", held).print();
    assert_eq!(os::thread_count(), 1);
}

fn threads_wait_after_repeated_jobs() {
    add_idle_thread();
    wait_after_jobs(4);
}

/// The size of the readable mappings that are not marked to stay out of a core dump. A dump that
/// goes through a pipe has zeros for each of their absent pages.
fn dumped_size() -> usize {
    let (mut size, mut total) = (0, 0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            ["Size:", kib, _] => size = kib.parse::<usize>().unwrap() * KIB,
            ["VmFlags:", "rd", ..] if !words.contains(&"dd") => total += size,
            _ => {}
        }
    }
    total
}

fn core_dumps_shrink() {
    add_idle_thread();
    let before = dumped_size();
    drop(Blocks::filled(240 * MIB, 1536 * KIB));
    light_load(GRACE);
    Figure::memory("growth of a core dump", dumped_size().saturating_sub(before)).print();
}

/// The kernel refuses to release a range in which any page is locked.
fn locked_page_keeps_only_itself() {
    let buffers = Blocks::filled(192 * MIB, 1536 * KIB);
    for buffer in buffers.iter().step_by(2) {
        // SAFETY: locking changes no contents.
        os::check(unsafe { libc::mlock((buffer.address() + 16 * PAGE) as _, 1) });
    }
    // The survivors keep the regions around the locked pages from being unmapped whole.
    buffers.keep_one_in(16);
    trim();
    print_size();
}

fn all_memory_is_locked() {
    // SAFETY: locking changes no contents.
    os::check(unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) });
    drop(Blocks::filled(120 * MIB, 3 * MIB));
    light_load(GRACE);
    print_size();
}

/// Leaves a few live blocks in each huge page.
fn thin_out_small_blocks() {
    add_idle_thread();
    Blocks::filled(112 * MIB, 448).keep_one_in(250);
    trim();
}

/// Releasing part of a huge page lowers the resident size, but not the charge until it is split.
fn cgroup_stops_paying() {
    thin_out_small_blocks();
    sleep(GRACE);
    print_size();
}

/// khugepaged makes released pages resident again wherever huge pages are still advised.
fn khugepaged_leaves_holes_empty() {
    thin_out_small_blocks();
    (0..24).for_each(|_| Block::filled(MIB).keep());
    light_load(GRACE);
    print_size();
}
