//! Clearing and copying blocks without making resident what their owners never touch.

use core::ops::Range;

use crate::sys;
use crate::toolkit::backend::Block;

/// A block up to this size has no page that its owner or its neighbours would leave alone.
pub(crate) const CLEARED_WHOLE: usize = 8 << 10;

static ZEROES: [u8; 4096] = [0; _];

/// # Safety
/// The range is the caller's, and at most as long as [`ZEROES`].
#[inline]
unsafe fn is_zero(range: Range<usize>) -> bool {
    // SAFETY: the bytes are the caller's, and the kernel has initialised them.
    let bytes = unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) };
    bytes == &ZEROES[..bytes.len()]
}

/// Calls `dirty` for each longest part of a range whose pages all hold something, and `blank` for
/// each other page. Reading a page does not make it resident.
///
/// # Safety
/// The range is the caller's.
#[inline]
unsafe fn split(range: Range<usize>, dirty: impl Fn(Range<usize>), blank: impl Fn(Range<usize>)) {
    let (mut dirty_from, mut at) = (range.start, range.start);
    while at < range.end {
        let end = (at + 1).next_multiple_of(ZEROES.len()).min(range.end);
        // SAFETY: this is at most a page of the range.
        if unsafe { is_zero(at..end) } {
            dirty(dirty_from..at);
            blank(at..end);
            dirty_from = end;
        }
        at = end;
    }
    dirty(dirty_from..at);
}

/// Zeroes the pages of a range that hold anything else.
///
/// # Safety
/// The range is the caller's.
unsafe fn clear(range: Range<usize>) {
    // SAFETY: every part is inside the range.
    unsafe { split(range, |part| (part.start as *mut u8).write_bytes(0, part.len()), |_| {}) }
}

/// Zeroes what is not fresh of a new block.
///
/// # Safety
/// `block` is the caller's, and has `size` bytes.
#[inline(never)]
pub(crate) unsafe fn clear_block(block: &Block, size: usize) {
    let (start, fresh) = (block.start.as_ptr() as usize, &block.fresh);
    // SAFETY: all of these ranges are inside the block.
    unsafe {
        if size <= CLEARED_WHOLE {
            return block.clear(0..size);
        }
        clear(start..start + fresh.start.min(size));
        clear(start + fresh.end.min(size)..start + size);
    }
}

/// Copies `len` bytes, but writes no zeroes over zeroes.
///
/// # Safety
/// Both ranges are the caller's, and they do not overlap.
pub(crate) unsafe fn copy(from: usize, to: usize, len: usize) {
    let twin = |address: usize| address - from + to;
    // SAFETY: every part is inside the first range, so its twin is inside the second.
    unsafe {
        let copy = |part: Range<usize>| {
            (twin(part.start) as *mut u8).copy_from_nonoverlapping(part.start as _, part.len())
        };
        split(from..from + len, copy, |part| clear(twin(part.start)..twin(part.end)));
    }
}

/// The whole huge pages of a range, if they seem to hold nothing. Dropping them costs less than
/// reading them all.
///
/// # Safety
/// The range is the caller's.
pub(super) unsafe fn blank_huge_pages(range: Range<usize>) -> Option<Range<usize>> {
    const SAMPLES: usize = 8;
    let pages =
        range.start.next_multiple_of(sys::HUGE_PAGE)..range.end / sys::HUGE_PAGE * sys::HUGE_PAGE;
    (!pages.is_empty()).then_some(())?;
    // The first page of a block is the likeliest to be written, and says least.
    let stride = (range.len() / SAMPLES) & !(ZEROES.len() - 1);
    let samples = (0..SAMPLES).map(|at| range.start + at * stride + stride / 2);
    // SAFETY: half a stride is more than a page, so each sample is inside the range.
    samples.into_iter().all(|at| unsafe { is_zero(at..at + ZEROES.len()) }).then_some(pages)
}
