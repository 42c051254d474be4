//! The peak follows what a program writes, not what it asks for.

use std::sync::{Barrier, Mutex};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::case::{Case, case};
use crate::figure::{print_peak, print_size};
use crate::heap::{Block, Blocks, GRACE, trim};
use crate::threads::on_threads;
use crate::{KIB, MIB, PAGE, os};

pub const CASES: &[Case] = &[
    case!(waves_of_threads),
    case!(many_threads_with_one_buffer),
    case!(exited_threads_leave_nothing),
    case!(sparse_zeroed_table),
    case!(sparse_table_that_is_read_first),
    case!(sparse_tables_after_dense_ones),
    case!(stacks_with_only_the_top_used),
    case!(barely_written_buffers),
    // glibc clears every reused block, so it is no measure here.
    case!(reused_zeroed_blocks).only_nodalloc(),
    case!(second_phase_in_another_size),
    case!(jobs_on_alternating_nodes).in_guest(),
];

/// Sets `count` entries at random.
pub fn scatter(table: &mut Block, count: usize, random: &mut Rng) {
    (0..count).for_each(|_| table.write(random.usize(..table.size()), 1));
}

fn sparse_zeroed_table() {
    scatter(&mut Block::zeroed(768 * MIB), 1500, &mut Rng::with_seed(1));
    print_peak();
}

/// Reading maps the kernel's zero page, which can pass for memory in use.
fn sparse_table_that_is_read_first() {
    let mut random = Rng::with_seed(2);
    let _tables = Blocks::from_fn(6, |_| {
        let mut table = Block::zeroed(48 * MIB);
        // SAFETY: the table is zeroed.
        assert!((0..table.size()).step_by(PAGE).all(|at| unsafe { table.read(at) } == 0));
        scatter(&mut table, 100, &mut random);
        table
    });
    print_peak();
}

fn sparse_tables_after_dense_ones() {
    let (size, mut random) = (12 * MIB, Rng::with_seed(3));
    let _dense = Blocks::from_fn(6, |_| Block::zeroed(size).written(0..size));
    let _sparse = Blocks::from_fn(50, |_| {
        let mut table = Block::zeroed(size);
        scatter(&mut table, 20, &mut random);
        table
    });
    print_peak();
}

fn stacks_with_only_the_top_used() {
    let size = 10 * MIB;
    let _stacks = Blocks::from_fn(150, |_| Block::new(size).written(size - 6 * KIB..size));
    print_peak();
}

fn barely_written_buffers() {
    let size = |at| if at % 7 == 0 { 9 * MIB } else { 900 * KIB };
    let _buffers = Blocks::from_fn(700, |at| Block::new(size(at)).written(0..64));
    print_peak();
}

/// Clearing a block for its next owner must not make all of it resident.
fn reused_zeroed_blocks() {
    let (count, size, used) = (3000, 320 * KIB, 8 * KIB);
    let fresh = || Block::zeroed(size).written(size - used..size);
    let (mut stacks, mut random) = (Blocks::from_fn(count, |_| fresh()), Rng::with_seed(4));
    (0..3 * count).for_each(|_| stacks[random.usize(..count)] = fresh());
    let peak = os::peak();
    assert!(peak <= 4 * count * used + 32 * MIB, "the peak is {} MiB", peak / MIB);
}

/// Each thread's cache could keep the buffer, although only one is ever live.
fn many_threads_with_one_buffer() {
    let (turn, all_alive) = (Mutex::new(()), Barrier::new(1500));
    on_threads(1500, |_| {
        for _ in 0..3 {
            all_alive.wait();
            let turn = turn.lock();
            drop(Block::filled(200 * KIB));
            drop(turn);
            sleep(Duration::from_millis(300));
        }
    });
    print_peak();
}

fn exited_threads_leave_nothing() {
    let (turn, all_alive) = (Mutex::new(Vec::new()), Barrier::new(2500));
    on_threads(2500, |_| {
        let mut blocks = turn.lock().unwrap();
        for size in [16, 32, 48, 64, 96] {
            blocks.extend((0..1500).map(|_| Block::new(size)));
            blocks.clear();
        }
        drop(blocks);
        all_alive.wait();
    });
    trim();
    print_size();
}

/// Each thread replaces entries of a shared table, in which about 6 MiB is live throughout.
fn waves_of_threads() {
    let table: Vec<_> = (0..1100).map(|_| Mutex::new(None)).collect();
    let all_alive = Barrier::new(64);
    for wave in 0..100 {
        on_threads(64, |index| {
            let mut random = Rng::with_seed(wave * 64 + index as u64);
            for _ in 0..150 {
                let power = 16 << random.usize(..12);
                let block = Block::filled(power + random.usize(..power));
                *table[random.usize(..table.len())].lock().unwrap() = Some(block);
            }
            all_alive.wait();
        });
    }
    print_peak();
    sleep(GRACE);
    print_size();
}

/// A few survivors pin most slabs of the first phase, and the second follows without a pause.
fn second_phase_in_another_size() {
    Blocks::filled(160 * MIB, 120).keep_one_in(400);
    (0..160 * MIB / 280).for_each(|_| Block::filled(280).keep());
    print_peak();
}

/// What one node's heap holds idle has to go before the other's grows.
fn jobs_on_alternating_nodes() {
    for cpu in [0, 2, 0, 2] {
        os::pin_to(cpu);
        drop(Blocks::filled(84 * MIB, 768 * KIB));
    }
    print_peak();
}
