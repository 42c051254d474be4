//! Arenas in the process's limits and statistics. The global allocator is the system's, and each
//! test has a process of its own.
#![cfg(all(target_os = "linux", target_pointer_width = "64", not(any(nodalloc_portable, miri))))]

use std::alloc::{GlobalAlloc, Layout};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use nodalloc::source::{Lent, Mapped, System, Visited};
use nodalloc::{ArenaKind, Backend, Bfc, Cause, Config, Factory, Limit, NumaAlloc, OwnedBackend};
use nodalloc::{Pool, Topology, Within};

use crate::fakes::{Device, lease, leases, scripted};
use crate::support::isolated;
use crate::{GIB, KIB, MIB};

fn charged() -> usize {
    nodalloc::stats().total.charged
}

fn limited(bytes: usize, body: impl FnOnce()) {
    isolated(&[], || {
        nodalloc::set_limit(Some(Limit::Bytes(bytes)));
        body();
    });
}

fn is_process_limit<T>(outcome: Result<T, nodalloc::AllocError>) -> bool {
    outcome.is_err_and(|error| matches!(error.cause, Cause::ProcessLimit { .. }))
}

#[test]
fn the_variable_holds_before_anything_has_started_the_heap() {
    isolated(&[("NODALLOC_LIMIT", "128M")], || {
        let (arena, pool) =
            (Bfc::builder().name("join").build().unwrap(), Pool::builder().build().unwrap());
        let _blocks = (leases(&arena, 100, MIB), leases(&pool, 28, MIB));
        let text = arena.alloc(1, 1).unwrap_err().to_string();
        assert!(
            text.contains("the process's limit is reached (128 MiB of 128 MiB taken)"),
            "{text}"
        );
        assert!(is_process_limit(pool.alloc(1, 1)));
    });
}

#[test]
fn a_nodes_limit_holds_for_the_arenas_on_that_node() {
    isolated(&[("NODALLOC_NODE_LIMIT", "8M")], || {
        let node = Topology::current().home_node();
        let arena = Bfc::builder().source(Mapped::preferring(node)).build().unwrap();
        let _all = lease(&arena, 8 * MIB);
        let cause = arena.alloc(1, 1).unwrap_err().cause;
        assert_eq!(cause, Cause::NodeLimit { charged: 8 * MIB, limit: 8 * MIB });
        assert!(Bfc::builder().build().unwrap().alloc(16 * MIB, 1).is_ok());
    });
}

#[test]
fn only_resident_memory_counts_and_all_of_it_is_refunded() {
    limited(64 * MIB, || {
        let arena = Bfc::builder().fixed(GIB).build().unwrap();
        let mut block = lease(&arena, MIB);
        assert!(block.resize_in_place(64 * MIB) && !block.resize_in_place(64 * MIB + 1));
        drop(block);
        assert_eq!(charged(), 64 * MIB);
        arena.trim();
        assert_eq!(charged(), 0);
        arena.alloc(MIB, 1).unwrap();
        drop(arena);
        assert_eq!(charged(), 0);
    });
}

#[test]
fn refused_requests_leave_nothing_behind() {
    limited(16 * MIB, || {
        let arena = Bfc::builder().fixed(GIB).build().unwrap();
        // Released and used pages alternate in the one free chunk.
        let [first, second, third, fourth] = [4 * MIB; 4].map(|size| lease(&arena, size));
        drop((first, third));
        arena.trim();
        drop((second, fourth));
        assert!(is_process_limit(arena.alloc(17 * MIB, 1)));
        arena.check_invariants();
        let _all = lease(&arena, 16 * MIB);
        assert!((0..100).all(|_| is_process_limit(arena.alloc(256, 1))));
        assert_eq!((charged(), arena.stats().resident), (16 * MIB, 16 * MIB));
        arena.check_invariants();
    });
}

#[test]
fn sources_that_keep_their_pages_count_by_the_region() {
    struct Pin;
    impl nodalloc::source::Visitor for Pin {
        fn on_acquire(&self, _: nodalloc::source::Region) -> Result<(), nodalloc::source::Refusal> {
            Ok(())
        }
        fn on_release(&self, _: nodalloc::source::Region) {}
    }
    limited(9 * MIB, || {
        let pinned = || Bfc::builder().source(Visited::new(Mapped::new(), Pin));
        assert!(is_process_limit(pinned().fixed(10 * MIB).build()));
        let arena = pinned().reclaimable(true).build().unwrap();
        let blocks = leases(&arena, 9, MIB);
        assert!(is_process_limit(arena.alloc(1, 1)) && charged() == 9 * MIB);
        drop(blocks);
        assert!(Pool::builder().source(System).build().unwrap().alloc(8 * MIB, 1).is_ok());
    });
}

#[test]
fn free_memory_of_other_arenas_makes_room_unless_they_opt_out() {
    limited(32 * MIB, || {
        let (arena, pool) = (Bfc::builder().build().unwrap(), Pool::builder().build().unwrap());
        for _ in 0..2 {
            drop(leases(&arena, 30, MIB));
            drop(leases(&pool, 30, MIB));
        }
        let hoarder = Bfc::builder().reclaimable(false).build().unwrap();
        drop(lease(&hoarder, 30 * MIB));
        assert!(is_process_limit(arena.alloc(3 * MIB, 1)));
    });
}

#[test]
fn a_leaked_arena_never_calls_a_source_that_may_borrow() {
    static IS_GONE: AtomicBool = AtomicBool::new(false);
    limited(8 * MIB, || {
        let source = scripted(|_, _| !IS_GONE.load(Relaxed) || panic!("the source was called"));
        let arena = Bfc::builder().reclaimable(true).source(&source).build().unwrap();
        drop(lease(&arena, 8 * MIB));
        std::mem::forget(arena);
        IS_GONE.store(true, Relaxed);
        assert!(is_process_limit(Bfc::builder().build().unwrap().alloc(MIB, 1)));
        nodalloc::trim();
        assert_eq!(nodalloc::stats().arenas[0].memory.cached, 8 * MIB);
        std::mem::forget(source);
    });
}

#[test]
fn every_arena_is_listed_and_each_byte_counts_once() {
    isolated(&[], || {
        let mut buffer = Box::new_uninit_slice(MIB);
        let engine = Bfc::builder().name("engine").build().unwrap();
        let query = Bfc::builder().name("query").source(Within(&engine)).build().unwrap();
        let gpu = Pool::builder().name("gpu").source(Device::default()).build().unwrap();
        let lent = Bfc::builder().name("lent").source(Lent::new(&mut buffer)).build().unwrap();
        drop(Bfc::builder().name("dropped").build().unwrap());
        let lent = Box::new(lent);
        let _blocks = (lease(&query, 4 * MIB), lease(&gpu, GIB), lease(&*lent, KIB));
        let arenas = nodalloc::stats().arenas;
        let listed =
            arenas.iter().map(|it| (it.name.as_str(), it.kind, it.counts, it.memory.in_use));
        let expected = [
            ("engine", ArenaKind::Bfc, true, 4 * MIB),
            ("query", ArenaKind::Bfc, false, 4 * MIB),
            ("gpu", ArenaKind::Pool, false, GIB),
            ("lent", ArenaKind::Bfc, false, KIB),
        ];
        assert_eq!((Vec::from_iter(listed), charged()), (expected.to_vec(), 4 * MIB));
    });
}

#[test]
fn an_arena_that_comes_to_serve_the_heap_is_counted_by_the_heap_alone() {
    static ARENA: LazyLock<Bfc> = LazyLock::new(|| Bfc::builder().build().unwrap());
    const OURS: Factory = Factory::new("ours", 999, |_| OwnedBackend::new(&*ARENA));
    static HEAP: NumaAlloc = NumaAlloc::with(Config::new().factories(&[OURS]));
    isolated(&[], || {
        drop(lease(&*ARENA, 64 * MIB));
        // SAFETY: the size is not zero.
        assert!(!unsafe { HEAP.alloc(Layout::new::<[u8; 128 << 20]>()) }.is_null());
        assert!(Backend::stats(&*ARENA).in_use >= 128 * MIB);
        assert!((128 * MIB..160 * MIB).contains(&charged()), "{}", charged());
        assert_eq!(nodalloc::stats().arenas, []);
    });
}

#[test]
fn threads_that_make_fill_and_drop_arenas_stay_within_the_limit() {
    limited(16 * MIB, || {
        let work = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..300 {
                let arena = Bfc::builder().build().unwrap();
                for _ in 0..4 {
                    let size = random.usize(1..8 * MIB);
                    drop(nodalloc::Lease::new(&arena, size, 1));
                }
                assert!(nodalloc::stats().arenas.len() <= 4);
            }
        };
        thread::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || work(seed))));
        let total = nodalloc::stats().total;
        assert_eq!(total.charged, 0);
        // A refusal can leave the pages at its two ends charged.
        assert!(total.memory.peak_in_use <= 16 * MIB + 512 * KIB, "{total:?}");
    });
}

#[test]
fn an_arenas_limit_changes_while_it_runs() {
    let arena = Bfc::builder().limit(4 * MIB).build().unwrap();
    let mut blocks = leases(&arena, 4, MIB);
    assert!(arena.alloc(1, 1).is_err());
    arena.set_limit(Some(64 * MIB));
    blocks.extend(leases(&arena, 60, MIB));
    blocks.truncate(2);
    arena.set_limit(Some(3 * MIB));
    assert!(arena.stats().reserved <= 3 * MIB);
    blocks.push(lease(&arena, MIB));
    assert_eq!(arena.alloc(1, 1).unwrap_err().cause, Cause::Limit);
    arena.set_limit(None);
    assert_eq!(lease(&arena, 100 * MIB).size(), 100 * MIB);
    arena.check_invariants();

    let fixed = Bfc::builder().fixed(4 * MIB).build().unwrap();
    let mut block = lease(&fixed, MIB);
    fixed.set_limit(Some(MIB));
    assert!(fixed.alloc(1, 1).is_err() && !block.resize_in_place(2 * MIB));
    fixed.set_limit(None);
    assert!(block.resize_in_place(4 * MIB) && fixed.stats().limit == Some(4 * MIB));
}

#[test]
fn a_pools_limit_changes_while_it_runs() {
    let pool = Pool::builder().build().unwrap();
    let mut blocks = leases(&pool, 8, MIB);
    blocks.truncate(4);
    pool.set_limit(Some(2 * MIB));
    assert!(pool.stats().reserved == 4 * MIB && pool.alloc(MIB, 1).is_err());
    drop(blocks);
    assert_eq!(pool.stats().reserved, 2 * MIB);
    pool.set_limit(None);
    assert_eq!(leases(&pool, 8, MIB).len(), 8);
    pool.check_invariants();
}
