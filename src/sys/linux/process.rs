//! The clock, stderr, and the life of the process.

use core::mem;
use core::time::Duration;

use super::{Errno, checked, with_signals_blocked};

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The time since an arbitrary start.
pub(crate) fn now() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// As [`now`], a few milliseconds behind and several times cheaper.
pub(crate) fn coarse_now() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC_COARSE)
}

/// Writes with plain system calls, because the C library's are points where a thread can be
/// cancelled. A closed pipe or a limit on file sizes loses the text, and sends no signal.
pub(crate) fn write_stderr(mut bytes: &[u8]) {
    // SAFETY: these are plain C data, for which zero is valid. It is the empty set.
    let (mut pending, mut raised) = unsafe { mem::zeroed() };
    with_signals_blocked(&[libc::SIGPIPE, libc::SIGXFSZ], || {
        // SAFETY: `pending` is writable.
        unsafe { libc::sigpending(&mut pending) };
        let signal = loop {
            let (start, size) = (bytes.as_ptr(), bytes.len());
            // SAFETY: the kernel only reads `bytes`.
            match checked(|| unsafe { libc::syscall(libc::SYS_write, 2, start, size) }) {
                Ok(written @ 1..) if (written as usize) < size => {
                    bytes = &bytes[written as usize..]
                }
                Err(Errno(libc::EINTR)) => {}
                Err(Errno(libc::EPIPE)) => break libc::SIGPIPE,
                Err(Errno(libc::EFBIG)) => break libc::SIGXFSZ,
                _ => return,
            }
        };
        let (at_once, size) = (libc::timespec::default(), (libc::SIGRTMAX() as usize + 1) / 8);
        // SAFETY: every pointer is to a local.
        unsafe {
            // One that was pending already is the program's own, and ours has merged with it.
            if libc::sigismember(&pending, signal) == 0 {
                libc::sigaddset(&mut raised, signal);
                let take = libc::SYS_rt_sigtimedwait;
                let _ = checked(|| libc::syscall(take, &raised, 0usize, &at_once, size));
            }
        }
    });
}

/// Registers handlers that run around every `fork`.
pub(crate) fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions, and `pin_code` keeps them mapped.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// Runs an `extern "C" fn()` when this code is loaded.
macro_rules! at_load {
    ($function:path) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = $function;
    };
}

pub(crate) use at_load;

/// Keeps a shared library that holds this code loaded for good: thread-exit hooks and background
/// threads outlive `dlclose`. As a constructor it runs where the loader's lock is already held.
/// musl never unloads anything.
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
extern "C" fn pin_code() {
    at_load!(pin_code);

    let object_at = |address: usize| {
        let mut info = core::mem::MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` fills `info` when it succeeds.
        unsafe { (libc::dladdr(address as _, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
    };
    // SAFETY: the call has no preconditions.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as usize);
    if let (Some(ours), Some(program)) = (object_at((&raw const AT_LOAD).addr()), program)
        && ours.dli_fbase != program.dli_fbase
    {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the name is the loader's own, and nothing new is loaded.
        unsafe { libc::dlopen(ours.dli_fname, flags) };
    }
}
