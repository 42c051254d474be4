//! `move_to`, for every layout to call with two of its nodes.

use nodalloc::{Obstacle, Placement, move_to};

use crate::guest::*;
use crate::support::MIB;

/// `home` has CPUs, and both nodes have memory.
pub fn assert_blocks_move_alone_and_are_not_reused(home: usize, away: usize) {
    pin(home);
    for size in [16 << 10, 256 << 10, 3 * MIB, 40 * MIB] {
        let count = (6 * MIB / size).max(2);
        let pairs = (0..count).map(|_| (written(size), written(size)));
        let (leaving, staying): (Vec<_>, Vec<_>) = pairs.unzip();
        for block in &leaving {
            let moved = move_to(block, Placement::Preferred(node(away))).unwrap();
            assert_eq!((moved.bytes_on(node(away)), moved.bytes_unmoved()), (size, 0), "{moved}");
        }
        Spread::of(&leaving).assert_on(away);
        let unshared = |block: &Vec<u8>| (block.as_ptr().addr() + PAGE, size - 2 * PAGE);
        assert_eq!(Spread::of_ranges(staying.iter().map(unshared)).percent_on(home), 100.0);
        drop(leaving);
        let reused: Vec<_> = (0..count).map(|_| written(size)).collect();
        Spread::of(&reused).assert_on(home);
        Spread::of(&staying).assert_on(home);
    }

    // Part of a block, far from its start.
    let block = written(12 * MIB);
    move_to(&block[5 * MIB..10 * MIB], Placement::Strict(node(away))).unwrap();
    Spread::of(&[&block[5 * MIB..10 * MIB]]).assert_on(away);
    Spread::of(&[&block[..5 * MIB], &block[10 * MIB..]]).assert_on(home);
    move_to(&block, Placement::Interleave(nodes(&[home, away]))).unwrap();
    Spread::of(&[&block]).assert_even_over(&[home, away]);
    drop(block);
    Spread::of(&[written(12 * MIB)]).assert_on(home);

    let mut sparse = vec![0u8; 64 * MIB];
    sparse[..MIB].fill(1);
    let moved = move_to(&sparse, Placement::Preferred(node(away))).unwrap();
    assert!(moved.bytes_on(node(away)) >= MIB, "{moved}");
    assert!(moved.obstacles().eq([(Obstacle::Absent, moved.bytes_absent())]), "{moved}");
    assert!(move_to(&sparse, Placement::Preferred(node(77))).is_err());
}
