//! Sizes, limits, growth, misuse and reports of the arena.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use nodalloc::bfc::Core;
use nodalloc::{Bfc, Cause, Lease, Misuse, Shared};

use crate::fakes::{Call, Device, lease, leases, scripted};
use crate::{GIB, KIB, MIB};

#[test]
fn every_size_below_1024() {
    let arena = Bfc::builder().limit(GIB).build().unwrap();
    let mut blocks = Vec::from_iter((1..1024).map(|size| lease(&arena, size)));
    blocks.sort_by_key(Lease::address);
    assert!(blocks.is_sorted_by(|lower, upper| lower.address() + lower.size() <= upper.address()));
    let stats = arena.stats();
    assert_eq!((stats.allocations, stats.in_use, stats.largest_allocation), (1023, 654_336, 1024));
    drop(blocks);
    assert_eq!((arena.stats().in_use, arena.stats().peak_in_use), (0, 654_336));
    arena.reset_peaks();
    assert_eq!((arena.stats().peak_in_use, arena.stats().largest_allocation), (0, 0));
}

#[test]
fn a_block_knows_its_sizes_and_id() {
    let arena = Bfc::builder().build().unwrap();
    let blocks = [4, 4, 0].map(|size| arena.block(arena.alloc(size, 1).unwrap()).unwrap());
    assert_eq!(
        blocks.map(|it| (it.requested, it.size, it.id)),
        [(4, 256, 1), (4, 256, 2), (0, 256, 3)]
    );
}

#[test]
fn hopeless_requests_fail_without_waiting() {
    let arena = Bfc::builder().limit(MIB).retry_for(Duration::MAX).build().unwrap();
    let first = lease(&arena, 256);
    for (size, align, cause) in [
        (4 * MIB, 1, Cause::TooLarge),
        (usize::MAX, 1, Cause::Overflow),
        (usize::MAX - 256, 1, Cause::Overflow),
        (8, 0, Cause::BadAlignment),
        (8, 48, Cause::BadAlignment),
    ] {
        assert_eq!(arena.alloc(size, align).unwrap_err().cause, cause);
    }
    assert_ne!(lease(&arena, 256).address(), first.address());
}

#[test]
fn requests_beyond_the_address_space_fail_cleanly() {
    let arena = Bfc::builder().build().unwrap();
    let _first = lease(&arena, 1);
    let top = 1 << (usize::BITS - 1);
    for (size, align) in [(top - 256, 1), (1, top), (top - 256, top)] {
        assert!(matches!(arena.alloc(size, align).unwrap_err().cause, Cause::Refused(_)));
    }
    arena.check_invariants();
}

#[test]
fn a_growing_arena_reaches_its_limit() {
    let arena = Bfc::builder().limit(GIB).build().unwrap();
    let addresses = Vec::from_iter((1..=1024).map(|size| lease(&arena, size * MIB).address()));
    assert!(addresses.iter().all(|&address| address == addresses[0]));
}

#[test]
fn a_block_spans_regions() {
    let arena = Bfc::builder().limit(512 * MIB).build().unwrap();
    let _last = leases(&arena, 128, 4 * MIB).pop();
    assert_eq!(lease(&arena, 508 * MIB).size(), 508 * MIB);
}

#[test]
fn released_regions_are_filled_in_again() {
    let arena = Bfc::builder().limit(64 * MIB).build().unwrap();
    let mut blocks = leases(&arena, 64, MIB);
    let (_last, _first) = (blocks.pop(), blocks.swap_remove(0));
    drop(blocks);
    assert!(arena.release_regions() > 0);
    assert_eq!(lease(&arena, 62 * MIB).size(), 62 * MIB);
}

#[test]
fn chunks_are_always_split() {
    let arena = Bfc::builder().fixed(128 * MIB).build().unwrap();
    let _both = (lease(&arena, 65 * MIB), lease(&arena, 256));
    assert_eq!(arena.stats().in_use, 65 * MIB + 256);
}

#[test]
fn a_source_that_always_refuses_is_asked_a_few_times() {
    let arena = Bfc::builder().source(scripted(|_, _| false)).build().unwrap();
    let error = arena.alloc(100, 8).unwrap_err();
    assert!(error.to_string().contains("the source refused: scripted"), "{error}");
    assert!((1..=4).contains(&arena.source().calls.load(SeqCst)));
    assert!(Bfc::builder().fixed(MIB).source(scripted(|_, _| false)).build().is_err());
}

#[test]
fn growth_backs_off() {
    let mut source = scripted(|_, call| !matches!(call, Call::Acquire(size) if size > 3 * MIB));
    source.merges = false;
    let arena = Bfc::builder().source(source).build().unwrap();
    assert_eq!(leases(&arena, 10, 5 * MIB / 2).len(), 10);
}

#[test]
fn empty_regions_make_way_for_a_larger_one() {
    let arena = Bfc::builder().limit(8 * MIB).source(Device::default()).build().unwrap();
    drop(leases(&arena, 2, 4 * MIB));
    assert_eq!(arena.stats().largest_free_block, 4 * MIB);
    assert_eq!(lease(&arena, 8 * MIB).size(), 8 * MIB);
}

#[test]
fn memory_is_never_touched() {
    let arena = Bfc::builder().source(Device::default()).build().unwrap();
    let mut blocks = leases(&arena, 1000, 100 * KIB);
    assert!(blocks.iter().all(|block| block.address() > usize::MAX / 2));
    assert!(blocks[0].resize_in_place(1));
    drop(blocks);
    assert!(arena.trim() >= 1000 * 100 * KIB);
    arena.check_invariants();
}

#[test]
fn a_source_or_rounder_that_lies_is_caught() {
    let arena = Bfc::builder().source(Device::default()).build().unwrap();
    let first = lease(&arena, 2 * MIB);
    arena.source().next.store(first.address(), SeqCst);
    assert!(arena.alloc(MIB, 1).unwrap_err().to_string().contains("overlaps"));

    let arena = Bfc::builder().rounder(|size| Some(size / 2)).build().unwrap();
    assert_eq!(arena.alloc(100, 1).unwrap_err().cause, Cause::BadRounder);
}

#[test]
fn misuse_is_named_and_changes_nothing() {
    let arena = Bfc::builder().build().unwrap();
    let freed = lease(&arena, 1000);
    let live = lease(&arena, 1000);
    let (twice, inside) = (freed.address(), live.address() + 8);
    drop(freed);
    let before = arena.inventory().pieces;
    for (at, misuse) in [
        (twice, Misuse::DoubleFree(twice)),
        (inside, Misuse::Interior(inside)),
        (64, Misuse::Foreign(64)),
    ] {
        // SAFETY: no live block starts there.
        assert_eq!(unsafe { arena.free(at) }, Err(misuse));
    }
    assert_eq!(arena.inventory().pieces, before);
}

#[test]
fn a_core_refuses_the_block_of_another() {
    let [mut one, mut other] = [0; 2].map(|_| Core::new(100).unwrap());
    let slots = [10, 10, 10].map(|size| one.allocate(size, 1).unwrap());
    for slot in slots {
        let offset = slot.offset();
        assert_eq!(other.free(slot), Err(Misuse::Foreign(offset)));
    }
    assert_eq!((one.largest_free_block(), other.largest_free_block()), (70, 100));
}

#[test]
fn any_alignment_and_an_exact_aligned_hole() {
    let arena = Bfc::builder().build().unwrap();
    assert!((0..=30).all(|shift| arena.alloc(8, 1 << shift).unwrap().is_multiple_of(1 << shift)));

    let arena = Bfc::builder().build().unwrap();
    let slab = || Lease::new(&arena, 64 * KIB, 32 * KIB).unwrap();
    let (_below, hole, _above) = (slab(), slab(), slab());
    let address = hole.address();
    drop(hole);
    assert_eq!(slab().address(), address);
}

#[test]
fn a_request_never_fails_while_a_chunk_fits() {
    // The one hole that fits is last in a bin of a hundred that are a little too small.
    let sizes = Vec::from_iter((0..=100).map(|hole| 65_536 + usize::from(hole == 0)));
    let mut core = Core::new(sizes.iter().map(|size| size + 1).sum()).unwrap();
    let mut walled = |&size| (core.allocate(size, 1).unwrap(), core.allocate(1, 1).unwrap()).0;
    let holes = Vec::from_iter(sizes.iter().map(&mut walled));
    holes.into_iter().for_each(|hole| core.free(hole).unwrap());
    assert_eq!(core.allocate(65_537, 1).unwrap().offset(), 0);
}

#[test]
fn resizing_grows_the_arena_and_stops_at_a_neighbour() {
    let arena = Bfc::builder().limit(GIB).build().unwrap();
    let mut block = lease(&arena, KIB);
    assert!(block.resize_in_place(300 * MIB) && block.resize_in_place(KIB));
    assert!(!block.resize_in_place(2 * GIB) && !block.resize_in_place(usize::MAX));
    let _neighbour = lease(&arena, KIB);
    assert!(!block.resize_in_place(KIB + 1));
    assert_eq!((block.size(), arena.stats().in_use), (KIB, 2 * KIB));
}

#[test]
fn a_failure_explains_itself() {
    let arena = Bfc::builder().name("gpu\n0").fixed(MIB).build().unwrap();
    let mut blocks = leases(&arena, 4, 256 * KIB - 10);
    assert_eq!(arena.alloc(1, 1).unwrap_err().cause, Cause::Limit);
    drop((blocks.remove(2), blocks.remove(0)));
    assert_eq!(
        arena.alloc(300 * KIB, 64).unwrap_err().to_string(),
        "gpu\\n0: cannot allocate 300 KiB aligned to 64: enough is free, but not in one piece; \
         512 KiB in use, 512 KiB free, largest free block 256 KiB, limit 1 MiB"
    );
    let inventory = arena.inventory();
    assert_eq!(inventory.stats.fragmentation(), 0.5);
    assert_eq!((&*inventory.occupancy(8), &*inventory.occupancy(2)), ("..##..##", "++"));
    assert_eq!(inventory.live_sizes(), [(256 * KIB, 2)]);
    let [bin] = inventory.bins()[..] else { panic!("all pieces are of one size") };
    assert_eq!((bin.live, bin.free, bin.requested_bytes), (2, 2, 512 * KIB - 20));
    let text = inventory.to_string();
    assert!(
        text.contains("2 x 256 KiB = 512 KiB") && text.contains("id 4, 262134 bytes"),
        "{text}"
    );
}

#[test]
fn an_unwrapped_error_names_its_arena() {
    let arena = Bfc::builder().name("join").limit(MIB).build().unwrap();
    let text = format!("{:?}", arena.alloc(2 * MIB, 8).unwrap_err());
    assert!(text.starts_with("AllocError { owner: \"join\", size: 2097152,"), "{text}");
}

#[test]
fn the_smaller_of_a_limit_and_a_fixed_size_holds_in_either_order() {
    for (limit, fixed) in [(MIB, 4 * MIB), (4 * MIB, MIB)] {
        let (one, other) = (Bfc::builder().limit(limit), Bfc::builder().fixed(fixed));
        for builder in [one.fixed(fixed), other.limit(limit)] {
            let stats = builder.build().unwrap().stats();
            assert_eq!((stats.limit, stats.reserved), (Some(MIB), MIB));
        }
    }
}

#[test]
fn alignment_is_blamed_only_where_it_is_the_reason() {
    let arena = Bfc::builder().limit(MIB).build().unwrap();
    arena.alloc(1, 1).unwrap();
    // No two of these can have their alignment within one MiB.
    let error = (0..2).find_map(|_| arena.alloc(8, GIB).err()).unwrap().to_string();
    assert!(error.contains("large enough, but not at this alignment"), "{error}");

    // This leaves pieces of 256 and of 384 KiB, and the request is rounded to 512.
    let arena = Bfc::builder().fixed(MIB).rounder(nodalloc::rounder::PowerOfTwo).build().unwrap();
    let [first, _second, _third] = [256, 256, 128].map(|kib| Lease::new(&arena, kib * KIB, 1));
    drop(first);
    assert_eq!(arena.alloc(300 * KIB, 64).unwrap_err().cause, Cause::Fragmented);
}

#[test]
fn hooks_run_in_order_until_the_request_fits() {
    let cache = Arc::new(Mutex::new(Vec::new()));
    let order = Arc::new(Mutex::new(String::new()));
    let hook = |letter, frees: bool| {
        let (cache, order) = (Arc::downgrade(&cache), order.clone());
        move |_needed| {
            order.lock().unwrap().push(letter);
            let entry = cache.upgrade().and_then(|cache| cache.lock().unwrap().pop_if(|_| frees));
            entry.as_ref().map_or(0, Lease::size)
        }
    };
    let arena = Bfc::builder().limit(MIB).reclaim("idle", hook('a', false));
    let arena = arena.reclaim("cache", hook('b', true)).reclaim("spill", hook('c', true));
    let arena = Shared::new(arena.build().unwrap());
    let entries = Vec::from_iter((0..4).map(|_| Lease::new(arena.clone(), MIB / 4, 1).unwrap()));
    *cache.lock().unwrap() = entries;

    assert!(arena.alloc(2 * MIB, 1).is_err());
    assert!(arena.alloc(MIB / 2, 1).is_ok());
    assert_eq!((&**order.lock().unwrap(), cache.lock().unwrap().len()), ("abb", 2));
}

#[test]
fn a_hook_that_allocates_or_never_helps_still_ends() {
    static ARENA: OnceLock<Bfc> = OnceLock::new();
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let boast = |_| {
        CALLS.fetch_add(1, SeqCst);
        usize::from(ARENA.wait().alloc(1, 1).is_err())
    };
    let arena =
        ARENA.get_or_init(|| Bfc::builder().fixed(256).reclaim("boast", boast).build().unwrap());
    let _all = lease(arena, 256);
    assert_eq!(arena.alloc(1, 1).unwrap_err().cause, Cause::Limit);
    assert_eq!(CALLS.load(SeqCst), 256);
}
