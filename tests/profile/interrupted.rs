//! Signals and cancellation in the middle of an allocation or a report. `exit.c` has the same for C.

use std::ffi::c_int;
use std::hint::black_box;
use std::{ptr, thread};

use nodalloc::trace::{self, Collector, Event};

use crate::support::{MIB, isolated, passes_in_fork};

const REPORT: [(&str, &str); 1] = [("NODALLOC_REPORT", "/dev/null")];

fn fail_a_request() {
    black_box(Vec::<u8>::new()).try_reserve(usize::MAX / 4).unwrap_err();
}

/// Runs `work` over and over in children, whose signal handlers call `exit` at various moments.
fn exit_during(work: fn(usize)) {
    extern "C" fn leave(_: c_int) {
        // SAFETY: the child has one thread. That this is safe for the allocator is under test.
        unsafe { libc::exit(0) }
    }
    let stderr = isolated(&REPORT, || {
        for step in 1..=12 {
            assert!(passes_in_fork(|| {
                // SAFETY: zero is valid for these C data, and the pointers are to locals or null.
                unsafe {
                    let mut timer: libc::itimerval = std::mem::zeroed();
                    timer.it_value.tv_usec = 300 * step;
                    libc::signal(libc::SIGPROF, leave as *const () as usize);
                    libc::setitimer(libc::ITIMER_PROF, &timer, ptr::null_mut());
                }
                (0..usize::MAX).for_each(work);
            }));
        }
    });
    assert!(stderr.is_none_or(|it| it.contains("exit may have interrupted the allocator")));
}

#[test]
fn a_signal_handler_can_exit_during_an_allocation() {
    exit_during(|round| drop(black_box(Vec::<u8>::with_capacity(MIB << (round % 7)))));
}

#[test]
fn a_signal_handler_can_exit_while_an_arena_is_locked() {
    static ARENA: std::sync::LazyLock<nodalloc::Bfc> =
        std::sync::LazyLock::new(|| nodalloc::Bfc::builder().build().unwrap());
    exit_during(|_| {
        drop(black_box(nodalloc::allocator_api2::vec::Vec::<u8, _>::with_capacity_in(64, &*ARENA)));
    });
}

#[test]
fn a_signal_handler_can_exit_during_a_report() {
    exit_during(|_| fail_a_request());
    exit_during(|_| drop(nodalloc::report::Snapshot::take()));
}

/// Runs `work` on a thread that has a cancellation pending, which would abort if it took effect.
fn while_cancelled(work: fn()) {
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
    }
    let cancelled = thread::spawn(move || {
        // SAFETY: the thread reaches no cancellation point before it disables them.
        unsafe { libc::pthread_cancel(libc::pthread_self()) };
        work();
        let (enabled, disabled, mut before) = (0, 1, -1);
        pthread_setcancelstate(disabled, &mut before);
        assert_eq!(before, enabled);
    });
    cancelled.join().unwrap();
}

#[test]
fn a_cancelled_thread_survives_the_report_of_its_failed_request() {
    let stderr =
        isolated(&[("NODALLOC_REPORT", "/dev/stderr")], || while_cancelled(fail_a_request));
    assert!(stderr.is_none_or(|stderr| stderr.matches("Memory of").count() == 2));
}

#[test]
fn a_cancelled_thread_survives_a_collector_that_writes() {
    struct Printer;
    impl Collector for Printer {
        fn is_enabled(&self, is_expensive: bool) -> bool {
            is_expensive
        }
        fn record(&self, event: &Event) {
            eprintln!("{event:?}");
        }
    }
    let stderr = isolated(&[], || {
        trace::add_collector(&Printer).unwrap();
        while_cancelled(|| drop(black_box(Vec::<u8>::with_capacity(64 * MIB))));
    });
    assert!(stderr.is_none_or(|stderr| stderr.contains("size: 67108864")));
}
