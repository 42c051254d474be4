//! Feature `hardened`: checks around every call, which stop the process at a misuse.
//!
//! 1. Free memory is zero: a free wipes its block, and fresh or released pages are zero anyway. So
//!    anything else in a new block was written after a free, whatever the memory was cut into then.
//! 2. The last word of a live block is its seal: the size asked for, mixed with the address. Between
//!    that size and the seal the block stays zero.
//!
//! Blocks of the system allocator are not on the map, and pass through unchecked.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::start;
use crate::heap::{self, Entry, system, table};
use crate::sys;

pub(crate) const IS_ON: bool = cfg!(feature = "hardened");

const SEAL: usize = size_of::<usize>();
const PIECE: usize = 4096;
/// Only so much of a block is read, since large ones are often mostly untouched.
const CHECKED: usize = 4 << 20;

/// Rule 1 needs fresh memory to be zero, which only our own mappings promise.
fn free_is_zero() -> bool {
    sys::MAPS_PAGES && start::started().is_some_and(|state| state.uses_only_builtins())
}

fn padded(size: usize, align: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(SEAL)?, align).ok()
}

#[inline]
fn is_zero(bytes: &[u8]) -> bool {
    static ZEROES: [u8; PIECE] = [0; PIECE];
    bytes.chunks(PIECE).all(|piece| piece == &ZEROES[..piece.len()])
}

/// A block on the map. Whoever makes one has the block to itself.
struct Sealed {
    start: *mut u8,
    entry: Entry,
    /// The bytes before the seal.
    room: usize,
}

impl Sealed {
    #[inline(always)]
    unsafe fn find(start: *mut u8) -> Option<Self> {
        let entry = heap::find(start.addr())?;
        Some(Self { start, entry, room: entry.size() - SEAL })
    }

    /// The block that a caller claims to hold, and its size. `None` if it may be the system's.
    #[inline(always)]
    unsafe fn verify(start: *mut u8, claimed: Option<usize>) -> Option<(Self, usize)> {
        // SAFETY: the caller has the block to itself, if it is one.
        let Some(block) = (unsafe { Self::find(start) }) else {
            system::node().unwrap_or_else(|| {
                stop("foreign or double free", start, "is not a live block of this heap")
            });
            return None;
        };
        if !block.entry.starts_at(start.addr()) {
            stop("foreign free", start, "points into the middle of a block");
        }
        let size = match block.seal().load(Relaxed) {
            0 => stop("double free", start, "is free already"),
            seal => seal ^ block.key(),
        };
        if size > block.room {
            stop("overflow", start, "has been written past its end");
        }
        // SAFETY: the range ends at the seal.
        if !is_zero(unsafe { block.checked_bytes(size..block.room) }) {
            sys::die(format_args!("overflow: {start:p} has been written past its {size} bytes"));
        }
        if let Some(claimed) = claimed.filter(|&claimed| claimed != size) {
            sys::die(format_args!("wrong size: {start:p} has {size} bytes, not {claimed}"));
        }
        Some((block, size))
    }

    /// Its top bit is set, so that no seal is zero.
    #[inline(always)]
    fn key(&self) -> usize {
        self.start.addr().wrapping_mul(0x9e37_79b9) | !(usize::MAX >> 1)
    }

    #[inline(always)]
    fn seal(&self) -> &AtomicUsize {
        // SAFETY: a block on the map is mapped, and its start and size are multiples of a word.
        unsafe { AtomicUsize::from_ptr(self.start.add(self.room).cast()) }
    }

    /// # Safety
    /// The range is inside the block.
    #[inline(always)]
    unsafe fn checked_bytes(&self, range: core::ops::Range<usize>) -> &[u8] {
        let len = range.len().min(CHECKED);
        // SAFETY: the range is inside the block, which we have to ourselves.
        unsafe { core::slice::from_raw_parts(self.start.add(range.start), len) }
    }

    /// Zeroes the bytes from `from` to `to`, which are inside the block. Pages that have never been
    /// written do not become resident.
    #[inline(always)]
    unsafe fn wipe(&self, from: usize, to: usize) {
        // SAFETY: the range is inside the block, which we have to ourselves.
        let bytes = unsafe { core::slice::from_raw_parts_mut(self.start.add(from), to - from) };
        if bytes.len() <= PIECE { bytes.fill(0) } else { self.wipe_pages(bytes) }
    }

    fn wipe_pages(&self, bytes: &mut [u8]) {
        let wipe = |bytes: &mut [u8]| {
            bytes.chunks_mut(PIECE).filter(|piece| !is_zero(piece)).for_each(|piece| piece.fill(0));
        };
        let (page, address) = (sys::page_size(), bytes.as_ptr().addr());
        let head = ((address + CHECKED).next_multiple_of(page) - address).min(bytes.len());
        let (head, rest) = bytes.split_at_mut(head);
        let (pages, tail) = rest.split_at_mut(rest.len() / page * page);
        let has_pages = !pages.is_empty();
        // SAFETY: these are whole pages of a live block of that heap.
        let discard = |heap: &heap::Heap| unsafe {
            heap.pages.discard(pages.as_ptr_range().start.addr()..pages.as_ptr_range().end.addr())
        };
        if has_pages && !table::get(self.entry.heap).is_some_and(discard) {
            wipe(pages);
        }
        wipe(head);
        wipe(tail);
    }
}

#[cold]
fn stop(misuse: &str, block: *mut u8, detail: &str) -> ! {
    sys::die(format_args!("{misuse}: {block:p} {detail}"))
}

/// A sealed block from `allocate_plain`, which is told the layout and whether to zero it.
#[inline(always)]
pub(crate) fn allocate(
    layout: Layout,
    zeroed: bool,
    allocate_plain: impl FnOnce(Layout, bool) -> Option<NonNull<u8>>,
) -> Option<NonNull<u8>> {
    let is_clean = free_is_zero();
    let is_checked = is_clean && start::is_all_ours() && layout.size() <= CHECKED;
    let start = allocate_plain(padded(layout.size(), layout.align())?, zeroed && !is_checked)?;
    // SAFETY: the block has just been taken.
    unsafe { seal_new(start, layout.size(), is_clean) };
    Some(start)
}

#[inline]
unsafe fn seal_new(start: NonNull<u8>, size: usize, is_clean: bool) {
    // SAFETY: the block is the caller's, and has room for `size`.
    unsafe {
        let Some(block) = Sealed::find(start.as_ptr()) else { return };
        if !is_clean {
            block.wipe(size, block.room);
        } else if !is_zero(block.checked_bytes(0..block.room + SEAL)) {
            let bytes = block.checked_bytes(0..block.room + SEAL);
            let at = bytes.iter().position(|&byte| byte != 0).unwrap_or_default();
            stop("write after free", block.start.add(at), "was changed while it was free");
        }
        block.seal().store(size ^ block.key(), Relaxed);
    }
}

/// Checks and wipes a block, and has `release` free it, with its whole layout if the caller knows one.
///
/// # Safety
/// Nobody else is using `start`, if it is a live block.
#[inline]
pub(super) unsafe fn deallocate(
    start: *mut u8,
    layout: Option<Layout>,
    release: impl FnOnce(Option<Layout>),
) {
    // SAFETY: nobody else is using the block; a verified one is live, and has room for its size.
    unsafe {
        if let Some((block, size)) = Sealed::verify(start, layout.map(|it| it.size())) {
            if block.seal().swap(0, Relaxed) == 0 {
                stop("double free", start, "is being freed by two threads");
            }
            block.wipe(0, size);
        }
    }
    release(layout.and_then(|it| padded(it.size(), it.align())));
}

/// The size that a live block of ours was asked for with.
///
/// # Safety
/// As [`deallocate`].
#[allow(dead_code, reason = "only the C library asks")]
pub(crate) unsafe fn size_of_block(start: *mut u8, claimed: Option<usize>) -> usize {
    // SAFETY: nobody else is using the block.
    unsafe { Sealed::verify(start, claimed) }.map_or(0, |(_, size)| size)
}

/// Gives a block the layout `new`, in place or in a block from `allocate_plain`.
///
/// # Safety
/// As [`deallocate`].
pub(crate) unsafe fn reallocate(
    start: *mut u8,
    (old, new): (Layout, Layout),
    allocate_plain: impl FnOnce(Layout, bool) -> Option<NonNull<u8>> + Copy,
    free_old: impl FnOnce(),
) -> Option<NonNull<u8>> {
    // SAFETY: nobody else is using the block; a verified one is live, and a new one does not overlap it.
    unsafe {
        if let Some((block, size)) = Sealed::verify(start, Some(old.size()))
            && (block.room / 2..=block.room).contains(&new.size())
            && start.addr().is_multiple_of(new.align())
        {
            block.wipe(new.size().min(size), size);
            block.seal().store(new.size() ^ block.key(), Relaxed);
            return NonNull::new(start);
        }
        // Without room to spare, growth in small steps would copy a large block once per page.
        let has_spare = start::is_all_ours() && new.size() > old.size();
        let moved = allocate(new, false, |whole, zeroed| {
            let roomy =
                padded(whole.size() + whole.size() / 8, whole.align()).filter(|_| has_spare);
            roomy
                .and_then(|roomy| allocate_plain(roomy, zeroed))
                .or_else(|| allocate_plain(whole, zeroed))
        })?;
        moved.as_ptr().copy_from_nonoverlapping(start, old.size().min(new.size()));
        free_old();
        Some(moved)
    }
}
