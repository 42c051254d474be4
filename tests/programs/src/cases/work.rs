//! Shapes that must not cost much more than on glibc. They count causes of cost, never time.

use std::sync::Barrier;

use fastrand::Rng;

use super::memory::scatter;
use crate::case::{Case, Way, case};
use crate::figure::{Figure, print_peak};
use crate::heap::{Block, Blocks, trim};
use crate::threads::on_threads;
use crate::{KIB, MIB, PAGE, os};

pub const CASES: &[Case] = &[
    case!(crowd_of_threads_on_one_cpu).alone(),
    case!(buffers_grow_side_by_side),
    case!(equal_columns_are_staggered),
    case!(sparse_table_for_each_query),
    // Rust's `trim()` always runs every pass.
    case!(trim_after_every_request).only_malloc().counting_system_calls(1000),
    // Loading a library takes about a dozen calls.
    case!(short_process).counting_system_calls(25),
];

/// The holder of a lock is often preempted. Waiters that keep waking up then starve it.
fn crowd_of_threads_on_one_cpu() {
    let (count, start) = (1000, Barrier::new(1000));
    os::pin_to(os::allowed_cpus(0)[0]);
    on_threads(count, |index| {
        let mut random = Rng::with_seed(index as u64);
        start.wait();
        (0..20_000).for_each(|_| drop(Block::new(random.usize(1536 * KIB..5 * MIB))));
    });
    Figure::count("times that a thread slept", os::sleeps(), 20 * count).print();
}

fn buffers_grow_side_by_side() {
    let (count, step, last) = (96, 3 * KIB, 1536 * KIB);
    let (mut buffers, mut moved) = (Blocks::filled(count * step, step), 0);
    for size in (step..last).step_by(step) {
        for buffer in buffers.iter_mut() {
            let before = buffer.address();
            buffer.resize(size + step);
            buffer.touch(size..size + step);
            moved += if buffer.address() == before { 0 } else { size };
        }
    }
    // glibc moves blocks more often, but by remapping. Growing by an eighth would give 9.
    let moves = moved / (count * last);
    assert!(Way::Glibc.is_current() || moves <= 12, "each byte moved {moves} times");
    Figure::count("page faults", os::page_faults(), 1000).print();
    print_peak();
}

/// Blocks that start at one offset in their pages compete for one set of the CPU's cache.
fn equal_columns_are_staggered() {
    const LINE: usize = 64;
    const WAYS_OF_A_SET: usize = 8;
    // glibc maps larger blocks one by one, all at the same offset.
    let largest = if Way::Glibc.is_current() { 100 * KIB } else { usize::MAX };
    let sizes = [40 * KIB, 64 * KIB, 96 * KIB, 256 * KIB, MIB, 4 * MIB];
    for size in sizes.into_iter().filter(|&size| size <= largest) {
        let mut starts = [0; PAGE / LINE];
        let columns = Blocks::from_fn(48, |_| Block::new(size));
        columns.iter().for_each(|column| starts[column.address() % PAGE / LINE] += 1);
        let most = starts.into_iter().max().unwrap_or(0usize);
        assert!(most <= WAYS_OF_A_SET, "{most} columns of {size} bytes start in one set");
    }
}

/// Clearing the table shows in the peak, whether we do it or the kernel's huge pages do.
fn sparse_table_for_each_query() {
    let mut random = Rng::with_seed(5);
    (0..60).for_each(|_| scatter(&mut Block::zeroed(192 * MIB), 150, &mut random));
    Figure::count("page faults", os::page_faults(), 1000).print();
    print_peak();
}

fn trim_after_every_request() {
    let _state = Blocks::filled(48 * MIB, 320);
    on_threads(6, |index| {
        let mut random = Rng::with_seed(index as u64);
        for _ in 0..300 {
            drop([(); 40].map(|()| Block::filled(random.usize(16..2400))));
            trim();
        }
    });
    Figure::count("page faults", os::page_faults(), 1000).print();
}

/// A build starts thousands of these, so each pays for the allocator's start-up.
fn short_process() {
    let mut random = Rng::with_seed(6);
    (0..150).for_each(|_| Block::filled(random.usize(16..900)).keep());
    Figure::count("page faults", os::page_faults(), 100).print();
    Figure::count("resident KiB", os::resident() / KIB, 2048).print();
}
