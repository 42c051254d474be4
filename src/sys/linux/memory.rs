//! Mappings and their pages. Addresses and sizes are multiples of [`page_size`].

use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Errno, checked};

/// Addresses that agree above this bit are in one window. A heap grows inside a window of its
/// own, so that one shift tells whose block an address is.
pub(crate) const WINDOW_SHIFT: u32 = 38;

/// The alignment that lets the kernel use a huge page.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

pub(crate) fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Maps zeroed memory: at `hint` if that range is free, or else where the kernel likes.
pub(crate) fn map(hint: usize, size: usize) -> Result<NonNull<u8>, Errno> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    let hint = ptr::without_provenance_mut(hint);
    // SAFETY: without `MAP_FIXED` the call replaces nothing.
    let start = checked(|| unsafe { libc::mmap(hint, size, access, flags, -1, 0) } as isize)?;
    NonNull::new(start as *mut u8).ok_or(Errno(libc::ENOMEM))
}

/// # Safety
/// The range is the caller's, and is not used again.
pub(crate) unsafe fn unmap(start: usize, size: usize) {
    // SAFETY: the caller's promise.
    if checked(|| unsafe { libc::munmap(start as *mut _, size) }).is_err() {
        // At the limit on mappings one cannot be split; its pages can still go.
        // SAFETY: the caller's promise.
        unsafe { discard(start, size) };
    }
}

/// Releases pages, which then read as zero. Returns false if they stay, as locked pages do.
///
/// # Safety
/// The range is the caller's private anonymous memory, and its contents are not needed.
pub(crate) unsafe fn discard(start: usize, size: usize) -> bool {
    debug_assert!((start | size).is_multiple_of(page_size()));
    // SAFETY: the caller's promise.
    checked(|| unsafe { libc::madvise(start as *mut _, size, libc::MADV_DONTNEED) }).is_ok()
}

/// How much of a range is resident. What the kernel will not tell of counts as not.
pub(crate) fn resident_bytes(range: core::ops::Range<usize>) -> usize {
    const PAGES: usize = 2048;
    let page = page_size();
    let count = |start: usize| {
        let (mut pages, size) = ([0u8; PAGES], (range.end - start).min(PAGES * page));
        // SAFETY: the kernel writes a byte for each page, and reads none of the range.
        let _ = checked(|| unsafe { libc::mincore(start as *mut _, size, pages.as_mut_ptr()) });
        pages.iter().map(|&state| u16::from(state & 1)).sum::<u16>() as usize * page
    };
    range.clone().step_by(PAGES * page).map(count).sum()
}

/// Asks for huge pages in a range, or for none.
pub(crate) fn advise_huge(start: usize, size: usize, huge: bool) {
    let advice = if huge { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
    // SAFETY: this advice changes no contents.
    let _ = checked(|| unsafe { libc::madvise(start as *mut _, size, advice) });
}

/// The start of a window that is probably empty, as a hint for [`map`]. Nothing is reserved, so
/// it works under `ulimit -v`. The kernel fills the address space from the stack down, and takes
/// a long time to come this far. After the last window the first comes again.
pub(crate) fn next_window() -> usize {
    static TAKEN: AtomicUsize = AtomicUsize::new(0);
    const LEFT_TO_THE_KERNEL: usize = 8;
    let on_the_stack = 0u8;
    let top = ptr::from_ref(&on_the_stack).addr() >> WINDOW_SHIFT;
    let windows = top.saturating_sub(LEFT_TO_THE_KERNEL);
    let taken = TAKEN.fetch_add(1, Relaxed).checked_rem(windows);
    taken.map_or(0, |taken| (windows - taken) << WINDOW_SHIFT)
}

/// Sets addresses aside, without access to them and without committing memory.
pub(crate) fn reserve(size: usize) -> Result<usize, Errno> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: without `MAP_FIXED` the call replaces nothing.
    let map = || unsafe { libc::mmap(ptr::null_mut(), size, libc::PROT_NONE, flags, -1, 0) };
    checked(|| map() as isize).map(isize::cast_unsigned)
}

/// Makes reserved addresses usable. They read as zero.
///
/// # Safety
/// The range is part of the caller's reservation, and is not in use.
pub(crate) unsafe fn commit(start: usize, size: usize) -> Result<(), Errno> {
    // A refused `MAP_FIXED` could leave a hole in the reservation; this cannot.
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the caller's promise.
    checked(|| unsafe { libc::mprotect(start as *mut _, size, access) })?;
    // A fork can have come between an arena forgetting a region and its pages going.
    // SAFETY: the caller's promise.
    unsafe { discard(start, size) };
    Ok(())
}

/// Releases committed memory, and keeps its addresses reserved.
///
/// # Safety
/// The range is committed, and is not used until it is committed again.
pub(crate) unsafe fn decommit(start: usize, size: usize) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the caller's promise.
    let replace = || unsafe { libc::mmap(start as *mut _, size, libc::PROT_NONE, flags, -1, 0) };
    // At the limit on mappings the range stays usable, and must still read as zero next time.
    // SAFETY: the caller's promise.
    if checked(|| replace() as isize).is_err() && !unsafe { discard(start, size) } {
        // SAFETY: the range is still committed.
        unsafe { ptr::write_bytes(start as *mut u8, 0, size) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_was_never_decommitted_is_zero_when_it_is_committed_again() {
        let start = reserve(HUGE_PAGE).unwrap();
        // SAFETY: the reservation is ours, and is read and written only while it is committed.
        let byte = unsafe {
            commit(start, HUGE_PAGE).unwrap();
            (start as *mut u8).write(1);
            commit(start, HUGE_PAGE).unwrap();
            (start as *const u8).read()
        };
        assert_eq!(byte, 0);
    }
}
