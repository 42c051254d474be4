//! Forks at moments that the global allocator's own tests cannot reach.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use nodalloc::{Answer, Backend, Config, Factory, NumaAlloc, ProcessState};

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
