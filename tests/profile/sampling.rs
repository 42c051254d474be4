//! Sampled stacks.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use nodalloc::profile::{self, Usage};
use nodalloc::report::Snapshot;

use crate::support::{MIB, isolated, under_each_backend};
use crate::{assert_near, blocks};

/// The sum of `figure` over the stacks that pass through a function of this name.
pub fn through(function: &str, figure: fn(Usage) -> usize) -> usize {
    let profile = Snapshot::take().profile.unwrap();
    let is_it = |&frame: &usize| profile.frames[frame].name().ends_with(function);
    let sites = profile.sites.iter().filter(|site| site.stack.iter().any(is_it));
    sites.map(|site| figure(site.usage)).sum()
}

fn live(function: &str) -> usize {
    through(function, |usage| usage.live)
}

#[inline(never)]
pub fn small_blocks(total: usize) -> Vec<Vec<u8>> {
    blocks(total, 1024)
}

#[inline(never)]
pub fn medium_blocks(total: usize) -> Vec<Vec<u8>> {
    blocks(total, 128 << 10)
}

#[inline(never)]
pub fn large_blocks(total: usize) -> Vec<Vec<u8>> {
    blocks(total, 4 * MIB)
}

#[test]
fn a_known_heap_of_1_gib_is_measured_within_a_tenth() {
    isolated(&[("NODALLOC_PROFILE", "1")], || {
        let heap = (small_blocks(384 * MIB), medium_blocks(384 * MIB), large_blocks(256 * MIB));
        assert_near(live("small_blocks"), 384 * MIB + 9 * MIB);
        assert_near(live("medium_blocks"), 384 * MIB);
        assert_near(live("large_blocks"), 256 * MIB);
        assert_near(through("small_blocks", |usage| usage.live_blocks), 384 << 10);
        thread::spawn(|| drop(heap)).join().unwrap();
        assert_eq!(live("_blocks"), 0);
        assert_near(through("_blocks", |usage| usage.at_peak), 1024 * MIB);
    });
}

#[test]
fn only_what_is_allocated_between_start_and_stop_counts() {
    under_each_backend(|| {
        let _before = large_blocks(8 * MIB);
        assert!(!profile::is_running() && Snapshot::take().profile.is_none());
        profile::start_with_interval(1);
        let during = large_blocks(4 * MIB);
        profile::stop();
        let _after = large_blocks(16 * MIB);
        assert_eq!(live("large_blocks"), 4 * MIB + size_of::<Vec<u8>>());
        drop(during);
        assert_eq!(live("large_blocks"), 0);
    });
}

#[test]
fn buffers_that_grow_and_shrink_count_at_their_present_size() {
    #[inline(never)]
    fn grow(buffer: &mut Vec<u8>, size: usize) {
        for step in 1..=8 {
            buffer.reserve_exact(size * step / 8);
        }
    }
    under_each_backend(|| {
        profile::start_with_interval(512 << 10);
        let mut buffers = vec![Vec::new(); 1000];
        buffers.iter_mut().for_each(|buffer| grow(black_box(buffer), 400 << 10));
        assert_near(live("::grow"), 400_000 << 10);
        buffers.iter_mut().for_each(|buffer| buffer.shrink_to(300 << 10));
        assert_near(live(""), 300_000 << 10);
    });
}

#[test]
fn threads_that_each_allocate_less_than_one_interval_add_up() {
    isolated(&[("NODALLOC_PROFILE_INTERVAL", "64k")], || {
        profile::start();
        assert_eq!(Snapshot::take().profile.unwrap().interval, 64 << 10);
        let in_thread = |_| thread::spawn(|| small_blocks(32 << 10)).join().unwrap();
        let _kept: Vec<_> = (0..2500).map(in_thread).collect();
        assert_near(live("small_blocks"), 2500 * 32 * (1024 + size_of::<Vec<u8>>()));
    });
}

#[test]
fn stacks_begin_at_the_call_into_the_allocator() {
    isolated(&[("NODALLOC_PROFILE", "1")], || {
        let (_block, line) = (black_box(Vec::<u8>::with_capacity(64 * MIB)), line!());
        let profile = Snapshot::take().profile.unwrap();
        let site = profile.sites.iter().find(|site| site.usage.live == 64 * MIB).unwrap();
        let frames: Vec<_> = site.stack.iter().map(|&frame| &profile.frames[frame]).collect();
        assert!(!frames.iter().any(|frame| frame.name().contains("nodalloc::")), "{frames:#?}");
        let ours = frames.iter().find(|frame| frame.name().contains("stacks_begin")).unwrap();
        if cfg!(all(feature = "lines", debug_assertions)) {
            assert!(ours.place().ends_with(&format!("sampling.rs:{line}")), "{ours}");
        }
    });
}

#[test]
fn allocating_inside_an_unwinder_or_a_backtrace_is_sampled_too() {
    isolated(&[], || {
        profile::start_with_interval(1);
        let _kept = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new([0u8; 4000])));
        assert!(std::backtrace::Backtrace::force_capture().to_string().contains("inside_an"));
        profile::stop();
        assert!(live("") >= 4000);
    });
}

/// Runs `child` in a forked process, which then exits normally. Returns its id.
pub fn forked(child: impl FnOnce()) -> i32 {
    // SAFETY: the child only allocates, starts threads and exits, which the allocator promises to allow.
    let id = unsafe { libc::fork() };
    if id == 0 {
        // SAFETY: the call has no preconditions. It keeps a deadlock from hanging the tests.
        unsafe { libc::alarm(60) };
        let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).is_err();
        // SAFETY: no other thread is exiting.
        unsafe { libc::exit(failed.into()) }
    }
    let mut status = -1;
    // SAFETY: `status` is writable.
    assert_eq!((unsafe { libc::waitpid(id, &mut status, 0) }, status), (id, 0));
    id
}

#[test]
fn children_forked_beside_busy_profiled_threads_can_profile() {
    isolated(&[], || {
        profile::start_with_interval(4096);
        profile::count_threads(true);
        let done = AtomicBool::new(false);
        let churn = || nodalloc::scope("churn").run(|| drop(small_blocks(64 << 10)));
        thread::scope(|threads| {
            for _ in 0..3 {
                threads.spawn(|| {
                    while !done.load(Relaxed) {
                        churn();
                        black_box(profile::threads());
                    }
                });
            }
            let forks = std::panic::catch_unwind(|| {
                for round in 0..40 {
                    forked(|| {
                        churn();
                        let _kept = large_blocks(4 * MIB);
                        assert!(round > 0 || live("large_blocks") >= 4 * MIB);
                        assert_eq!(profile::threads().iter().flat_map(|it| it.id).count(), 1);
                    });
                }
            });
            done.store(true, Relaxed);
            forks.unwrap();
        });
    });
}

#[test]
fn each_thread_has_exact_counts() {
    under_each_backend(|| {
        profile::count_threads(true);
        let counted = |work: &mut dyn FnMut()| {
            let before = profile::thread_bytes();
            work();
            let after = profile::thread_bytes();
            (after.allocated - before.allocated, after.freed - before.freed)
        };
        let mut kept = Vec::<u8>::new();
        assert_eq!(counted(&mut || drop(black_box(vec![0u8; 128]))), (128, 128));
        assert_eq!(counted(&mut || kept.reserve_exact(8 * MIB)), (8 << 20, 0));
        assert_eq!(counted(&mut || kept.reserve_exact(16 * MIB)), (16 << 20, 8 << 20));
        let consumer = thread::Builder::new().name("consumer".into()).spawn(move || {
            assert_eq!(counted(&mut || kept = Vec::new()), (0, 16 << 20));
            let mut threads = profile::threads().into_iter();
            threads.find(|thread| thread.name.as_deref() == Some("consumer")).unwrap().bytes.freed
        });
        assert!(consumer.unwrap().join().unwrap() >= 16 << 20);
        let exited = profile::threads().into_iter().find(|thread| thread.id.is_none());
        assert!(exited.unwrap().bytes.freed >= 16 << 20);
        profile::count_threads(false);
        assert_eq!(counted(&mut || drop(black_box(vec![0u8; 128]))), (0, 0));
    });
}
