//! Arenas count beside the heap, for limits, pressure, statistics and passes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use allocator_api2::vec::Vec as VecIn;
use nodalloc::reclaim::{self, Phase};
use nodalloc::{Bfc, Limit, pressure, stats};

use crate::support::*;

const NEVER: (&str, &str) = ("NODALLOC_RELEASE_AFTER", "never");

static ARENA: LazyLock<Bfc> = LazyLock::new(|| Bfc::builder().name("join").build().unwrap());

type Block = VecIn<u8, &'static Bfc>;

/// Up to `mib` written blocks of 1 MiB.
fn take(mib: usize) -> Vec<Block> {
    let block = |_| {
        let mut block = Block::new_in(&*ARENA);
        block.try_reserve_exact(MIB).ok()?;
        block.spare_capacity_mut().iter_mut().step_by(4096).for_each(|byte| _ = byte.write(1));
        Some(block)
    };
    let mut blocks = Vec::with_capacity(mib);
    blocks.extend((0..mib).map_while(block));
    blocks
}

#[test]
fn an_arena_is_refused_raises_pressure_shows_in_statistics_and_is_trimmed() {
    single_threaded(&[("NODALLOC_LIMIT", "128M"), ("NODALLOC_SOFT_LIMIT", "100M"), NEVER], || {
        let blocks = take(512);
        assert!((124..=128).contains(&blocks.len()), "{}", blocks.len());
        assert!(pressure() && resident() < 140 * MIB);
        assert!(Vec::<u8>::new().try_reserve(8 * MIB).is_err());
        let stats = stats();
        assert!(stats.total.charged >= blocks.len() * MIB);
        let [arena] = &*stats.arenas else { panic!("{:?}", stats.arenas) };
        assert_eq!((arena.name.as_str(), arena.memory.in_use), ("join", blocks.len() * MIB));

        nodalloc::set_soft_limit(None);
        drop(blocks);
        assert!(nodalloc::trim() >= 124 * MIB);
        assert!(resident() < 12 * MIB && nodalloc::stats().total.charged < 4 * MIB);
    });
}

#[test]
fn the_soft_limit_releases_an_arenas_free_memory_while_the_heap_is_not_used() {
    let body = || {
        let mut blocks = take(160);
        assert!(pressure());
        blocks.clear();
        eventually("pressure ends", || !pressure());
        eventually("the pages go", || resident() < 128 * MIB);
    };
    isolated(&[("NODALLOC_SOFT_LIMIT", "128M"), NEVER], body);
    single_threaded(&[NEVER, ("NODALLOC_SOFT_LIMIT", "128M")], body);
}

#[test]
fn the_program_is_not_asked_for_what_an_arena_can_release() {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    isolated(&[NEVER], || {
        let _held = patterned(40 * MIB);
        drop(take(100));
        reclaim::register("cache", Phase::Program, 0, |goal| ASKED.fetch_add(goal, Relaxed)).keep();
        assert!(stats().total.charged > 128 * MIB);
        nodalloc::set_soft_limit(Some(Limit::Bytes(128 * MIB)));
        eventually("the arena's pages go", || !pressure() && resident() < 64 * MIB);
        assert_eq!(ASKED.load(Relaxed), 0);
    });
}

#[test]
fn a_cache_in_an_arena_is_evicted_down_to_the_low_mark() {
    static CACHE: Mutex<Vec<Block>> = Mutex::new(Vec::new());
    isolated(&[("NODALLOC_SOFT_LIMIT", "128M"), NEVER], || {
        let evict = |goal: usize| {
            let mut cache = CACHE.lock().unwrap();
            (0..goal.div_ceil(MIB)).map_while(|_| cache.pop()).count() * MIB
        };
        reclaim::register("cache", Phase::Program, 0, evict).keep();
        let blocks = take(160);
        *CACHE.lock().unwrap() = blocks;
        eventually("the cache shrinks", || !pressure() && resident() < 115 * MIB);
        assert!(CACHE.lock().unwrap().len() >= 96);
    });
}
