//! A program at its soft limit recovers by itself.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;

use nodalloc::debug::{self, Event};
use nodalloc::reclaim::{self, Phase};
use nodalloc::{Limit, pressure};

use crate::support::*;

const LIMIT: usize = 64 * MIB;

/// With and without timed release.
const SETTINGS: [[(&str, &str); 2]; 2] = [
    [("NODALLOC_SOFT_LIMIT", "64M"), ("NODALLOC_RELEASE_AFTER", "1s")],
    [("NODALLOC_SOFT_LIMIT", "64M"), ("NODALLOC_RELEASE_AFTER", "never")],
];

pub struct Cache(Mutex<VecDeque<Vec<u8>>>);

impl Cache {
    pub const fn new() -> Self {
        Self(Mutex::new(VecDeque::new()))
    }

    pub fn add(&self, total: usize, size: usize) {
        self.0.lock().unwrap().extend((0..total / size).map(|_| patterned(size)));
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().unwrap().iter().map(Vec::len).sum()
    }

    pub fn evict(&self, goal: usize) -> usize {
        let (mut entries, mut freed) = (self.0.lock().unwrap(), 0);
        while freed < goal
            && let Some(entry) = entries.pop_front()
        {
            assert_intact(&entry);
            freed += entry.len();
        }
        freed
    }
}

static CACHE: Cache = Cache::new();

fn register_cache() {
    reclaim::register("cache", Phase::Program, 0, |goal| CACHE.evict(goal)).keep();
}

fn alone_and_among_threads(body: impl Fn()) {
    for settings in SETTINGS {
        isolated(&settings, &body);
        single_threaded(&[settings[1], settings[0]], &body);
    }
}

#[test]
fn a_server_that_sheds_and_evicts_goes_on_serving_and_keeps_most_of_its_cache() {
    alone_and_among_threads(|| {
        register_cache();
        let mut random = Random(1);
        for _ in 0..4000 {
            eventually("pressure ends", || !pressure());
            let size = random.size(10, 18);
            CACHE.add(size, size);
        }
        assert!((LIMIT / 2..LIMIT).contains(&CACHE.bytes()), "{}", CACHE.bytes());
    });
}

#[test]
fn passes_start_short_of_the_limit_and_stop_at_the_low_mark() {
    alone_and_among_threads(|| {
        register_cache();
        CACHE.add(54 * MIB, MIB);
        assert_eq!(CACHE.bytes(), 54 * MIB);
        CACHE.add(6 * MIB, MIB);
        eventually("the pass runs", || CACHE.bytes() <= LIMIT / 10 * 9);
        assert!(CACHE.bytes() >= LIMIT / 4 * 3, "{}", CACHE.bytes());
        assert!(!debug::events().iter().any(|it| matches!(it.event, Event::Pressure { .. })));
    });
}

#[test]
fn a_pass_that_had_nothing_is_asked_again_without_any_growth() {
    static IS_PINNED: AtomicBool = AtomicBool::new(true);
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    alone_and_among_threads(|| {
        CACHE.add(80 * MIB, MIB);
        let evict = |goal| {
            CALLS.fetch_add(1, Relaxed);
            if IS_PINNED.load(Relaxed) { 0 } else { CACHE.evict(goal) }
        };
        reclaim::register("cache", Phase::Program, 0, evict).keep();
        eventually("the pass is tried again", || CALLS.load(Relaxed) >= 3);
        assert!(pressure());
        IS_PINNED.store(false, Relaxed);
        eventually("it reaches the low mark", || CACHE.bytes() <= LIMIT / 5 * 4);
        eventually("pressure ends", || !pressure());
    });
}

#[test]
fn a_later_pass_is_not_asked_for_what_an_earlier_one_has_freed() {
    static PRECIOUS: Cache = Cache::new();
    isolated(&[], || {
        PRECIOUS.add(30 * MIB, MIB);
        CACHE.add(40 * MIB, MIB);
        register_cache();
        reclaim::register("precious", Phase::Program, -1, |goal| PRECIOUS.evict(goal)).keep();
        nodalloc::set_soft_limit(Some(Limit::Bytes(LIMIT)));
        eventually("the passes run", || !pressure() && resident() < LIMIT);
        assert!(PRECIOUS.bytes() >= 29 * MIB);
    });
}

#[test]
fn a_scopes_hook_is_asked_where_there_are_no_passes() {
    alone_and_among_threads(|| {
        let tenant = nodalloc::scope("tenant");
        let _hook = tenant.on_pressure(|goal| CACHE.evict(goal));
        tenant.run(|| CACHE.add(80 * MIB, MIB));
        eventually("the hook makes room", || !pressure());
        assert!(CACHE.bytes() < LIMIT);
    });
}

#[test]
fn without_passes_pressure_ends_while_the_program_only_asks() {
    alone_and_among_threads(|| {
        // The survivors keep every slab, so only a sweep can lower the charge.
        let mut blocks: Vec<_> = (0..80_000).map(|_| patterned(1024)).collect();
        assert!(pressure());
        blocks.retain(|block| block.as_ptr().addr() % (32 << 10) < 1024);
        eventually("pressure ends", || !pressure());
        black_box(blocks);
    });
}

#[test]
fn our_threads_leave_with_the_programs_threads_and_passes() {
    for limit in ["64M", "90%"] {
        let settings = [("NODALLOC_SOFT_LIMIT", limit), ("NODALLOC_RELEASE_AFTER", "never")];
        single_threaded(&settings, || {
            CACHE.add(80 * MIB, MIB);
            black_box(pressure());
            assert_eq!(thread_count(), 1);

            let (stop, stopped) = mpsc::channel::<()>();
            let worker = thread::spawn(move || stopped.recv());
            eventually("the scavenger starts", || thread_count() == 3);
            drop(stop);
            worker.join().unwrap().unwrap_err();
            eventually("it leaves with the worker", || thread_count() == 1);

            let pass = reclaim::register("nothing", Phase::Program, 0, |_| 0);
            assert!(thread_count() > 1);
            drop(pass);
            eventually("it leaves with the pass", || thread_count() == 1);
        });
    }
}
