//! `fork` neither hangs nor fails because of the allocator.
//!
//! After the handlers, glibc takes the locks of the handlers' list, of the name service and of the
//! list of streams. A thread that allocates under one of them must not wait for a handler's lock.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{mem, ptr};

use crate::case::{Case, Way, case};
use crate::heap::{Block, Blocks};
use crate::threads::{add_idle_thread, keep_doing, spawn};
use crate::{KIB, MIB, os};

pub const CASES: &[Case] = &[
    case!(beside_getline).only_malloc(),
    case!(beside_a_stream_that_allocates),
    case!(beside_the_name_service),
    // glibc 2.36 reads a handler after it has unlocked the list, which only our C library prevents.
    case!(beside_new_handlers).only(&[Way::Preloaded]),
    case!(in_a_signal_handler),
    case!(after_freeing_more_than_the_machine_has),
    case!(after_freeing_under_strict_overcommit)
        .with_kernel(&[("/proc/sys/vm/overcommit_memory", "2")]),
];

/// Each child allocates, so a lock that it inherits closed shows too.
fn fork_times(count: usize) {
    for _ in 0..count {
        assert!(os::in_child(|| drop([Block::new(40), Block::new(3 * MIB)])).success());
    }
}

/// Flushing all streams holds the list's lock, and waits for each stream's.
fn flush_all_streams() {
    // SAFETY: null stands for all streams.
    unsafe { libc::fflush(ptr::null_mut()) };
}

/// `getline` allocates under its stream's lock.
fn beside_getline() {
    let text = vec![b'-'; 300 * KIB].leak();
    // SAFETY: the text lives for good, and the mode is a C string.
    let stream = unsafe { libc::fmemopen(text.as_mut_ptr().cast(), text.len(), c"r".as_ptr()) };
    let stream = stream as usize;
    keep_doing(move || {
        let (mut line, mut size) = (ptr::null_mut(), 0);
        // SAFETY: the stream is never closed, and the line is ours to free.
        unsafe {
            libc::rewind(stream as _);
            assert!(libc::getline(&mut line, &mut size, stream as _) > 0);
            libc::free(line.cast());
        }
    });
    keep_doing(flush_all_streams);
    fork_times(400);
}

/// A stream's own write function runs under the list's lock, and may be Rust that allocates.
fn beside_a_stream_that_allocates() {
    #[repr(C)]
    struct Functions {
        read: usize,
        write: extern "C" fn(*mut c_void, *const c_char, usize) -> isize,
        seek: usize,
        close: usize,
    }
    unsafe extern "C" {
        fn fopencookie(cookie: usize, mode: *const c_char, with: Functions) -> *mut libc::FILE;
    }
    extern "C" fn write(_: *mut c_void, _: *const c_char, len: usize) -> isize {
        drop([3 * MIB, 70 * MIB].map(Block::new));
        len as isize
    }
    let functions = Functions { read: 0, write, seek: 0, close: 0 };
    // SAFETY: the mode is a C string, and the functions that are null are optional.
    let stream = unsafe { fopencookie(0, c"w".as_ptr(), functions) } as usize;
    keep_doing(move || {
        // SAFETY: the stream is never closed.
        unsafe { libc::fputc(b'-'.into(), stream as _) };
        flush_all_streams();
    });
    fork_times(400);
}

fn beside_the_name_service() {
    let look_up_root = || {
        let (mut text, mut found) = (vec![0; 64 * KIB], ptr::null_mut());
        // SAFETY: zero is valid for a `passwd`, and the length is that of `text`.
        unsafe {
            libc::getpwuid_r(0, &mut mem::zeroed(), text.as_mut_ptr(), text.len(), &mut found)
        };
    };
    keep_doing(look_up_root);
    keep_doing(look_up_root);
    fork_times(400);
}

/// The list of handlers grows by `realloc` under its lock, which `fork` takes again after each
/// handler. It grows most often while it is short, so each round has a new process.
fn beside_new_handlers() {
    let round = || {
        let registrar = spawn(|| {
            for _ in 0..30_000 {
                // SAFETY: all three handlers are optional.
                os::check(unsafe { libc::pthread_atfork(None, None, None) });
            }
        });
        while !registrar.is_finished() {
            fork_times(1);
        }
    };
    (0..100).for_each(|_| assert_eq!(os::in_child(round), Default::default()));
}

/// glibc allows this while the process has one thread, even inside `malloc`.
fn in_a_signal_handler() {
    static FORKS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn handle(_: c_int) {
        assert!(os::in_child(|| {}).success());
        FORKS.fetch_add(1, Relaxed);
    }
    let period = libc::timeval { tv_sec: 0, tv_usec: 1500 };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: the handler only forks and waits, and the kernel only reads `timer`.
    unsafe {
        libc::signal(libc::SIGPROF, handle as *const () as usize);
        os::check(libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, 0usize));
    }
    while FORKS.load(Relaxed) < 150 {
        drop([100, 70 * KIB, 3 * MIB, 70 * MIB].map(Block::new));
    }
}

fn fork_after_freeing(total: usize, size: usize) {
    drop(Blocks::from_fn(total / size, |_| Block::new(size)));
    fork_times(1);
}

/// Neighbouring mappings merge, and the kernel refuses to copy one larger than memory and swap.
fn after_freeing_more_than_the_machine_has() {
    fork_after_freeing(os::memory_and_swap() / 2 * 3, 48 * MIB);
}

/// The child is charged for every writable mapping again, so over half of the limit is too much.
fn after_freeing_under_strict_overcommit() {
    let most = os::commit_limit() / 3 * 2;
    fork_after_freeing(most, 3 * MIB);
    add_idle_thread();
    fork_after_freeing(most, 48 * MIB);
}
