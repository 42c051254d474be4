//! glibc's list of stdio streams, which `fork` locks after it has run the handlers.

use super::ForkPhase;

/// Takes that lock or releases it. Its holder may be waiting for a thread that allocates.
///
/// # Safety
/// As [`ForkPhase::apply`].
#[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
pub(crate) unsafe fn lock_streams(phase: ForkPhase) {
    unsafe extern "C" {
        fn _IO_list_lock();
        fn _IO_list_unlock();
        fn _IO_list_resetlock();
    }
    // SAFETY: the lock is recursive, and the caller pairs the phases. In the child, `fork` may have
    // reset it already.
    unsafe {
        match phase {
            ForkPhase::Before => _IO_list_lock(),
            ForkPhase::Parent => _IO_list_unlock(),
            ForkPhase::Child => _IO_list_resetlock(),
        }
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu", not(miri))))]
pub(crate) unsafe fn lock_streams(_phase: ForkPhase) {}
