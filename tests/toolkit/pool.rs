//! The pool and the rounders.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use nodalloc::rounder::{Exact, Geometric, MultipleOf, PowerOfTwo};
use nodalloc::source::System;
use nodalloc::{Backend, Cause, Lease, Misuse, Pool, Rounder, Shared};

use crate::fakes::{Device, lease, leases, scripted};
use crate::{KIB, MIB};

fn exact() -> nodalloc::pool::PoolBuilder<System, Exact> {
    Pool::builder().source(System).rounder(Exact)
}

#[test]
fn powers_of_two() {
    let rounded = [1, 2, 9, 16, 41234, 65535, 65536].map(|size| PowerOfTwo.round(size).unwrap());
    assert_eq!(rounded, [1, 2, 16, 16, 65536, 65536, 65536]);
}

#[test]
fn rounders_bound_their_waste_and_report_overflow() {
    for size in (1..5000).chain((13..usize::BITS - 1).map(|shift| (1 << shift) + 1)) {
        for steps in [1, 3, 8, 1000] {
            let rounded = Geometric::new(steps).round(size).unwrap();
            assert!(rounded >= size && rounded - size <= size / usize::from(steps));
            assert_eq!(Geometric::new(steps).round(rounded), Some(rounded));
        }
        for unit in [1, 24, 256] {
            assert_eq!(MultipleOf::new(unit).round(size), Some(size.div_ceil(unit) * unit));
        }
    }
    let all: [&dyn Rounder; 4] =
        [&PowerOfTwo, &Geometric::default(), &MultipleOf::new(256), &MultipleOf::new(24)];
    assert!(all.iter().all(|rounder| rounder.round(usize::MAX).is_none()));
}

#[test]
fn buffers_have_no_header() {
    let pool = Pool::builder().rounder(PowerOfTwo).build().unwrap();
    let _buffer = lease(&pool, MIB);
    assert_eq!(pool.stats().reserved, MIB);
}

#[test]
fn the_least_recently_used_goes_first() {
    let pool = exact().max_idle_buffers(2).build().unwrap();
    [16, 16, 4, 2, 4, 2].into_iter().for_each(|size| drop(lease(&pool, size)));
    let counts = pool.counts();
    assert_eq!((counts.hits, counts.puts, counts.misses, counts.evictions), (3, 6, 3, 1));
    assert_eq!((pool.clear(), pool.stats().reserved), (4 + 2, 0));
}

#[test]
fn the_room_grows_until_evictions_stop_and_shrinks_again() {
    let pool = exact().max_idle_buffers(2).auto_resize(true).build().unwrap();
    let rounds = |rounds: usize, sizes: usize| {
        (0..rounds * sizes).for_each(|at| drop(lease(&pool, 32 << (at % sizes))))
    };
    rounds(21, 10);
    let settled = pool.counts();
    rounds(100, 10);
    assert!(settled.max_idle_buffers >= 10);
    assert_eq!(
        (pool.counts().evictions, pool.counts().misses),
        (settled.evictions, settled.misses)
    );
    rounds(5000, 1);
    assert_eq!((pool.counts().max_idle_buffers, pool.counts().idle_buffers), (2, 2));
}

#[test]
fn resizing_keeps_under_the_byte_cap() {
    let pool = exact().max_idle_bytes(8 * MIB).build().unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    (0..40_000).for_each(|_| drop(lease(&pool, random.usize(1..=64 * KIB))));
    assert!((7 * MIB..=8 * MIB + 64 * KIB).contains(&pool.stats().peak_reserved));
    pool.check_invariants();
}

#[test]
fn without_room_every_call_passes_through() {
    let pool = exact().max_idle_buffers(0).build().unwrap();
    (0..5).for_each(|_| drop(lease(&pool, 64)));
    assert_eq!((pool.counts().hits, pool.counts().misses, pool.stats().reserved), (0, 5, 0));
}

#[test]
fn an_oversized_buffer_evicts_nothing() {
    let pool = exact().max_idle_bytes(KIB).build().unwrap();
    [100, 2 * KIB].into_iter().for_each(|size| drop(lease(&pool, size)));
    assert_eq!(pool.stats().cached, 100);
}

#[test]
fn a_failing_source_gets_the_idle_buffers_and_one_more_try() {
    let broken = AtomicBool::new(false);
    let pool = Pool::builder().source(scripted(|_, _| !broken.load(SeqCst))).build().unwrap();
    drop(leases(&pool, 3, KIB));
    broken.store(true, SeqCst);
    pool.source().calls.store(0, SeqCst);
    assert!(matches!(pool.alloc(MIB, 1).unwrap_err().cause, Cause::Refused(_)));
    assert_eq!((pool.stats().reserved, pool.source().calls.load(SeqCst)), (0, 1 + 3 + 1));
}

#[test]
fn the_limit_evicts_then_runs_hooks_then_fails() {
    let held = Arc::new(Mutex::new(None));
    let hook_held = Arc::downgrade(&held);
    let let_go =
        move |_| hook_held.upgrade().and_then(|it| it.lock().unwrap().take()).map_or(0, |_| 600);
    let pool = Shared::new(exact().limit(1000).reclaim("held", let_go).build().unwrap());
    drop(lease(&pool, 700));
    *held.lock().unwrap() = Some(Lease::new(pool.clone(), 600, 1).unwrap());
    let _second = lease(&pool, 500);
    assert!(held.lock().unwrap().is_none());
    assert_eq!(pool.alloc(501, 1).unwrap_err().cause, Cause::Limit);
    assert_eq!(pool.alloc(1001, 1).unwrap_err().cause, Cause::TooLarge);
    assert_eq!(pool.stats().peak_reserved, 700);
}

#[test]
fn misuse_is_named_without_touching_memory() {
    let pool = Pool::builder().source(Device::default()).build().unwrap();
    let address = lease(&pool, 100).address();
    // SAFETY: no live buffer starts at either address.
    let outcomes = unsafe { [pool.free(address), pool.free(8)] };
    assert_eq!(outcomes, [Err(Misuse::DoubleFree(address)), Err(Misuse::Foreign(8))]);
    assert_eq!(pool.counts().idle_buffers, 1);
}

#[test]
fn buffers_that_take_turns_are_not_idle() {
    let pool = exact().build().unwrap();
    [100, 200, 400].into_iter().for_each(|size| drop(lease(&pool, size)));
    assert_eq!(pool.take_idle(), 0);
    [100, 400].into_iter().for_each(|size| drop(lease(&pool, size)));
    assert_eq!((pool.take_idle(), pool.evict(1)), (200, 200));
}
