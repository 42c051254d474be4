//! What glibc does to make a program's bugs harder to exploit.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::{hint, process};

use super::rerun;
use crate::case::{Case, Way, case};
use crate::heap::{Block, Blocks};
use crate::{KIB, MIB, os};

pub const CASES: &[Case] =
    &[case!(addresses_have_24_random_bits), case!(double_frees_are_stopped).only_malloc()];

fn addresses_have_24_random_bits() {
    const RUNS: usize = 80;
    let sizes = [72, 50 * KIB, 5 * MIB, 80 * MIB];
    let Some(mut again) = rerun() else {
        return sizes.map(Block::new).iter().for_each(|block| println!("{}", block.address()));
    };
    let mut addresses_of_a_run = || -> Vec<usize> {
        let output = String::from_utf8(again.output().unwrap().stdout).unwrap();
        output.lines().map(|line| line.parse().unwrap()).collect()
    };
    let runs: Vec<_> = (0..RUNS).map(|_| addresses_of_a_run()).collect();
    for (at, size) in sizes.into_iter().enumerate() {
        // A fair bit is outside this range about once in a billion tries.
        let is_random = |bit: &u32| {
            let ones = runs.iter().filter(|run| run[at] >> bit & 1 == 1).count();
            (RUNS / 6..=RUNS - RUNS / 6).contains(&ones)
        };
        let bits = (0..usize::BITS).filter(is_random).count();
        assert!(bits >= 24, "the address of a block of {size} bytes has {bits} random bits");
    }
}

/// Frees a block, then `between` others, then the first again. Exits with 1 if blocks then overlap.
fn free_twice(size: usize, between: usize) {
    let (victim, _neighbour) = (Block::new(size), Block::new(size));
    let others = Blocks::from_fn(between, |_| Block::new(size));
    let (address, _fence) = (victim.address(), Block::new(size));
    drop(victim);
    drop(others);
    // SAFETY: none. This is the bug under test, in a child process that exists for it.
    unsafe { libc::free(hint::black_box(address as _)) };
    let count = 2 * between + (16 * MIB / size).clamp(4, 4000);
    let mut blocks = Blocks::from_fn(count, |_| Block::new(size));
    blocks.sort_unstable_by_key(Block::address);
    let overlap = blocks.windows(2).any(|pair| pair[0].address() + size > pair[1].address());
    process::exit(overlap.into());
}

fn double_frees_are_stopped() {
    let small = [8, 24, 56, 120, 400, 1000, 1800, 5000, 20 * KIB];
    let large = [40 * KIB, 100 * KIB, 600 * KIB, 3 * MIB, 40 * MIB];
    let mut missed = Vec::new();
    for size in small.into_iter().chain(large) {
        for between in [0, 1, 5, 40, 600].into_iter().filter(|count| count * size < 256 * MIB) {
            let (mut reader, writer) = io::pipe().unwrap();
            let status = os::in_child(move || {
                // SAFETY: both descriptors are open.
                unsafe { libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO) };
                free_twice(size, between);
            });
            let mut message = String::new();
            reader.read_to_string(&mut message).unwrap();
            let is_safe = match status.signal() {
                Some(libc::SIGABRT) => message.contains("free") || message.contains("pointer"),
                // glibc reads the header of a block that it has unmapped.
                Some(libc::SIGSEGV) => Way::Glibc.is_current(),
                _ => status.success(),
            };
            if !is_safe {
                missed.push(format!("{size} bytes, {between} frees between: {status} {message}"));
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}
