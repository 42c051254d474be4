//! The clock, stderr, and the life of the process.

use core::time::Duration;

use super::checked;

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

pub(crate) fn write_stderr(bytes: &[u8]) {
    // SAFETY: `bytes` is readable.
    let _ = checked(|| unsafe { libc::write(2, bytes.as_ptr().cast(), bytes.len()) });
}

/// Registers handlers that run around every `fork`.
pub(crate) fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions, and `pin_code` keeps them mapped.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}
