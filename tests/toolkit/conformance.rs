//! The model's operations, at random, on each kind of allocator.

use std::sync::atomic::Ordering::SeqCst;

use nodalloc::bfc::Core;
use nodalloc::rounder::{Exact, Geometric, MultipleOf, PowerOfTwo};
use nodalloc::source::{Lent, System};
use nodalloc::{Bfc, Pool, Within};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::fakes::{Call, scripted};
use crate::model::{Op, run};
use crate::{KIB, MIB};

fn ops() -> impl Strategy<Value = Vec<Op>> {
    vec(any::<u8>(), 0..750).prop_map(|bytes| Op::decode(&bytes))
}

fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 32, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_growing_arena_never_fails(ops in ops()) {
        let arena = Bfc::builder().build().unwrap();
        assert_eq!(run(&arena, &MultipleOf::default(), &ops), 0);
        arena.trim();
        assert_eq!(arena.stats().reserved, 0);
    }

    #[test]
    fn an_arena_with_an_odd_limit_and_exact_sizes(ops in ops(), limit in 1..8 * MIB) {
        run(&Bfc::builder().limit(limit).rounder(Exact).build().unwrap(), &Exact, &ops);
    }

    #[test]
    fn a_fixed_arena_ends_as_one_chunk(ops in ops()) {
        let arena = Bfc::builder().fixed(4 * MIB).rounder(Geometric::new(4)).build().unwrap();
        run(&arena, &Geometric::new(4), &ops);
        assert_eq!(arena.stats().largest_free_block, 4 * MIB);
    }

    #[test]
    fn an_arena_over_other_kinds_of_source(ops in ops(), merges: bool, large_pages: bool) {
        let mut source = scripted(|_, _| true);
        source.merges = merges;
        source.page = source.page.max(if large_pages { 64 * KIB } else { 16 * KIB });
        let arena = Bfc::builder().limit(16 * MIB).source(source).build().unwrap();
        run(&arena, &MultipleOf::default(), &ops);
    }

    #[test]
    fn an_arena_in_a_lent_buffer(ops in ops(), skipped in 0..100usize) {
        let mut buffer = Box::<[u8]>::new_uninit_slice(MIB);
        let arena = Bfc::builder().source(Lent::new(&mut buffer[skipped..])).rounder(MultipleOf::new(24));
        run(&arena.build().unwrap(), &MultipleOf::new(24), &ops);
    }

    #[test]
    fn a_pool_never_fails(ops in ops()) {
        assert_eq!(run(&Pool::builder().build().unwrap(), &Geometric::default(), &ops), 0);
    }

    #[test]
    fn a_tight_pool(ops in ops(), buffers in 0..6usize, resizes: bool) {
        let pool = Pool::builder().source(System).rounder(PowerOfTwo).limit(6 * MIB);
        let pool = pool.max_idle_buffers(buffers).max_idle_bytes(MIB).auto_resize(resizes);
        run(&pool.build().unwrap(), &PowerOfTwo, &ops);
    }

    #[test]
    fn a_pool_within_an_arena(ops in ops()) {
        let arena = Bfc::builder().limit(8 * MIB).build().unwrap();
        run(&Pool::builder().source(Within(&arena)).rounder(Exact).build().unwrap(), &Exact, &ops);
        assert_eq!(arena.stats().in_use, 0);
    }

    #[test]
    fn the_core_takes_a_hole_close_to_the_best(
        holes in vec(1..40_000usize, 1..200),
        size in 1..40_000usize,
    ) {
        let mut core = Core::new(holes.iter().map(|hole| hole + 1).sum()).unwrap();
        let mut walled = |size| (core.allocate(size, 1).unwrap(), core.allocate(1, 1).unwrap()).0;
        let slots = Vec::from_iter(holes.iter().map(|&hole| walled(hole)));
        let offsets = Vec::from_iter(slots.iter().map(|slot| slot.offset()));
        slots.into_iter().for_each(|slot| core.free(slot).unwrap());
        let taken = core.allocate(size, 1).map(|slot| holes[offsets.binary_search(&slot.offset()).unwrap()]);
        let best = holes.iter().copied().filter(|&hole| hole >= size).min();
        assert_eq!(taken.is_some(), best.is_some());
        assert!(taken <= best.map(|best| best + best / 16));
        core.check_invariants();
    }
}

/// Runs one trace again and again. Each time the source fails at another call, once or from then on.
fn fail_at_each_call(
    trial: impl Fn(&(dyn Fn(usize, Call) -> bool + Sync), &[Op]) -> (usize, usize),
) {
    let bytes = vec(any::<u8>(), 300).new_tree(&mut TestRunner::new(seeded())).unwrap().current();
    let mut ops = Op::decode(&bytes);
    ops.extend([Op::Allocate { size: 3 * MIB, align: 64 }, Op::Free(0), Op::Release(usize::MAX)]);
    let (calls, failures) = trial(&|_, _| true, &ops);
    assert!(calls > 10 && failures == 0);
    let mut failures = 0;
    for broken in 0..calls {
        trial(&|call, _| call != broken, &ops);
        failures += trial(&|call, _| call < broken, &ops).1;
    }
    assert!(failures > 0);
}

#[test]
fn an_arena_survives_a_source_that_fails_at_each_call() {
    fail_at_each_call(|allows, ops| {
        let arena = Bfc::builder().source(scripted(allows)).build().unwrap();
        let failures = run(&arena, &MultipleOf::default(), ops);
        (arena.source().calls.load(SeqCst), failures)
    });
}

#[test]
fn a_pool_survives_a_source_that_fails_at_each_call() {
    fail_at_each_call(|allows, ops| {
        let pool = Pool::builder().source(scripted(allows)).build().unwrap();
        let failures = run(&pool, &Geometric::default(), ops);
        (pool.source().calls.load(SeqCst), failures)
    });
}
