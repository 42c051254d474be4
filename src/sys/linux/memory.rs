//! Mappings and their pages. Addresses and sizes are multiples of [`page_size`].

use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{Errno, checked};

/// Addresses that agree above this bit are in one window. A heap grows inside a window of its
/// own, so that one shift tells whose block an address is.
pub(crate) const WINDOW_SHIFT: u32 = 38;

/// The unit in which heaps and arenas grow. It is the usual size of a huge page; the kernel's own
/// is [`huge_page_size`].
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// The size of a transparent huge page, if the kernel has them. It reads a file.
pub(crate) fn huge_page_size() -> Option<usize> {
    let size = super::read_number(c"/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", 0)?;
    (size.is_power_of_two() && size > page_size()).then_some(size)
}

pub(crate) fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Maps zeroed memory: at `hint` if that range is free, or else where the kernel likes.
pub(crate) fn map(hint: usize, size: usize) -> Result<NonNull<u8>, Errno> {
    map_with(hint, size, libc::PROT_READ | libc::PROT_WRITE)
}

/// As [`map`], but unusable until [`make_accessible`]. Under `mlockall(MCL_FUTURE)` the kernel fills
/// a mapping as soon as it is accessible, which must wait for its node and its huge-page advice.
pub(crate) fn map_inaccessible(hint: usize, size: usize) -> Result<NonNull<u8>, Errno> {
    // The model keeps a list of its mappings.
    if cfg!(nodalloc_loom) {
        crate::sys::map(hint, size)
    } else {
        map_with(hint, size, libc::PROT_NONE)
    }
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

fn map_with(hint: usize, size: usize, access: libc::c_int) -> Result<NonNull<u8>, Errno> {
    // Adjacent mappings merge, and `fork` refuses a reserving one that is larger than the machine's
    // memory. A single request of such a size must still be refused, as it is on glibc, and
    // so must the growth of a huge block's mapping.
    const ALWAYS_GRANTED: usize = 32 << 20;
    let unreserved = if size < ALWAYS_GRANTED { libc::MAP_NORESERVE } else { 0 };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | unreserved;
    let hint = ptr::without_provenance_mut(hint);
    // SAFETY: without `MAP_FIXED` the call replaces nothing.
    let start = checked(|| unsafe { libc::mmap(hint, size, access, flags, -1, 0) } as isize)?;
    NonNull::new(start as *mut u8).ok_or(Errno(libc::ENOMEM))
}

/// # Safety
/// The range is the caller's, and is not used again.
pub(crate) unsafe fn unmap(start: usize, size: usize) {
    // SAFETY: nothing uses the range again.
    if checked(|| unsafe { libc::munmap(start as *mut _, size) }).is_err() {
        // SAFETY: likewise. At the limit on mappings one cannot be split, but its pages can go.
        unsafe { discard(start, size) };
    }
}

/// Gives a mapping a new size, and a new address if it has to move. Its pages go with it.
///
/// # Safety
/// The range is the caller's, and after a success is used only at the address returned.
pub(crate) unsafe fn remap(start: usize, old: usize, new: usize) -> Result<usize, Errno> {
    // SAFETY: without `MREMAP_FIXED` the call changes no other mapping.
    let remap = || unsafe { libc::mremap(start as *mut _, old, new, libc::MREMAP_MAYMOVE) };
    checked(|| remap() as isize).map(isize::cast_unsigned)
}

/// # Safety
/// If `advice` drops contents, the range is the caller's and they are not needed.
unsafe fn advise(start: usize, size: usize, advice: libc::c_int) -> bool {
    // SAFETY: whatever contents this drops, the caller has given up.
    checked(|| unsafe { libc::madvise(start as *mut _, size, advice) }).is_ok()
}

/// Releases pages, which then read as zero. Locked pages among them are cleared instead. Returns
/// false if the range seems to be locked throughout, as under `mlockall`.
///
/// # Safety
/// The range is the caller's private anonymous memory, and its contents are not needed.
pub(crate) unsafe fn discard(start: usize, size: usize) -> bool {
    debug_assert!((start | size).is_multiple_of(page_size()));
    // SAFETY: every call below is for a part of the caller's range.
    let release = |start, size| unsafe { advise(start, size, libc::MADV_DONTNEED) };
    if release(start, size) {
        return true;
    }
    let (page, end) = (page_size(), start + size);
    if ![start, start + size / 2 / page * page, end - page].iter().any(|&at| release(at, page)) {
        return false;
    }
    // The step halves down to each locked page, and doubles after it.
    let (mut at, mut step) = (start, page);
    while at < end {
        step = step.min(end - at);
        if release(at, step) {
            (at, step) = (at + step, step * 2);
        } else if step > page {
            step = step / 2 / page * page;
        } else {
            // SAFETY: the page is in the caller's range.
            unsafe { ptr::write_bytes(at as *mut u8, 0, page) };
            at += page;
        }
    }
    true
}

/// Lets the kernel take pages when memory is short, unless they are written first. A huge page
/// that the range covers in part is split.
///
/// # Safety
/// As [`discard`].
pub(crate) unsafe fn discard_lazily(start: usize, size: usize) {
    // SAFETY: the caller does not need the contents.
    unsafe { advise(start, size, libc::MADV_FREE) };
}

/// Makes pages resident, which costs less than their faults. Before Linux 5.14 it does nothing.
pub(crate) fn populate(start: usize, size: usize) {
    // SAFETY: this advice changes no contents.
    unsafe { advise(start, size, libc::MADV_POPULATE_WRITE) };
}

/// Splits the huge pages that a range covers in part, and keeps their contents.
pub(crate) fn split_huge_pages(start: usize, size: usize) {
    // SAFETY: this advice changes no contents.
    unsafe { advise(start, size, libc::MADV_COLD) };
}

/// Asks for huge pages in a range, or for none.
pub(crate) fn advise_huge(start: usize, size: usize, huge: bool) {
    // SAFETY: this advice changes no contents.
    unsafe { advise(start, size, if huge { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE }) };
}

/// Shows a range as `[anon:nodalloc]` in `/proc/PID/maps`, where the kernel can.
pub(crate) fn name_mapping(start: usize, size: usize) {
    static IS_REFUSED: AtomicBool = AtomicBool::new(false);
    let (what, name) = (libc::PR_SET_VMA_ANON_NAME as usize, c"nodalloc".as_ptr());
    // SAFETY: the kernel only reads the name.
    let call = || unsafe { libc::prctl(libc::PR_SET_VMA, what, start, size, name) };
    if !IS_REFUSED.load(Relaxed) && checked(call).is_err() {
        IS_REFUSED.store(true, Relaxed);
    }
}

fn on_the_first_stack() -> u64 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::getauxval(libc::AT_RANDOM) }
}

/// The same numbers at each call. They follow from where the kernel has put the loader's data and
/// our own, so they are as random as those, and repeat under a debugger as those do.
pub(crate) fn layout_random() -> fastrand::Rng {
    let ours = (next_window as *const ()).addr() as u64;
    fastrand::Rng::with_seed(on_the_first_stack() ^ ours.rotate_left(24))
}

/// An address in a window that is probably empty, as a hint for [`map`]. Nothing is reserved, so
/// it works under `ulimit -v`. The kernel fills the address space from the stack down, and takes
/// a long time to come this far. After the last window the first comes again.
pub(crate) fn next_window() -> usize {
    static TAKEN: AtomicUsize = AtomicUsize::new(0);
    const LEFT_TO_THE_KERNEL: usize = 8;
    let (on_the_stack, mut random) = (on_the_first_stack(), layout_random());
    let windows = (on_the_stack as usize >> WINDOW_SHIFT).saturating_sub(LEFT_TO_THE_KERNEL);
    let turn = TAKEN.fetch_add(1, Relaxed) + usize::from(random.u16(..));
    let offset = random.usize(..(3 << WINDOW_SHIFT) / 4 / HUGE_PAGE) * HUGE_PAGE;
    turn.checked_rem(windows).map_or(0, |turn| ((windows - turn) << WINDOW_SHIFT) + offset)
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
    // SAFETY: the range is the caller's, and has no access yet.
    unsafe { make_accessible(start, size) }?;
    // A fork can have come between an arena forgetting a region and its pages going.
    // SAFETY: the range is the caller's, and holds nothing.
    unsafe { discard(start, size) };
    Ok(())
}

/// Releases committed memory, and keeps its addresses reserved.
///
/// # Safety
/// The range is committed, and is not used until it is committed again.
pub(crate) unsafe fn decommit(start: usize, size: usize) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the range is the caller's, who gives up its contents.
    let replace = || unsafe { libc::mmap(start as *mut _, size, libc::PROT_NONE, flags, -1, 0) };
    // At the limit on mappings the range stays usable, and must still read as zero next time.
    // SAFETY: its contents are given up.
    if checked(|| replace() as isize).is_err() && !unsafe { discard(start, size) } {
        // SAFETY: the range is still committed.
        unsafe { ptr::write_bytes(start as *mut u8, 0, size) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locked_page_keeps_only_itself_and_is_cleared() {
        let (page, pages) = (page_size(), 37);
        let start = map(0, pages * page).unwrap().as_ptr();
        advise_huge(start.addr(), pages * page, false);
        // SAFETY: the mapping is ours, and this long.
        let bytes = unsafe {
            start.write_bytes(1, pages * page);
            assert_eq!(libc::mlock(start.add(11 * page).cast(), page), 0);
            assert!(discard(start.addr(), pages * page));
            core::slice::from_raw_parts(start, pages * page)
        };
        let mut probe = super::super::PageProbe::open().unwrap();
        let kept = (0..pages).filter(|at| probe.is_written(start.addr() + at * page, false));
        assert_eq!(Vec::from_iter(kept), [11]);
        assert!(bytes.iter().all(|&byte| byte == 0));
    }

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
