//! The log must not end a program.

use std::ffi::{c_int, c_void};
use std::ptr;

use nodalloc::debug;

use crate::support::{isolated, single_threaded};

const LOG: &[(&str, &str)] = &[("NODALLOC_LOG", "2")];

/// Makes a request that fails, which is printed.
fn log_a_line() {
    assert!(std::hint::black_box(Vec::<u8>::new()).try_reserve_exact(1 << 60).is_err());
}

#[test]
fn a_cancelled_thread_logs_and_returns() {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
    }
    extern "C" fn cancelled(_: *mut c_void) -> *mut c_void {
        const DISABLE: c_int = 1;
        // SAFETY: the request stays pending unless the allocator acts on it, which is the fault.
        unsafe { libc::pthread_cancel(libc::pthread_self()) };
        log_a_line();
        // SAFETY: the old state is not asked for.
        unsafe { pthread_setcancelstate(DISABLE, ptr::null_mut()) };
        ptr::null_mut()
    }
    let log = isolated(LOG, || {
        let (mut thread, mut result) = (0, ptr::dangling_mut());
        // SAFETY: both pointers are to locals, and the thread is joined once.
        unsafe {
            libc::pthread_create(&mut thread, ptr::null(), cancelled, ptr::null_mut());
            libc::pthread_join(thread, &mut result);
        }
        assert!(result.is_null());
    });
    assert!(log.is_none_or(|log| log.contains("cannot allocate 1 EiB")));
}

#[test]
fn a_closed_stderr_sends_no_signal_and_hides_none() {
    single_threaded(LOG, || {
        let mut ends = [0; 2];
        // SAFETY: every pointer is to a local, and this process has no other use for stderr.
        unsafe {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::pipe(ends.as_mut_ptr());
            libc::dup2(ends[1], 2);
            libc::close(ends[0]);
            log_a_line();

            let mut signals = std::mem::zeroed();
            libc::sigaddset(&mut signals, libc::SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, &signals, ptr::null_mut());
            libc::raise(libc::SIGPIPE);
            log_a_line();
            libc::sigpending(&mut signals);
            assert_eq!(libc::sigismember(&signals, libc::SIGPIPE), 1);
        }
    });
}

#[test]
fn the_list_of_events_is_an_ordinary_collection() {
    let mut events = debug::events();
    let copy: Vec<_> = events.clone().into_iter().collect();
    assert_eq!(events[..], copy);
    assert_eq!(events.pop(), copy.last().copied());
    assert!(debug::events_since(u64::MAX).clone().is_empty());
}
