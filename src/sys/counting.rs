//! Feature `count-locks`: how often locks are taken, and how often anything passes between CPUs.
//! Without it, all of this is empty.

#[cfg(feature = "count-locks")]
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

#[cfg(feature = "count-locks")]
static ACQUISITIONS: AtomicU64 = AtomicU64::new(0);
#[cfg(feature = "count-locks")]
static SHARED_ACCESSES: AtomicU64 = AtomicU64::new(0);

/// The CPU that last took a lock.
pub(super) struct LastUser(#[cfg(feature = "count-locks")] AtomicU32);

impl LastUser {
    pub(super) const fn new() -> Self {
        Self(
            #[cfg(feature = "count-locks")]
            AtomicU32::new(0),
        )
    }

    #[inline(always)]
    pub(super) fn note_acquisition(&self) {
        count_acquisition();
        #[cfg(feature = "count-locks")]
        {
            let cpu = super::current_cpu() as u32 + 1;
            let last = self.0.swap(cpu, Relaxed);
            if last != 0 && last != cpu {
                count_shared_write();
            }
        }
    }
}

/// Follows a write to a counter that all groups of CPUs share.
#[inline(always)]
pub(crate) fn count_shared_write() {
    #[cfg(feature = "count-locks")]
    SHARED_ACCESSES.fetch_add(1, Relaxed);
}

#[inline(always)]
pub(super) fn count_acquisition() {
    #[cfg(feature = "count-locks")]
    ACQUISITIONS.fetch_add(1, Relaxed);
}

/// How often any of this crate's locks has been taken.
#[cfg(feature = "count-locks")]
pub fn lock_acquisitions() -> u64 {
    ACQUISITIONS.load(Relaxed)
}

/// How often a quota or the caches' budget has been written, or a lock has passed from one CPU to
/// another.
#[cfg(feature = "count-locks")]
pub fn shared_accesses() -> u64 {
    SHARED_ACCESSES.load(Relaxed)
}
