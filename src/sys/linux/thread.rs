//! Ending, waking and fencing threads.

use core::sync::atomic::AtomicU32;
use core::time::Duration;
use core::{mem, ptr};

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

/// Sleeps for `time`. Unlike the C library's calls, it is no point where a thread can be cancelled.
pub(crate) fn sleep(time: Duration) {
    let start = super::now();
    while let Some(left) = time.checked_sub(super::now() - start).filter(|left| !left.is_zero()) {
        futex_wait(&AtomicU32::new(0), 0, Some(left));
    }
}

/// Wakes up to `threads` of those that sleep on `word`.
pub(crate) fn futex_wake(word: &AtomicU32, threads: i32) {
    let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only uses the address of `word`.
    let _ = checked(|| unsafe { libc::syscall(libc::SYS_futex, word, wake, threads) });
}

/// Puts a full fence into every running thread of the process. Returns false if the kernel will not.
pub(crate) fn heavy_fence() -> bool {
    let fence = || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    fence() || prepare_heavy_fence() && fence()
}

/// For [`with_signals_blocked`]. It leaves out those that a fault or a system call filter raises,
/// since blocking one of them turns it into a kill.
pub(in crate::sys) const ALL_SIGNALS: &[libc::c_int] = &[];

/// Runs `work` with `signals` blocked on this thread, beside those that are already.
pub(in crate::sys) fn with_signals_blocked<R>(
    signals: &[libc::c_int],
    work: impl FnOnce() -> R,
) -> R {
    // SAFETY: these are plain C data, for which zero is valid. It is the empty set.
    let (mut set, mut before) = unsafe { mem::zeroed() };
    // SAFETY: every pointer is to a local.
    unsafe {
        if signals == ALL_SIGNALS {
            libc::sigfillset(&mut set);
            for raised in [
                libc::SIGSYS,
                libc::SIGSEGV,
                libc::SIGBUS,
                libc::SIGILL,
                libc::SIGFPE,
                libc::SIGTRAP,
            ] {
                libc::sigdelset(&mut set, raised);
            }
        }
        signals.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut before);
    }
    let result = work();
    // SAFETY: `before` is the mask that the call above wrote.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    result
}

/// Calls a function when a thread that has asked for it exits.
pub(crate) struct ExitHook(libc::pthread_key_t);

impl ExitHook {
    pub(crate) fn new(on_exit: extern "C" fn(*mut core::ffi::c_void)) -> Option<Self> {
        let mut key = 0;
        // SAFETY: `key` is writable, and `pin_code` keeps `on_exit` mapped.
        (unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) } == 0).then_some(Self(key))
    }

    /// Asks for the call on behalf of this thread. It may allocate.
    pub(crate) fn arm(&self) -> bool {
        // SAFETY: the key is never deleted, and the value is never read.
        checked(|| unsafe { libc::pthread_setspecific(self.0, ptr::dangling()) }) == Ok(0)
    }
}

/// Registers for [`heavy_fence`], which is instant only while the process has one thread.
pub(crate) fn prepare_heavy_fence() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call touches no memory.
    checked(|| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }).is_ok()
}

/// A number, not zero, that no other running thread has: its thread pointer.
#[inline(always)]
pub(crate) fn thread_token() -> usize {
    let token: usize;
    // SAFETY: each of these only reads the thread pointer.
    unsafe {
        core::cfg_select! {
            all(target_arch = "x86_64", target_pointer_width = "64") => {
                core::arch::asm!("mov {}, fs:0", out(reg) token, options(nostack, pure, nomem, preserves_flags));
            }
            target_arch = "aarch64" => {
                core::arch::asm!("mrs {}, tpidr_el0", out(reg) token, options(nostack, pure, nomem, preserves_flags));
            }
            _ => {
                token = libc::pthread_self() as usize;
            }
        }
    }
    token
}
