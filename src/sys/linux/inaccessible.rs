//! Mappings that get their policies before they can get pages.
//!
//! Under `mlockall(MCL_FUTURE)` the kernel fills a mapping as soon as it is accessible. So a mapping
//! starts without access, and is opened once it has its node and its huge-page advice.

use core::ptr::{self, NonNull};

use super::{Errno, checked};

/// As [`map`](super::map), but unusable until [`make_accessible`].
pub(crate) fn map_inaccessible(hint: usize, size: usize) -> Result<NonNull<u8>, Errno> {
    if cfg!(nodalloc_loom) {
        // The model keeps a list of its mappings.
        return crate::sys::map(hint, size);
    }
    // Adjacent mappings merge, and `fork` refuses a reserving one that is larger than the machine's
    // memory. A single request of such a size must still be refused, as it is on glibc.
    const ALWAYS_GRANTED: usize = 64 << 20;
    let unreserved = if size <= ALWAYS_GRANTED { libc::MAP_NORESERVE } else { 0 };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | unreserved;
    let hint = ptr::without_provenance_mut(hint);
    // SAFETY: without `MAP_FIXED` the call replaces nothing.
    let map = || unsafe { libc::mmap(hint, size, libc::PROT_NONE, flags, -1, 0) };
    NonNull::new(checked(|| map() as isize)? as *mut u8).ok_or(Errno(libc::ENOMEM))
}

/// Lets a mapping be read and written. This is where the kernel accounts for it, and may refuse.
///
/// # Safety
/// The range is the caller's, from [`map_inaccessible`].
pub(crate) unsafe fn make_accessible(start: usize, size: usize) -> Result<(), Errno> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the range is the caller's, so nobody else relies on its protection.
    checked(|| unsafe { libc::mprotect(start as *mut _, size, access) }).map(drop)
}
