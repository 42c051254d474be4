//! Sleeping, waking and fencing threads.

use core::ptr;
use core::sync::atomic::AtomicU32;
use core::time::Duration;

use super::checked;

/// Sleeps while `word` is `expected`, until a wake-up or the timeout. It may return early.
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: timeout.subsec_nanos() as _,
    });
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only reads `word` and `timeout`.
    let _ = checked(|| unsafe { libc::syscall(libc::SYS_futex, word, wait, expected, timeout) });
}

/// Wakes up to `threads` of those that sleep on `word`.
pub(crate) fn futex_wake(word: &AtomicU32, threads: i32) {
    let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only uses the address of `word`.
    let _ = checked(|| unsafe { libc::syscall(libc::SYS_futex, word, wake, threads) });
}

/// Puts a full fence into every running thread of the process. Returns false if the kernel will not.
pub(crate) fn heavy_fence() -> bool {
    let membarrier = |command: libc::c_int| {
        // SAFETY: the call touches no memory.
        checked(|| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }).is_ok()
    };
    let fence = || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    fence() || membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && fence()
}
