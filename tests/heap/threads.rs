//! Blocks that change threads, threads that end, and forks.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::thread;

use crate::support::*;

/// Replaces random blocks in slots that all threads share, checking each one that it frees.
fn churn(slots: &[Mutex<Vec<u8>>], seed: u64, mut go_on: impl FnMut() -> bool) {
    let mut random = Random(seed);
    while go_on() {
        let high = if random.below(64) == 0 { 20 } else { 11 };
        let block = patterned(random.size(0, high));
        let old = std::mem::replace(&mut *slots[random.below(slots.len())].lock().unwrap(), block);
        assert_intact(&old);
    }
}

fn shared_slots() -> Vec<Mutex<Vec<u8>>> {
    (0..4096).map(|_| Mutex::new(patterned(1))).collect()
}

#[test]
fn blocks_stay_intact_while_threads_swap_them_and_caches_are_emptied() {
    under_each_backend(|| {
        let (slots, stop) = (shared_slots(), AtomicBool::new(false));
        thread::scope(|scope| {
            for seed in 0..6 {
                let (slots, stop) = (&slots, &stop);
                scope.spawn(move || churn(slots, seed, || !stop.load(Relaxed)));
            }
            (0..100).for_each(|_| _ = nodalloc::trim());
            let mut steps = 0..50_000;
            churn(&slots, 99, || steps.next().is_some());
            stop.store(true, Relaxed);
        });
    });
}

#[test]
fn a_thread_that_only_frees_hands_the_blocks_back() {
    isolated(&[("NODALLOC_RELEASE_AFTER", "never")], || {
        let (send, receive) = mpsc::sync_channel::<Vec<Vec<u8>>>(2);
        let consumer =
            thread::spawn(move || receive.iter().flatten().for_each(|it| assert_intact(&it)));
        let mut random = Random(1);
        (0..300).for_each(|_| send.send(random.blocks(MIB, 5, 13)).unwrap());
        assert!(resident() < 32 * MIB, "{} after 300 MiB", resident());
        drop(send);
        consumer.join().unwrap();
    });
}

#[test]
fn threads_that_allocate_in_their_destructors_leave_nothing_behind() {
    struct Late(Vec<u8>);
    impl Drop for Late {
        fn drop(&mut self) {
            self.0 = patterned(3000);
            assert_intact(&self.0);
        }
    }
    thread_local!(static LATE: RefCell<Late> = const { RefCell::new(Late(Vec::new())) });

    /// A key's destructor runs after ours, and again for as long as it sets a value.
    extern "C" fn later(key: *mut libc::c_void) {
        assert_intact(&patterned(700));
        // SAFETY: the value is the key, plus one.
        unsafe { libc::pthread_setspecific(key as libc::pthread_key_t - 1, key) };
    }

    under_each_backend(|| {
        let mut key = 0;
        // SAFETY: `key` is writable.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(later)) }, 0);
        let run = |threads| {
            for _ in 0..threads {
                let work = move || {
                    LATE.with_borrow_mut(|late| late.0 = patterned(100));
                    later((key as usize + 1) as *mut _);
                };
                thread::spawn(work).join().unwrap();
            }
            let memory = nodalloc::stats().total.memory;
            (memory.in_use, memory.metadata)
        };
        // A leak would show in every round. Shards and tables stop growing.
        let rounds = [250; 12].map(run);
        assert!(rounds.iter().all(|round| round.0 == rounds[0].0), "{rounds:?}");
        assert!(rounds.windows(2).any(|pair| pair[1].1 <= pair[0].1), "{rounds:?}");
    });
}

#[test]
fn every_child_of_a_fork_can_allocate_and_start_a_thread() {
    for backend in BACKENDS {
        isolated(&[("NODALLOC_BACKEND", backend), ("NODALLOC_RELEASE_AFTER", "10ms")], || {
            let (slots, stop) = (shared_slots(), AtomicBool::new(false));
            thread::scope(|scope| {
                scope.spawn(|| churn(&slots, 1, || !stop.load(Relaxed)));
                scope.spawn(|| churn(&slots, 2, || !stop.load(Relaxed)));
                scope.spawn(|| {
                    while !stop.load(Relaxed) {
                        drop(Vec::<u8>::with_capacity(40 * MIB));
                        nodalloc::trim();
                        nodalloc::stats();
                    }
                });
                let failures = (0..60).filter(|&seed| !child_succeeds(seed)).count();
                stop.store(true, Relaxed);
                assert_eq!(failures, 0);
            });
        });
    }
}

fn child_succeeds(seed: u64) -> bool {
    extern "C" fn work(seed: *mut libc::c_void) -> *mut libc::c_void {
        Random(seed as u64).blocks(2 * MIB, 3, 19).iter().for_each(|block| assert_intact(block));
        nodalloc::trim();
        seed
    }
    passes_in_fork(|| {
        work(seed as _);
        let mut thread = 0 as libc::pthread_t;
        // SAFETY: `thread` is writable. std's threads take locks that the fork may have copied.
        unsafe {
            assert_eq!(libc::pthread_create(&mut thread, std::ptr::null(), work, seed as _), 0);
            assert_eq!(libc::pthread_join(thread, std::ptr::null_mut()), 0);
        }
    })
}

#[test]
#[cfg_attr(feature = "hardened", ignore = "seals make blocks larger")]
fn statistics_count_live_blocks_exactly_across_threads() {
    single_threaded(&[], || {
        let make =
            || thread::spawn(|| (0..10_000).map(|_| Box::new([1u8; 64])).collect::<Vec<_>>());
        drop(make().join());
        let before = in_use();
        let blocks = make().join().unwrap();
        // 80,000 bytes of pointers, in a block of the next class.
        assert_eq!(in_use() - before, 10_000 * 64 + 81_920);
        drop(blocks);
        assert_eq!(in_use(), before);
        let stats = nodalloc::stats();
        assert_eq!(stats.nodes.iter().map(|node| node.memory.in_use).sum::<usize>(), before);
        assert!(stats.total.memory.peak_in_use >= before + 10_000 * 64);
    });
}
