//! Threads: waiting for memory, releases in progress, and what a forked child is left with.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::Duration;

use allocator_api2::alloc::Allocator;
use allocator_api2::vec::Vec;
use nodalloc::{Backend, Bfc, Cause, Pool};

use crate::fakes::{Call, lease, scripted};
use crate::{KIB, MIB};

#[test]
fn three_threads_take_turns_with_room_for_two() {
    // Without a deadline, a missed wake-up would hang.
    let arena = Bfc::builder().limit(2 * MIB).retry_for(Duration::MAX).build().unwrap();
    let turn = |_| (lease(&arena, MIB), thread::yield_now()).1;
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| (0..300).for_each(turn)))));
    assert_eq!((arena.stats().allocations, arena.stats().in_use), (900, 0));
}

#[test]
fn waiting_ends_at_the_deadline_and_a_back_end_never_waits() {
    let arena = Bfc::builder().fixed(MIB).retry_for(Duration::from_millis(20)).build().unwrap();
    let _all = lease(&arena, MIB);
    assert_eq!(arena.alloc(1, 1).unwrap_err().cause, Cause::Limit);

    let arena = Bfc::builder().fixed(MIB).retry_for(Duration::MAX).build().unwrap();
    let _all = lease(&arena, MIB);
    assert!(arena.supply(std::alloc::Layout::new::<u8>()).is_none());
}

/// Stops the first thread that makes a certain call, until it is let go.
struct Gate {
    armed: AtomicBool,
    arrived: Barrier,
    opened: Barrier,
}

impl Gate {
    fn new() -> Self {
        Self { armed: true.into(), arrived: Barrier::new(2), opened: Barrier::new(2) }
    }

    fn pass(&self, stops: bool) -> bool {
        if stops && self.armed.swap(false, SeqCst) {
            self.arrived.wait();
            self.opened.wait();
        }
        true
    }
}

#[test]
fn a_release_in_progress_neither_blocks_nor_fails_a_request() {
    let gate = Gate::new();
    let source = scripted(|_, call| gate.pass(call == Call::Discard));
    let arena = Bfc::builder().fixed(32 * MIB).source(source).build().unwrap();
    drop(lease(&arena, 32 * MIB));
    thread::scope(|scope| {
        scope.spawn(|| arena.trim());
        gate.arrived.wait();
        drop(lease(&arena, MIB));
        arena.check_invariants();
        let whole = scope.spawn(|| arena.alloc(32 * MIB, 1));
        thread::sleep(Duration::from_millis(20));
        let waited = !whole.is_finished();
        gate.opened.wait();
        assert!(whole.join().unwrap().is_ok() && waited);
    });
}

#[test]
fn a_region_on_its_way_does_not_fail_another_request() {
    let gate = Gate::new();
    let source = scripted(|_, call| gate.pass(matches!(call, Call::Acquire(_))));
    let arena = Bfc::builder().limit(2 * MIB).source(source).build().unwrap();
    thread::scope(|scope| {
        let first = scope.spawn(|| arena.alloc(MIB, 1));
        gate.arrived.wait();
        let second = scope.spawn(|| arena.alloc(MIB, 1));
        thread::sleep(Duration::from_millis(20));
        gate.opened.wait();
        assert!(first.join().unwrap().is_ok() && second.join().unwrap().is_ok());
    });
}

#[test]
fn a_source_may_allocate_from_its_own_arena() {
    type Hook = fn(usize, Call) -> bool;
    static ARENA: OnceLock<Bfc<crate::fakes::Scripted<Hook>>> = OnceLock::new();
    let reenter: Hook = |call, _| call > 0 || ARENA.wait().alloc(KIB, 1).is_ok();
    let arena = ARENA.get_or_init(|| Bfc::builder().source(scripted(reenter)).build().unwrap());
    assert!(arena.alloc(MIB, 1).is_ok());
    assert_eq!(arena.stats().in_use, MIB + KIB);
    arena.check_invariants();
}

/// Forks with the locks of `backend` held, after `meanwhile`. Says whether the child could allocate.
#[cfg(target_os = "linux")]
fn a_child_gets(size: usize, backend: &impl Backend, meanwhile: impl FnOnce()) -> bool {
    use nodalloc::ForkPhase;
    let (layout, mut status) = (std::alloc::Layout::from_size_align(size, 1).unwrap(), -1);
    // SAFETY: the phases are in order, and the child leaves without unwinding.
    unsafe {
        backend.on_fork(ForkPhase::Before);
        meanwhile();
        let child = libc::fork();
        if child == 0 {
            libc::alarm(5);
            backend.on_fork(ForkPhase::Child);
            libc::_exit(backend.supply(layout).is_none().into());
        }
        backend.on_fork(ForkPhase::Parent);
        libc::waitpid(child, &mut status, 0);
    }
    status == 0
}

#[test]
#[cfg(target_os = "linux")]
fn a_child_forked_in_mid_release_or_mid_growth_has_all_the_room() {
    for stop_at in [Call::Discard, Call::Acquire(8 * MIB)] {
        let gate = Gate::new();
        let source = scripted(|_, call| gate.pass(call == stop_at));
        let arena = Bfc::builder().limit(8 * MIB).source(source).build().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| (drop(lease(&arena, 8 * MIB)), arena.release_pages(usize::MAX)));
            gate.arrived.wait();
            let has_room = a_child_gets(8 * MIB, &arena, || {});
            gate.opened.wait();
            assert!(has_room, "{stop_at:?}");
        });
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_thread_that_had_an_allocator_to_itself_can_fork_while_another_waits_for_it() {
    fn check(arena: impl nodalloc::Arena + Backend) {
        (0..5000).for_each(|_| drop(lease(&arena, KIB)));
        thread::scope(|scope| {
            assert!(a_child_gets(KIB, &arena, || {
                scope.spawn(|| arena.stats());
                thread::sleep(Duration::from_millis(100));
            }));
        });
    }
    check(Bfc::builder().build().unwrap());
    check(Pool::builder().build().unwrap());
}

/// Threads fill, grow and check vectors, while another releases all it can.
fn churn<A: Allocator + Backend>(allocator: &A) {
    let work = |seed: u8| {
        let mut random = fastrand::Rng::with_seed(seed.into());
        let mut slots = [(); 16].map(|()| Vec::new_in(allocator));
        for _ in 0..3000 {
            let slot = &mut slots[random.usize(..16)];
            assert!(slot.iter().step_by(1021).all(|&byte| byte == seed));
            let more = random.usize(..64 * KIB);
            slot.reserve(more);
            slot.spare_capacity_mut()[..more].fill(std::mem::MaybeUninit::new(seed));
            // SAFETY: those bytes have just been written.
            unsafe { slot.set_len(slot.len() + more) };
            if random.u8(..3) == 0 {
                *slot = Vec::new_in(allocator);
            }
        }
    };
    thread::scope(|scope| {
        let workers = [1, 2, 3].map(|seed| scope.spawn(move || work(seed)));
        while !workers.iter().all(|worker| worker.is_finished()) {
            allocator.release(usize::MAX);
            allocator.release_regions();
            thread::sleep(Duration::from_micros(200));
        }
    });
    assert_eq!(allocator.stats().in_use, 0);
}

#[test]
fn contents_survive_threads_and_releases() {
    let arena = Bfc::builder().build().unwrap();
    churn(&arena);
    arena.check_invariants();
    let pool = Pool::builder().build().unwrap();
    churn(&pool);
    pool.check_invariants();
}
