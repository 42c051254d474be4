//! A thread of the allocator's must not change the process, and the allocator must do without one.

use std::ffi::{c_int, c_void};
use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;
use std::{fs, hint, ptr};

use crate::case::{Case, case};
use crate::figure::print_size;
use crate::heap::{Block, Blocks, GRACE, light_load};
use crate::threads::{add_idle_thread, eventually, on_threads, park_after, spawn};
use crate::{MIB, os};

pub const CASES: &[Case] = &[
    case!(release_when_clone_is_refused),
    case!(release_at_the_limit_of_tasks).in_cgroup(&[("pids.max", "2")]),
    case!(allocation_under_the_loaders_lock),
    case!(no_allocation_starts_a_thread),
    case!(single_again_after_threads_end),
    case!(process_ends_with_its_last_thread),
    case!(no_workers_mask_or_policy).in_guest(),
    case!(release_beside_a_real_time_poller).in_guest().alone(),
];

/// Enough work that an allocator may want a thread to release the memory.
fn burst() {
    (0..2).for_each(|_| drop(Blocks::filled(90 * MIB, 3 * MIB)));
}

fn print_size_after_burst() {
    burst();
    light_load(GRACE);
    print_size();
}

fn release_when_clone_is_refused() {
    add_idle_thread();
    let refuse = libc::SECCOMP_RET_ERRNO | libc::EAGAIN as u32;
    os::filter_calls(&[libc::SYS_clone, libc::SYS_clone3], refuse);
    print_size_after_burst();
}

fn release_at_the_limit_of_tasks() {
    add_idle_thread();
    print_size_after_burst();
}

/// `dlopen` holds a lock that `pthread_create` needs, while it waits for the one that
/// `dl_iterate_phdr` holds.
fn allocation_under_the_loaders_lock() {
    extern "C" fn visit(_: *mut libc::dl_phdr_info, _: usize, start: *mut c_void) -> c_int {
        // SAFETY: the argument is the sender below, which outlives the walk.
        unsafe { &*start.cast::<mpsc::Sender<()>>() }.send(()).unwrap();
        sleep(Duration::from_millis(300));
        burst();
        1
    }
    let (mut start, started) = mpsc::channel::<()>();
    let opener = spawn(move || {
        drop(Block::filled(24));
        started.recv().unwrap();
        // SAFETY: the name is a C string, and this part of glibc runs no harmful constructor.
        assert!(!unsafe { libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW) }.is_null());
    });
    sleep(Duration::from_millis(100));
    // SAFETY: `visit` takes its argument for a sender.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut start).cast()) };
    opener.join().unwrap();
}

/// The caller of any allocation may hold a lock that `pthread_create` takes.
fn no_allocation_starts_a_thread() {
    add_idle_thread();
    let fatal = libc::SECCOMP_RET_KILL_PROCESS;
    os::filter_calls(&[libc::SYS_clone, libc::SYS_clone3], fatal);
    burst();
    drop(Blocks::filled(48 * MIB, 200));
    light_load(Duration::from_millis(200));
}

/// A sandbox can enter new namespaces only from a process with one thread.
fn single_again_after_threads_end() {
    // SAFETY: with one thread the call changes nothing, and with more it fails.
    let is_single = || unsafe { libc::unshare(libc::CLONE_THREAD) } == 0;
    for work in [|| drop(Block::filled(24)), burst] {
        on_threads(2, |_| work());
        eventually("the process has one thread", is_single);
        burst();
        assert!(is_single(), "work on one thread started another");
    }
}

/// Nobody calls `exit` in the child, so it lives as long as any thread does.
fn process_ends_with_its_last_thread() {
    extern "C" fn fork_and_return(_: *mut c_void) -> *mut c_void {
        match os::fork() {
            Some(child) => assert!(os::wait_for(child).success()),
            None => {
                on_threads(2, |_| burst());
                spawn(burst);
            }
        }
        ptr::null_mut()
    }
    let mut thread = 0;
    // SAFETY: the function ignores its argument, and the thread is joined once.
    unsafe {
        os::check(libc::pthread_create(&mut thread, ptr::null(), fork_and_return, ptr::null_mut()));
        os::check(libc::pthread_join(thread, ptr::null_mut()));
    }
}

fn become_real_time_on(cpu: usize) {
    os::pin_to(cpu);
    let priority = libc::sched_param { sched_priority: 30 };
    // SAFETY: the kernel only reads `priority`.
    os::check(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) });
}

fn thread_id() -> libc::pid_t {
    // SAFETY: the call has no preconditions.
    unsafe { libc::gettid() }
}

/// The worker does all that could start a thread: it makes the heap large, and starts a helper.
fn no_workers_mask_or_policy() {
    let all_cpus = os::allowed_cpus(0);
    let workers = park_after(|| {
        become_real_time_on(3);
        burst();
        [thread_id(), park_after(|| (burst(), thread_id()).1)]
    });
    for task in fs::read_dir("/proc/self/task").unwrap() {
        let thread = task.unwrap().file_name().to_str().unwrap().parse().unwrap();
        if !workers.contains(&thread) {
            assert_eq!(os::allowed_cpus(thread), all_cpus);
            // SAFETY: the call has no preconditions.
            assert_eq!(unsafe { libc::sched_getscheduler(thread) }, libc::SCHED_OTHER);
        }
    }
}

/// A thread that shared the poller's CPU and policy would never run.
fn release_beside_a_real_time_poller() {
    let (polling, is_polling) = mpsc::channel();
    os::pin_to(0);
    spawn(move || {
        become_real_time_on(1);
        Block::new(48 * MIB).keep();
        polling.send(()).unwrap();
        loop {
            hint::spin_loop();
        }
    });
    is_polling.recv().unwrap();
    print_size_after_burst();
}
