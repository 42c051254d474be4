//! The tracking wrapper, through each of its interfaces.

use std::alloc::{GlobalAlloc, Layout, System};

use allocator_api2::alloc::Global;
use allocator_api2::vec::Vec;
use nodalloc::{Backend, Bfc, Tracking};

#[test]
fn totals_ids_and_history_follow_the_blocks() {
    let tracked = Tracking::new(Global);
    let mut first = Vec::<u8, _>::with_capacity_in(100, &tracked);
    let second = Vec::<u8, _>::with_capacity_in(50, &tracked);
    first.reserve_exact(300);
    drop(second);
    let totals = tracked.totals();
    assert_eq!(
        (totals.allocations, totals.total, totals.live, totals.high_water),
        (2, 350, 300, 350)
    );
    let block = tracked.block(first.as_ptr().addr()).unwrap();
    assert_eq!((block.id, block.size, tracked.live_blocks()), (1, 300, vec![block]));
    first.shrink_to_fit();
    let changes = tracked.history().into_iter().map(|it| (it.id, it.before, it.after));
    assert!(changes.eq([(1, 0, 100), (2, 0, 50), (1, 100, 300), (2, 50, 0), (1, 300, 0)]));
    tracked.reset_peaks();
    assert_eq!((tracked.totals().high_water, tracked.live_blocks()), (0, vec![]));
}

#[test]
fn the_history_keeps_only_the_latest() {
    let tracked = Tracking::with(Global, None, 3);
    (1..=100).for_each(|size| drop(Vec::<u8, _>::with_capacity_in(size, &tracked)));
    let changes = tracked.history().into_iter().map(|it| (it.id, it.after));
    assert!(changes.eq([(99, 0), (100, 100), (100, 0)]));
}

#[test]
fn a_refusal_loses_nothing() {
    let tracked = Tracking::with_budget(Bfc::builder().limit(1024).build().unwrap(), 500);
    let mut bytes = Vec::<u8, _>::with_capacity_in(400, &tracked);
    assert!(bytes.try_reserve_exact(501).is_err());
    tracked.set_budget(Some(2000));
    assert!(bytes.try_reserve_exact(1025).is_err());
    assert_eq!((tracked.totals().live, tracked.totals().failures), (400, 2));
    bytes.reserve_exact(1024);
    drop(bytes);
    assert_eq!((tracked.totals().live, tracked.stats().limit), (0, Some(1024)));
}

#[test]
fn a_back_end_is_tracked() {
    let tracked = Tracking::with_budget(Bfc::builder().build().unwrap(), 1000);
    let start = tracked.supply(Layout::new::<[u8; 10]>()).unwrap().start;
    // SAFETY: the block is live, with the layout given.
    unsafe {
        assert!(tracked.resize(start, Layout::new::<[u8; 10]>(), 1001).is_none());
        assert!(tracked.resize(start, Layout::new::<[u8; 10]>(), 900).is_some());
        tracked.take_back(start, Layout::new::<[u8; 900]>());
    }
    assert_eq!((tracked.totals().live, tracked.totals().high_water), (0, 900));
}

#[test]
fn threads_share_a_global_allocator_exactly() {
    static TRACKED: Tracking<System> = Tracking::new(System);
    let work = || {
        for _ in 0..2000 {
            // SAFETY: the block is live, with the layout given.
            unsafe {
                let small = TRACKED.alloc_zeroed(Layout::new::<[u8; 24]>());
                let large = TRACKED.realloc(small, Layout::new::<[u8; 24]>(), 4000);
                TRACKED.dealloc(large, Layout::new::<[u8; 4000]>());
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    let totals = TRACKED.totals();
    assert_eq!((totals.allocations, totals.total, totals.live), (8000, 8000 * 4000, 0));
}
