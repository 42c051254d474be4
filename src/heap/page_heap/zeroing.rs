//! Clearing a reused block without making resident what its owner never touches.

use core::ops::Range;

use crate::sys;

static ZEROES: [u8; 4096] = [0; _];

/// # Safety
/// The range is the caller's, and at most as long as [`ZEROES`].
#[inline]
unsafe fn is_zero(range: Range<usize>) -> bool {
    // SAFETY: the bytes are the caller's, and the kernel has initialised them.
    let bytes = unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) };
    bytes == &ZEROES[..bytes.len()]
}

/// Zeroes the pages of a range that hold anything else. Reading a page does not make it resident.
///
/// # Safety
/// The range is the caller's.
pub(crate) unsafe fn clear(range: Range<usize>) {
    // SAFETY: every part below is inside the range.
    let fill = |part: Range<usize>| unsafe { (part.start as *mut u8).write_bytes(0, part.len()) };
    let (mut dirty_from, mut at) = (range.start, range.start);
    while at < range.end {
        let end = (at + 1).next_multiple_of(ZEROES.len()).min(range.end);
        // SAFETY: this is at most a page of the range.
        if unsafe { is_zero(at..end) } {
            // Dirty pages are cleared together, which is faster.
            fill(dirty_from..at);
            dirty_from = end;
        }
        at = end;
    }
    fill(dirty_from..at);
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
