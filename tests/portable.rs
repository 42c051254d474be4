//! What works on every platform. On 64-bit Linux, `--cfg nodalloc_portable` selects the others' path.

use std::hint::black_box;
use std::thread;

use allocator_api2::alloc::Allocator;
use nodalloc::{Bfc, Limit, Placement, Pool, Topology};

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

const MIB: usize = 1 << 20;

fn in_use() -> usize {
    nodalloc::stats().total.memory.in_use
}

/// Grows blocks side by side, and checks what they hold.
fn exercise(heap: impl Allocator + Copy) {
    let mut blocks: Vec<_> = (0..40).map(|_| allocator_api2::vec::Vec::new_in(heap)).collect();
    for size in (0..=18).map(|shift| 3 << shift) {
        blocks
            .iter_mut()
            .zip(1u8..)
            .step_by(size.min(7))
            .for_each(|(block, byte)| block.resize(size, byte));
    }
    assert!(blocks.iter().zip(1u8..).all(|(block, byte)| block[..] == vec![byte; block.len()]));
}

fn arenas_and_handles_hold_their_contents() {
    let (arena, pool) = (Bfc::builder().build().unwrap(), Pool::builder().build().unwrap());
    let node = Topology::current().home_node();
    let everywhere = Placement::Interleave(Topology::current().memory_nodes());
    thread::scope(|scope| {
        for placement in [Placement::Preferred(node), Placement::FirstTouch, everywhere] {
            let (arena, pool) = (&arena, &pool);
            scope.spawn(move || {
                exercise(arena);
                exercise(pool);
                exercise(placement.allocator().unwrap());
                placement.run(|| exercise(allocator_api2::alloc::Global)).unwrap();
            });
        }
    });
    assert_eq!((arena.stats().in_use, pool.stats().in_use), (0, 0));
    assert!(arena.trim() > 0);
    assert!(Placement::Strict(nodalloc::NodeId::new(999)).allocator().is_err());
}

fn blocks_are_counted_wherever_they_are_freed() {
    let before = in_use();
    let make = || (0..8192).map(|_| vec![0u8; 1024]).collect::<Vec<_>>();
    let blocks: Vec<_> = (0..4).map(|_| thread::spawn(make).join().unwrap()).collect();
    assert!((32 * MIB..34 * MIB).contains(&(in_use() - before)));
    assert!(blocks.iter().flatten().all(|block| block[..] == [0; 1024]));
    drop(blocks);
    assert!(in_use().abs_diff(before) < 16 << 10);
}

fn a_limit_holds_for_small_blocks() {
    let mut blocks = Vec::with_capacity(1 << 16);
    nodalloc::set_limit(Some(Limit::Bytes(16 * MIB)));
    while let mut block = Vec::<u8>::new()
        && block.try_reserve_exact(1024).is_ok()
        && blocks.len() < blocks.capacity()
    {
        blocks.push(black_box(block));
    }
    nodalloc::set_limit(None);
    assert!((10_000..21_000).contains(&blocks.len()), "{} blocks", blocks.len());
}

fn scopes_are_sampled_and_reported() {
    nodalloc::profile::start();
    let scope = nodalloc::scope("loading");
    let blocks = scope.run(|| (0..8192).map(|_| black_box(vec![1u8; 8192])).collect::<Vec<_>>());
    assert!((32 * MIB..128 * MIB).contains(&scope.live_bytes()));
    let mut report = Vec::new();
    nodalloc::report::write(&mut report, nodalloc::report::Format::Text).unwrap();
    assert!(String::from_utf8(report).unwrap().contains("loading"));
    drop(blocks);
    assert_eq!(scope.live_bytes(), 0);
}

/// One test, because its steps share the process's heap.
#[test]
fn the_same_interface_works() {
    let is_linux =
        cfg!(all(target_os = "linux", target_pointer_width = "64", not(nodalloc_portable)));
    assert!(nodalloc::stats().nodes[0].backend == *if is_linux { "bfc" } else { "base" });
    arenas_and_handles_hold_their_contents();
    blocks_are_counted_wherever_they_are_freed();
    a_limit_holds_for_small_blocks();
    scopes_are_sampled_and_reported();
}
