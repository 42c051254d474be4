//! Hard limits, the soft limit and the program's own passes.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};
use std::thread;

use nodalloc::Limit;
use nodalloc::debug::{self, Event};
use nodalloc::reclaim::{self, Pass, Phase};

use crate::support::*;

/// Allocates blocks of `size` until one is refused.
fn fill(size: usize) -> Vec<Vec<u8>> {
    let mut blocks = Vec::with_capacity(40_000);
    loop {
        let mut block = Vec::new();
        if block.try_reserve_exact(size).is_err() {
            return blocks;
        }
        block.resize(size, size as u8 | 1);
        assert!(blocks.len() < blocks.capacity(), "the limit was not kept");
        blocks.push(block);
    }
}

#[test]
fn a_limit_refuses_cleanly_and_later_calls_work() {
    for backend in BACKENDS {
        for variable in ["NODALLOC_LIMIT", "NODALLOC_NODE_LIMIT"] {
            let variables =
                [("NODALLOC_BACKEND", backend), (variable, "64M"), ("NODALLOC_LOG", "1")];
            let log = isolated(&variables, || {
                for (size, most) in [(MIB, 64), (4096, 68), (128 << 10, 64), (MIB, 64)] {
                    let blocks = fill(size);
                    let bytes = blocks.len() * size;
                    blocks.iter().for_each(|block| assert_intact(block));
                    drop(blocks);
                    assert!((most - 4) * MIB <= bytes && bytes <= most * MIB, "{size}: {bytes}");
                }
            });
            assert!(
                log.is_none_or(|log| log.contains("limit is reached") && log.contains("64 MiB"))
            );
        }
    }
}

#[test]
fn an_error_can_be_formatted_at_the_limit() {
    for size in [40_000, 30_000, 5000, 1000] {
        isolated(&[("NODALLOC_LIMIT", "32M"), ("SIZE", &size.to_string())], || {
            for _ in 0..3 {
                let _blocks = fill(size);
                let error = Vec::<u8>::new().try_reserve(MIB).unwrap_err();
                let line = |width| format!("{error} {:width$}", "");
                let lines: Vec<String> = (0..200).map(line).collect();
                assert!(lines[199].starts_with("memory allocation failed"));
            }
        });
    }
}

#[test]
fn released_pages_between_survivors_count_for_no_limit_until_they_are_used_again() {
    isolated(&[("NODALLOC_LIMIT", "64M"), ("NODALLOC_SOFT_LIMIT", "48M")], || {
        let mut survivors = fill(2048);
        survivors.retain(|block| block.as_ptr().addr().is_multiple_of(64 << 10));
        eventually("the pages go", || {
            (nodalloc::trim(), nodalloc::stats()).1.total.charged < 6 * MIB
        });
        assert!(!nodalloc::pressure());
        let large = black_box(Vec::<u8>::with_capacity(56 * MIB));
        let small = fill(2048).len() * 2048;
        assert!(small < 10 * MIB, "{small}");
        drop((survivors, large));
        eventually("all is credited", || {
            (nodalloc::trim(), nodalloc::stats()).1.total.charged < MIB
        });
    });
}

#[test]
fn a_block_can_shrink_at_the_limit() {
    for backend in BACKENDS {
        isolated(&[("NODALLOC_BACKEND", backend), ("NODALLOC_LIMIT", "64M")], || {
            let (mut block, _rest) = (patterned(30 * MIB), fill(MIB));
            block.truncate(10 * MIB);
            block.shrink_to_fit();
            assert_intact(&block);
        });
    }
}

#[test]
fn pressure_ends_once_the_caches_that_caused_it_are_idle() {
    let variables = [("NODALLOC_SOFT_LIMIT", "16M"), ("NODALLOC_RELEASE_AFTER", "50ms")];
    let cause_pressure = || {
        // The few blocks that stay in the cache each keep a slab.
        let mut blocks: Vec<_> = (0..400_000).map(|_| Some(Box::new([1u8; 64]))).collect();
        (0..1000).for_each(|at| blocks[at..].iter_mut().step_by(1000).for_each(|it| *it = None));
    };
    single_threaded(&variables, || {
        cause_pressure();
        eventually("light work ends it", || !black_box(vec![nodalloc::pressure(); 2000])[0]);
    });
    isolated(&[variables[1], variables[0]], || {
        cause_pressure();
        eventually("the scavenger ends it", || !nodalloc::pressure());
    });
}

#[test]
fn a_parked_threads_cache_is_taken_before_a_request_fails() {
    isolated(&[("NODALLOC_LIMIT", "64M"), ("NODALLOC_RELEASE_AFTER", "never")], || {
        let parked = Barrier::new(5);
        thread::scope(|scope| {
            for seed in 0..4 {
                let parked = &parked;
                scope.spawn(move || {
                    (0..8).for_each(|_| drop(Random(seed).blocks(6 * MIB, 10, 17)));
                    parked.wait();
                    parked.wait();
                });
            }
            parked.wait();
            let held = nodalloc::stats().total.charged;
            let reserved = Vec::<u8>::new().try_reserve_exact(61 * MIB);
            parked.wait();
            assert!(held > 4 * MIB, "the caches hold only {held}");
            reserved.unwrap();
        });
    });
}

#[test]
fn the_soft_limit_fails_nothing_and_runs_the_programs_passes_elsewhere() {
    static CACHE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    isolated(&[], || {
        let allocating_thread = thread::current().id();
        let evict = move |goal: usize| {
            assert!(goal > 0 && thread::current().id() != allocating_thread);
            std::mem::take(&mut *CACHE.lock().unwrap()).len() * MIB
        };
        reclaim::register("cache", Phase::Program, 0, evict).keep();
        nodalloc::set_soft_limit(Some(Limit::Bytes(24 * MIB)));
        // The pass needs this lock, so it would deadlock inside one of these allocations.
        let mut cache = CACHE.lock().unwrap();
        for count in 1..=48 {
            cache.push(patterned(MIB));
            assert!(if count < 20 {
                !nodalloc::pressure()
            } else {
                count < 25 || nodalloc::pressure()
            });
        }
        drop(cache);
        eventually("the pass empties the cache", || !nodalloc::pressure() && resident() < 28 * MIB);
        assert!(CACHE.lock().unwrap().is_empty());
    });
}

#[test]
fn the_soft_limit_can_be_set_below_what_is_in_use_and_removed() {
    single_threaded(&[("NODALLOC_SOFT_LIMIT", "90%")], || {
        let _block = patterned(16 * MIB);
        assert!(!nodalloc::pressure() && nodalloc::stats().soft_limit.unwrap() > 64 * MIB);
        nodalloc::set_soft_limit(Some(Limit::Bytes(8 * MIB)));
        assert!(nodalloc::pressure());
        assert_eq!(thread_count(), 1);
        nodalloc::set_soft_limit(None);
        assert!(!nodalloc::pressure());
    });
}

#[test]
fn passes_run_by_phase_and_priority_and_say_what_they_did() {
    struct Idle;
    impl Pass for Idle {
        fn run(&self, _: usize) -> usize {
            unreachable!("a skipped pass ran")
        }
        fn skip(&self) -> Option<&'static str> {
            Some("the cache is empty")
        }
    }
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let log = isolated(&[("NODALLOC_LOG", "3")], || {
        let _kept = [
            reclaim::register("late", Phase::Regions, 0, |_| 1),
            reclaim::register("between", Phase::Caches, 150, Idle),
            reclaim::register("second", Phase::Program, 1, |_| patterned(5000).len()),
            reclaim::register("first\nline", Phase::Program, 2, |_| 0),
        ];
        drop(reclaim::register("removed", Phase::Program, 9, |_| CALLS.fetch_add(1, Relaxed)));
        let from = debug::events().last().unwrap().sequence + 1;
        nodalloc::trim();
        let passes =
            debug::events_since(from).into_iter().filter_map(|record| match record.event {
                Event::PassRan { pass, .. } | Event::PassSkipped { pass, .. } => {
                    Some(pass.to_string())
                }
                _ => None,
            });
        let expected = "first\\nline, second, thread caches, between, stashes, free memory, \
                        slab pages, regions, late";
        assert_eq!(passes.collect::<Vec<_>>().join(", "), expected);
        assert_eq!(CALLS.load(Relaxed), 0);
    });
    for line in [
        "pass between skipped: the cache is empty",
        "pass second (trim): freed 4.9 KiB in ",
        "memory map before reclaiming",
        "memory map after reclaiming",
        " in use\n",
    ] {
        assert!(log.as_ref().is_none_or(|log| log.contains(line)), "{line}: {log:?}");
    }
}

#[test]
fn a_pass_may_trim() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    isolated(&[], || {
        let pass = |_| CALLS.fetch_add(1, Relaxed) + nodalloc::trim();
        let _kept = reclaim::register("trims", Phase::Program, 0, pass);
        nodalloc::trim();
        assert_eq!(CALLS.load(Relaxed), 1);
    });
}
