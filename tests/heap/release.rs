//! Freed memory goes back to the kernel, and memory that is in use or being reused does not.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::Duration;
use std::{fs, ptr, thread};

use crate::support::*;

const SOON: [(&str, &str); 1] = [("NODALLOC_RELEASE_AFTER", "50ms")];

/// Reads the resident size without calling the allocator, whose slow paths would release too.
fn resident_without_allocating() -> impl Fn() -> usize {
    use std::os::unix::fs::FileExt;
    let statm = fs::File::open("/proc/self/statm").unwrap();
    // SAFETY: the call has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    move || {
        let mut text = [0; 128];
        let len = statm.read_at(&mut text, 0).unwrap();
        let field = |at| str::from_utf8(&text[..len]).unwrap().split(' ').nth(at).unwrap();
        let [all, files] = [1, 2].map(|at| field(at).parse::<usize>().unwrap());
        (all - files) * page
    }
}

#[track_caller]
fn resident_falls_below(bytes: usize) {
    let resident = resident_without_allocating();
    eventually("the resident size falls", || resident() < bytes);
}

/// Runs `work` on four threads, and `check` on their results while they are parked.
fn with_parked_threads<T: Send>(work: impl Fn(u64) -> T + Sync, check: impl FnOnce(Vec<T>)) {
    let (parked, results) = (Barrier::new(5), std::sync::Mutex::new(Vec::new()));
    thread::scope(|scope| {
        for seed in 0..4 {
            let (work, parked, results) = (&work, &parked, &results);
            scope.spawn(move || {
                let result = work(seed);
                results.lock().unwrap().push(result);
                parked.wait();
                parked.wait();
            });
        }
        parked.wait();
        let results = std::mem::take(&mut *results.lock().unwrap());
        let checked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(results)));
        parked.wait();
        checked.unwrap();
    });
}

#[test]
fn a_burst_goes_back_while_its_threads_are_parked() {
    for backend in ["bfc", "pool"] {
        isolated(&[SOON[0], ("NODALLOC_BACKEND", backend)], || {
            let burst = |seed| drop(Random(seed).blocks(64 * MIB, 6, 19));
            with_parked_threads(burst, |_| resident_falls_below(8 * MIB));
        });
    }
}

#[test]
fn a_burst_goes_back_when_another_thread_frees_it() {
    isolated(&SOON, || {
        let burst = |seed| Random(seed).blocks(64 * MIB, 6, 14);
        with_parked_threads(burst, |blocks| {
            assert!(resident() > 256 * MIB);
            drop(blocks);
            resident_falls_below(8 * MIB);
        });
    });
}

#[test]
fn free_pages_between_survivors_go_back_and_the_survivors_are_intact() {
    isolated(&SOON, || {
        let thin_out = |seed| {
            let mut blocks = Random(seed).blocks(64 * MIB, 6, 14);
            let mut count = 0..;
            blocks.retain(|_| count.next().unwrap() % 100 == 0);
            blocks.shrink_to_fit();
            blocks
        };
        with_parked_threads(thin_out, |survivors| {
            resident_falls_below(20 * MIB);
            let reused = Random(9).blocks(128 * MIB, 6, 14);
            survivors.iter().flatten().chain(&reused).for_each(|block| assert_intact(block));
        });
    });
}

#[test]
fn the_scavenger_sleeps_until_there_is_work() {
    let wake_ups = || {
        let tasks = fs::read_dir("/proc/self/task").unwrap();
        let mut statuses =
            tasks.map(|task| fs::read_to_string(task.unwrap().path().join("status")));
        let status =
            statuses.find_map(|it| it.ok().filter(|it| it.contains("nodalloc-idle"))).unwrap();
        assert!(status.contains("SigBlk:\tfffffff"), "signals are not blocked: {status}");
        let switches = status.lines().find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
        switches.unwrap().trim().parse::<u64>().unwrap()
    };
    isolated(&[("NODALLOC_RELEASE_AFTER", "10ms")], || {
        let kept = thread::spawn(|| patterned(64 * MIB)).join().unwrap();
        let before = wake_ups();
        thread::sleep(Duration::from_secs(2));
        let woken = wake_ups() - before;
        assert!(woken < 20, "it woke {woken} times in 200 periods");
        drop(kept);
        resident_falls_below(8 * MIB);
    });
}

#[test]
fn a_process_with_one_thread_keeps_one_and_releases_on_slow_paths() {
    single_threaded(&SOON, || {
        drop(Random(1).blocks(128 * MIB, 6, 19));
        eventually("a slow path releases", || patterned(2 * MIB).len() + resident() < 10 * MIB);
        assert_eq!(thread_count(), 1);
    });
}

#[test]
fn a_process_with_one_thread_releases_under_a_load_that_its_cache_could_serve() {
    single_threaded(&SOON, || {
        for (low, high) in [(26, 27), (7, 8), (10, 11)] {
            let light_load = || drop(black_box(patterned(2000)));
            (0..10).for_each(|_| light_load());
            let resident = resident_without_allocating();
            drop(Random(1).blocks(64 * MIB, low, high));
            eventually("the load releases", || (light_load(), resident() < 10 * MIB).1);
        }
        assert_eq!(thread_count(), 1);
    });
}

#[test]
fn a_thread_that_never_allocates_is_company_enough_for_a_scavenger() {
    single_threaded(&SOON, || {
        extern "C" fn sleep(_: *mut libc::c_void) -> *mut libc::c_void {
            loop {
                thread::sleep(Duration::MAX);
            }
        }
        let (block, resident) = (black_box(patterned(64 * MIB)), resident_without_allocating());
        // SAFETY: zero is a valid `pthread_t`, and the other pointers may be null.
        let error = unsafe {
            libc::pthread_create(&mut std::mem::zeroed(), ptr::null(), sleep, ptr::null_mut())
        };
        drop(block);
        eventually("the scavenger releases", || error == 0 && resident() < 8 * MIB);
    });
}

#[test]
fn never_means_no_thread_and_trim_reports_what_it_releases() {
    single_threaded(&[("NODALLOC_RELEASE_AFTER", "never")], || {
        thread::spawn(|| drop(Random(1).blocks(128 * MIB, 6, 19))).join().unwrap();
        eventually("the worker is gone", || thread_count() == 1);
        let before = resident();
        let released = nodalloc::trim();
        let fall = before - resident();
        assert!(fall > 120 * MIB && released.abs_diff(fall) < 12 * MIB, "{released} of {fall}");
    });
}

#[test]
fn a_loop_that_reuses_its_buffers_takes_no_faults() {
    let faults = || {
        // SAFETY: zeroes are a valid `rusage`, and the call fills it.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage.ru_minflt as usize
        }
    };
    isolated(&[("NODALLOC_HUGE_PAGES", "never")], || {
        let steps = |count| (0..count).for_each(|_| drop(Random(5).blocks(48 * MIB, 10, 22)));
        let run = || {
            steps(5);
            let before = faults();
            steps(200);
            faults() - before
        };
        let faults = thread::scope(|scope| scope.spawn(run).join().unwrap());
        assert!(faults < 200 * 48 * MIB / 4096 / 100, "{faults} faults");
    });
}
