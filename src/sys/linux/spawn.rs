//! Starting our own threads, so that they take nothing over from the worker that starts them.

use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::*};
use core::{mem, ptr};

use super::filter::Restricted;
use super::{ALL_SIGNALS, checked, futex_wait, futex_wake, page_size, with_signals_blocked};
use crate::sys::thread_slot;

static OWN_THREADS: AtomicUsize = AtomicUsize::new(0);
thread_slot!(Spawning);

/// How many threads from [`spawn`] have not yet finished their bodies.
pub(crate) fn own_threads() -> usize {
    OWN_THREADS.load(Acquire)
}

/// For a forked child, which has none of its parent's threads.
pub(crate) fn forget_own_threads() {
    OWN_THREADS.store(0, Release);
}

/// Whether the `pthread_create` that this thread is in comes from [`spawn`].
#[cfg(any(test, feature = "preload", feature = "override-malloc"))]
pub(crate) fn is_spawning() -> bool {
    Spawning::get() != 0
}

/// What a new thread is told. It lies in a page of its own, which that thread unmaps.
struct Launch {
    name: &'static CStr,
    body: extern "C" fn(),
    /// 1 once the creator has set the thread's CPUs and policy. The thread cannot set them itself:
    /// behind a real-time worker on one CPU it would never get to run.
    is_ready: AtomicU32,
}

/// Starts a detached thread that receives no signals, runs on the CPUs that the process had at load,
/// and is not real-time. Returns false if it cannot. It may allocate.
///
/// Under a system call filter that is not known to allow the change, the thread keeps its creator's
/// CPUs, and a real-time creator gets no thread.
pub(crate) fn spawn(name: &'static CStr, body: extern "C" fn()) -> bool {
    // SAFETY: the call touches no memory.
    let policy = checked(|| unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) } as i32);
    // With `SCHED_RESET_ON_FORK` in the answer, the kernel drops the policy by itself.
    let is_real_time = matches!(policy, Ok(libc::SCHED_FIFO | libc::SCHED_RR));
    if is_real_time && !Restricted::SetScheduler.is_known_safe() {
        return false;
    }
    let Ok(page) = super::map(0, page_size()) else { return false };
    let launch = page.cast::<Launch>().as_ptr();
    // SAFETY: the page is new, and large and aligned enough.
    unsafe { launch.write(Launch { name, body, is_ready: AtomicU32::new(0) }) };
    OWN_THREADS.fetch_add(1, AcqRel);
    let Some(thread) = create(launch) else {
        count_out();
        // SAFETY: no thread has seen the page.
        unsafe { super::unmap(launch.addr(), page_size()) };
        return false;
    };
    // SAFETY: the thread waits for `is_ready`, so it and the page are there until that is set.
    // Waking uses only the word's address.
    let _ = checked(|| unsafe {
        if is_real_time {
            libc::pthread_setschedparam(thread, libc::SCHED_OTHER, &mem::zeroed());
        }
        super::affinity::restore_affinity(thread);
        let is_ready = &(*launch).is_ready;
        is_ready.store(1, Release);
        futex_wake(is_ready, 1);
        0
    });
    true
}

/// A thread that forks is still running in the child, where the count has been reset.
fn count_out() {
    let _ = OWN_THREADS.fetch_update(AcqRel, Acquire, |count| count.checked_sub(1));
}

/// Without attributes that name a stack size, glibc takes a lock under which it also calls `malloc`.
fn create(launch: *mut Launch) -> Option<libc::pthread_t> {
    let mut attributes = mem::MaybeUninit::uninit();
    let mut thread = mem::MaybeUninit::uninit();
    let attributes = attributes.as_mut_ptr();
    // The new thread inherits the blocked signals, so there is no moment when one can reach it.
    let error = with_signals_blocked(ALL_SIGNALS, || {
        // SAFETY: the attributes are initialised first, and `run` takes a `Launch`.
        checked(|| unsafe {
            libc::pthread_attr_init(attributes);
            libc::pthread_attr_setstacksize(attributes, stack_size());
            libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
            let outer = Spawning::get();
            Spawning::set(1);
            let error = libc::pthread_create(thread.as_mut_ptr(), attributes, run, launch.cast());
            Spawning::set(outer);
            libc::pthread_attr_destroy(attributes);
            error
        })
    });
    // SAFETY: a successful `pthread_create` has written `thread`.
    (error == Ok(0)).then(|| unsafe { thread.assume_init() })
}

/// As much as the program's own threads get, since its thread-local data and its callbacks go there.
fn stack_size() -> usize {
    const LEAST: usize = 2 << 20;
    const WITHOUT_LIMIT: usize = 8 << 20;
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    match limit.rlim_cur {
        libc::RLIM_INFINITY => WITHOUT_LIMIT,
        bytes => LEAST.max(bytes as usize),
    }
}

extern "C" fn run(launch: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` passes a `Launch`, which only this thread unmaps.
    let Launch { name, body, is_ready } = unsafe { &*launch.cast() };
    // SAFETY: the kernel only reads the name.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
    while is_ready.load(Acquire) == 0 {
        futex_wait(is_ready, 0, None);
    }
    let body = *body;
    // SAFETY: the creator has finished with the page, and so have we.
    unsafe { super::unmap(launch.addr(), page_size()) };
    body();
    count_out();
    ptr::null_mut()
}

#[cfg(all(test, not(nodalloc_loom)))]
mod tests {
    use std::sync::{Mutex, mpsc};
    use std::{fs, thread};

    use super::*;
    use crate::sys;

    struct Seen {
        name: String,
        cpus: Vec<usize>,
        policy: i32,
        own_threads: usize,
    }

    fn allowed_cpus() -> Vec<usize> {
        let mut cpus = Vec::new();
        sys::all_allowed_cpus(|cpu| (cpus.push(cpu), true).1);
        cpus
    }

    /// What one of our threads finds that a worker starts after `prepare`.
    fn seen_after(prepare: fn()) -> Seen {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        static ANSWER: Mutex<Option<mpsc::Sender<Seen>>> = Mutex::new(None);
        extern "C" fn look() {
            let name = fs::read_to_string("/proc/thread-self/comm").unwrap();
            // SAFETY: the call touches no memory.
            let policy = unsafe { libc::syscall(libc::SYS_sched_getscheduler, 0) } as i32;
            let seen = Seen { name, cpus: allowed_cpus(), policy, own_threads: own_threads() };
            ANSWER.lock().unwrap().take().unwrap().send(seen).unwrap();
        }
        let (_turn, (sender, receiver)) = (ONE_AT_A_TIME.lock(), mpsc::channel());
        *ANSWER.lock().unwrap() = Some(sender);
        let worker = move || (prepare(), assert!(spawn(c"ours", look) && !is_spawning()));
        thread::spawn(worker).join().unwrap();
        receiver.recv().unwrap()
    }

    #[test]
    fn our_thread_is_named_counted_and_not_pinned_with_its_creator() {
        let seen = seen_after(|| {
            let here = sys::current_cpu();
            sys::set_affinity(|cpu| cpu == here).unwrap();
        });
        assert_eq!((&*seen.name, seen.cpus), ("ours\n", allowed_cpus()));
        assert!(seen.own_threads > 0);
    }

    #[test]
    #[ignore = "needs scripts/test-numa"]
    fn guest_our_thread_is_not_real_time() {
        let seen = seen_after(|| {
            // SAFETY: zeroes are valid parameters, which the call only reads.
            unsafe {
                let mut first: libc::sched_param = mem::zeroed();
                first.sched_priority = 1;
                let this = libc::pthread_self();
                assert_eq!(libc::pthread_setschedparam(this, libc::SCHED_FIFO, &first), 0);
            }
        });
        assert_eq!(seen.policy, libc::SCHED_OTHER);
    }
}
