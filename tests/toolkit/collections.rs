//! allocator-api2 in both versions, hashbrown and bumpalo.

use std::alloc::Layout;
use std::task::{Context, Waker};

use allocator_api2::alloc::Allocator;
use allocator_api2::boxed::Box;
use allocator_api2::vec::Vec;
use nodalloc::{Backend, Bfc, Pool, Shared, Tracking};

use crate::{KIB, MIB};

fn use_collections<A: Allocator + allocator_api2_02::alloc::Allocator + Clone>(allocator: A) {
    let mut numbers = Vec::new_in(allocator.clone());
    (0..10_000u64).for_each(|number| numbers.push(number));
    numbers.truncate(100);
    numbers.shrink_to_fit();
    let mut squares = hashbrown::HashMap::new_in(allocator.clone());
    squares.extend(numbers.iter().map(|&number| (number, number * number)));
    let boxed = (Box::new_in(squares[&99], allocator.clone()), Box::new_in((), allocator.clone()));
    let mut old = allocator_api2_02::vec::Vec::new_in(allocator);
    old.extend(0..1000u64);
    assert_eq!((*boxed.0, old[999]), (9801, 999));
}

#[test]
fn every_allocator_backs_collections_by_reference_and_by_handle() {
    let arena = Shared::new(Bfc::builder().build().unwrap());
    let pool = Shared::new(Pool::builder().build().unwrap());
    use_collections(&*arena);
    use_collections(arena.clone());
    use_collections(&*pool);
    use_collections(pool.clone());
    use_collections(&arena as &dyn Backend);
    use_collections(Shared::new(Tracking::new(&arena)));
    assert_eq!((arena.stats().in_use, pool.stats().in_use), (0, 0));
    assert!(arena.stats().allocations > 0 && pool.stats().allocations > 0);
}

#[test]
fn a_bump_arena_can_be_tracked() {
    let bump = bumpalo::Bump::new();
    let tracked = Tracking::with_budget(&bump, KIB);
    let mut set = hashbrown::HashSet::new_in(&tracked);
    set.insert(1u64);
    assert!(tracked.totals().live > 0 && set.try_reserve(KIB).is_err());
}

#[test]
fn a_handle_crosses_await_and_threads_and_keeps_its_arena() {
    let arena = Shared::new(Bfc::builder().build().unwrap());
    let mut task = std::boxed::Box::pin(async move {
        let mut rows = Vec::new_in(arena);
        rows.push(1);
        std::future::ready(()).await;
        rows
    });
    let poll = move || task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    let rows = std::thread::spawn(poll).join().unwrap();
    assert_eq!(rows.map(|rows| (rows[0], rows.allocator().stats().in_use)), (1, 256).into());
}

#[test]
fn a_vector_grows_in_place_up_to_the_limit_and_survives_a_refusal() {
    let arena = Bfc::builder().limit(8 * MIB).build().unwrap();
    let mut bytes = Vec::new_in(&arena);
    bytes.push(7u8);
    bytes.try_reserve_exact(8 * MIB - 1).unwrap();
    assert!(bytes.try_reserve_exact(8 * MIB).is_err());
    assert_eq!((bytes[0], arena.stats().allocations), (7, 1));
}

#[test]
fn zeroed_blocks_are_zero_over_dirty_and_fresh_memory() {
    let arena = Bfc::builder().build().unwrap();
    let layout = |size, align| Layout::from_size_align(size, align).unwrap();
    // In place, then moved by a change of alignment.
    for align in [8, 4096] {
        Vec::new_in(&arena).resize(100 * KIB, 0xffu8);
        let (old, new) = (layout(KIB, 8), layout(200 * KIB, align));
        let mut block = arena.allocate_zeroed(old).unwrap();
        // SAFETY: the block is live, with this layout.
        unsafe {
            block.as_mut()[0] = 1;
            block = arena.grow_zeroed(block.cast(), old, new).unwrap();
            assert!(block.as_ref()[0] == 1 && block.as_ref()[1..].iter().all(|&byte| byte == 0));
            arena.deallocate(block.cast(), new);
        }
    }
}
