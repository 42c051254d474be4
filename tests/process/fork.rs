//! Forks at moments that the global allocator's own tests cannot reach.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use nodalloc::{
    Answer, Backend, Bfc, Config, Factory, NumaAlloc, OwnedBackend, ProcessState, Tracking,
};

use crate::support::{eventually, isolated, passes_in_fork};

const LARGE: Layout = Layout::new::<[u8; 1 << 20]>();

fn allocates(heap: &NumaAlloc) -> bool {
    // SAFETY: the size is not zero.
    !unsafe { heap.alloc(LARGE) }.is_null()
}

#[test]
fn a_fork_waits_for_another_threads_start_up() {
    static IS_STARTING: AtomicBool = AtomicBool::new(false);
    const SLOW: Factory = Factory::new("slow", 999, |_| None).accepting(|_| {
        IS_STARTING.store(true, Relaxed);
        thread::sleep(Duration::from_millis(200));
        Answer::Decline("it has slept")
    });
    static HEAP: NumaAlloc = NumaAlloc::with(Config::new().factories(&[SLOW]));
    isolated(&[], || {
        let starter = thread::spawn(|| allocates(&HEAP));
        eventually("start-up begins", || IS_STARTING.load(Relaxed));
        assert!(passes_in_fork(|| assert!(allocates(&HEAP))));
        assert!(starter.join().unwrap());
    });
}

#[test]
fn a_factory_may_fork() {
    const FORKING: Factory = Factory::new("forking", 999, |_| None).accepting(|_| {
        assert!(passes_in_fork(|| {}));
        Answer::Decline("it has forked")
    });
    static HEAP: NumaAlloc = NumaAlloc::with(Config::new().factories(&[FORKING]));
    isolated(&[], || assert!(allocates(&HEAP)));
}

#[test]
fn a_child_can_use_a_nodes_allocator_that_another_thread_was_using() {
    isolated(&[], || {
        let (state, stop) = (ProcessState::global(), AtomicBool::new(false));
        let node = state.allocator(state.topology().home_node()).unwrap();
        // SAFETY: the block has just been supplied with this layout.
        let cycle = || unsafe { node.take_back(node.supply(LARGE).unwrap().start, LARGE) };
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    cycle();
                }
            });
            let child = || (cycle(), assert!(allocates(&NumaAlloc::new()))).1;
            let all_passed = (0..100).all(|_| passes_in_fork(child));
            stop.store(true, Relaxed);
            assert!(all_passed);
        });
    });
}

#[test]
fn heaps_may_share_one_arena() {
    static ARENA: LazyLock<Tracking<Bfc>> =
        LazyLock::new(|| Tracking::new(Bfc::builder().build().unwrap()));
    const SHARING: Factory = Factory::new("sharing", 999, |_| OwnedBackend::new(&*ARENA));
    static HEAP: NumaAlloc = NumaAlloc::with(Config::new().factories(&[SHARING]));
    isolated(&[], || {
        // Sampled blocks have a heap of their own.
        let both_allocate = || allocates(&HEAP) && nodalloc::scope("a").run(|| allocates(&HEAP));
        assert!(both_allocate() && ARENA.stats().in_use >= 2 * LARGE.size());
        // SAFETY: the call has no preconditions. It keeps a deadlock from hanging the tests.
        unsafe { libc::alarm(60) };
        assert!(passes_in_fork(|| assert!(both_allocate())) && both_allocate());
    });
}

#[test]
fn a_child_can_list_and_use_arenas_that_another_thread_was_using() {
    isolated(&[], || {
        let (engine, stop) = (Bfc::builder().build().unwrap(), AtomicBool::new(false));
        let query = || {
            let arena = Bfc::builder().source(nodalloc::Within(&engine)).build().unwrap();
            arena.alloc(100_000, 8).unwrap();
            assert!(nodalloc::stats().arenas.len() >= 2);
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    query();
                }
            });
            let all_passed = (0..100).all(|_| passes_in_fork(|| (query(), engine.trim()).0));
            stop.store(true, Relaxed);
            assert!(all_passed);
        });
    });
}
