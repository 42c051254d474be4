//! What live blocks cost in resident memory.

use std::fs;
use std::hint::black_box;

use crate::support::*;

const NEVER: [(&str, &str); 1] = [("NODALLOC_RELEASE_AFTER", "never")];

fn wants_huge_pages(block: *const u8) -> bool {
    let smaps = fs::read_to_string("/proc/self/smaps").unwrap();
    let holds_block = |line: &&str| {
        let mut ends = line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).ok());
        let range = ends.next().flatten().zip(ends.next().flatten());
        range.is_some_and(|(start, end)| (start..end).contains(&block.addr()))
    };
    let mut mapping = smaps.lines().skip_while(|line| !holds_block(line));
    mapping.find(|line| line.starts_with("VmFlags:")).unwrap().contains(" hg")
}

#[test]
#[ignore = "needs a kernel with transparent huge pages"]
fn huge_pages_stop_in_a_thinned_heap_which_they_would_fill_again() {
    isolated(&NEVER, || {
        let mut blocks: Vec<_> = (0..16_384).map(|_| patterned(4096)).collect();
        assert!(wants_huge_pages(blocks[0].as_ptr()));
        // Every slab keeps a block, so the back end gets nothing back.
        blocks.retain(|block| block.as_ptr().addr().is_multiple_of(64 << 10));
        nodalloc::trim();
        assert!(!wants_huge_pages(blocks[0].as_ptr()));
    });
}

#[test]
#[ignore = "needs a kernel with transparent huge pages"]
fn huge_pages_stop_for_buffers_that_are_barely_written_and_return_for_full_ones() {
    for (name, size) in [("16K", 16 << 10), ("64K", 64 << 10), ("1M", MIB), ("3M", 3 * MIB)] {
        isolated(&[("BUFFER", name)], || {
            let _dense = Random(1).blocks(16 * MIB, 6, 12);
            let barely_written = |_| {
                let mut buffer = Vec::<u8>::with_capacity(size);
                buffer.push(1);
                black_box(buffer)
            };
            let reserve = || {
                let buffers: Vec<_> = (0..512 * MIB / size).map(barely_written).collect();
                assert!(resident() < 96 * MIB + buffers.len() * 4096, "{}", resident());
                buffers
            };
            // The second time they lie below the first's trial.
            drop(reserve());
            nodalloc::trim();
            let buffers = reserve();

            let full: Vec<_> = (0..96 * MIB / size).map(|_| patterned(size)).collect();
            // The policy samples at random and has an allowance, so no one buffer is certain.
            let huge_of_16 = |buffers: &[Vec<u8>]| {
                let samples = (0..16).map(|at| &buffers[at * buffers.len() / 16]);
                samples.filter(|buffer| wants_huge_pages(buffer.as_ptr())).count()
            };
            assert!(huge_of_16(&full[full.len() / 2..]) > 0);
            assert!(huge_of_16(&buffers) <= 4);
        });
    }
}

#[test]
fn vectors_that_grow_side_by_side_leave_no_copies_behind() {
    isolated(&NEVER, || {
        let mut vectors = [Vec::new(), Vec::new()];
        for step in 0..130 {
            vectors.iter_mut().for_each(|vector| vector.extend_from_slice(&vec![step; MIB]));
        }
        assert!(resident() < (2 * 130 + 48) * MIB, "{}", resident());
        for (step, piece) in vectors.iter().flat_map(|vector| vector.chunks(MIB).enumerate()) {
            assert!(piece == vec![step as u8; MIB]);
        }
    });
}

#[test]
fn a_zeroed_table_that_is_barely_written_stays_small_when_its_memory_is_reused() {
    isolated(&NEVER, || {
        for round in 0..4 {
            let mut table = black_box(vec![0u8; 512 * MIB]);
            let written = (0..4).map(|at| at * 100 * MIB + 5);
            assert!(written.clone().all(|at| table[at] == 0), "round {round}");
            written.for_each(|at| table[at] = 1);
            assert!(resident() < 32 * MIB, "{} in round {round}", resident());
            black_box(table);
        }
    });
}

#[test]
fn memory_that_small_blocks_used_serves_large_ones() {
    isolated(&NEVER, || {
        let mut first = None;
        for (low, high) in [(6, 10), (20, 23), (11, 14), (15, 18), (6, 10)] {
            let _blocks = Random(3).blocks(100 * MIB, low, high);
            let first = *first.get_or_insert(resident().min(140 * MIB));
            assert!(resident() < first / 4 * 5, "{} with sizes from 2^{low}", resident());
        }
    });
}
