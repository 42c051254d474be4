//! An arena for each query, inside one for the engine.

use std::thread;

use allocator_api2::vec;
use nodalloc::{Bfc, Cause, Lease, Pool, Within};

use crate::fakes::{lease, leases};
use crate::{KIB, MIB};

fn engine(limit: usize) -> Bfc {
    Bfc::builder().name("engine").limit(limit).build().unwrap()
}

fn query(engine: &Bfc) -> Bfc<Within<&Bfc>> {
    Bfc::builder().name("query").source(Within(engine)).build().unwrap()
}

#[test]
fn small_queries_take_little_of_the_engine() {
    let engine = engine(256 * MIB);
    let queries = Vec::from_iter((0..1024).map(|_| query(&engine)));
    queries.iter().for_each(|query| _ = query.alloc(KIB, 8).unwrap());
    assert_eq!(engine.stats().in_use, 1024 * 16 * KIB);
    drop(queries);
    assert_eq!(engine.stats().in_use, 0);
}

#[test]
fn one_vec_reaches_the_whole_limit() {
    for has_sibling in [false, true] {
        let engine = engine(256 * MIB);
        let limited = Bfc::builder().limit(16 * MIB).source(Within(&engine)).build().unwrap();
        let (mut rows, sibling) =
            (vec::Vec::<u8, _>::with_capacity_in(1, &limited), query(&engine));
        if has_sibling {
            drop(lease(&sibling, KIB));
        }
        while rows.try_reserve(rows.capacity() + 1).is_ok() {}
        assert_eq!(rows.capacity(), 16 * MIB);
        assert!(limited.stats().peak_reserved <= 16 * MIB);
        limited.check_invariants();
    }
}

#[test]
fn what_a_query_has_freed_goes_to_its_sibling_or_the_engine() {
    let engine = engine(64 * MIB);
    let (first, second) = (query(&engine), query(&engine));
    drop(leases(&first, 64, MIB));
    drop(lease(&second, 64 * MIB));
    let survivor = leases(&first, 60, MIB).swap_remove(0);
    assert_eq!(lease(&engine, 63 * MIB).size(), 63 * MIB);
    assert_eq!(first.stats().reserved, survivor.size());
}

#[test]
fn pools_and_deeper_arenas_give_back_too_but_fixed_ones_do_not() {
    let engine = engine(8 * MIB);
    let tenant = query(&engine);
    let pool = Pool::builder().source(Within(&tenant)).build().unwrap();
    drop(leases(&pool, 7, MIB));
    drop(lease(&engine, 8 * MIB));
    let fixed = Bfc::builder().fixed(MIB).source(Within(&engine)).build().unwrap();
    assert!(engine.alloc(8 * MIB, 1).is_err() && fixed.stats().reserved == MIB);
}

#[test]
fn a_leaked_query_gives_back_to_an_engine_that_has_moved() {
    let engine = engine(8 * MIB);
    let leaked = query(&engine);
    drop(lease(&leaked, 8 * MIB));
    std::mem::forget(leaked);
    let moved = Box::new(engine);
    assert!(moved.alloc(8 * MIB, 1).is_ok());
}

#[test]
fn the_error_gives_the_engines_figures() {
    let engine = engine(8 * MIB);
    let (_other, query) = (lease(&engine, 6 * MIB), query(&engine));
    let error = query.alloc(3 * MIB, 8).unwrap_err();
    assert_eq!(error.cause, Cause::Outer { in_use: 6 * MIB, limit: 8 * MIB });
    let text = error.to_string();
    assert!(text.contains("the outer arena has no room (6 MiB of 8 MiB taken)"), "{text}");
}

#[test]
fn growing_ahead_does_not_run_the_engines_hooks() {
    let engine = Bfc::builder().limit(5 * MIB).reclaim("spill", |_| panic!("it has room"));
    let engine = engine.build().unwrap();
    assert_eq!(leases(&query(&engine), 5, MIB).len(), 5);
}

#[test]
fn a_new_arena_shows_nothing_of_the_one_whose_tables_it_got() {
    let engine = engine(8 * MIB);
    for round in 1..50 {
        let (query, pool) =
            (query(&engine), Pool::builder().source(Within(&engine)).build().unwrap());
        assert!(query.inventory().pieces.is_empty() && pool.inventory().pieces.is_empty());
        for number in 0..round {
            let blocks = (lease(&query, number * 100), lease(&pool, number * 100));
            (number % 3 != 1).then(|| std::mem::forget(blocks));
        }
        assert_eq!(query.stats().allocations, round as u64);
        query.check_invariants();
        pool.check_invariants();
    }
    assert_eq!(engine.stats().in_use, 0);
}

#[test]
fn queries_that_take_memory_from_each_other_keep_their_bytes() {
    fn bytes<'a>(block: &'a mut Lease<&Bfc<Within<&Bfc>>>) -> &'a mut [u8] {
        // SAFETY: the block is live host memory, which its mapping has initialised.
        unsafe { std::slice::from_raw_parts_mut(block.address() as *mut u8, block.size()) }
    }
    let engine = engine(MIB);
    let work = |mark: u8| {
        let mut random = fastrand::Rng::with_seed(mark.into());
        for _ in 0..100 {
            let (query, mut blocks) = (query(&engine), Vec::new());
            for _ in 0..40 {
                if let Ok(mut block) = Lease::new(&query, random.usize(1..100 * KIB), 8) {
                    block.resize_in_place(random.usize(1..150 * KIB));
                    bytes(&mut block).fill(mark);
                    blocks.push(block);
                }
                for mut block in blocks.extract_if(.., |_| random.u8(..4) == 0) {
                    assert!(bytes(&mut block).iter().step_by(128).all(|&byte| byte == mark));
                }
            }
            query.check_invariants();
        }
    };
    thread::scope(|scope| (1..=4).for_each(|mark| _ = scope.spawn(move || work(mark))));
    engine.check_invariants();
    assert_eq!(engine.stats().in_use, 0);
}
