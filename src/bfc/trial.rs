//! Whether a growing arena's blocks are still being written.
//!
//! A program that reserves many buffers and writes a little of each would have them all resident
//! under huge pages. Those also hide what has been written, so now and then the arena grows on
//! small pages, until the kernel's count shows that they are used.

use core::ops::Range;

use crate::sys::{self, HUGE_PAGE};

/// A block of this size wastes at most a quarter of itself when only its start is written.
const TRUSTED: usize = 4 * HUGE_PAGE;
/// The least waste that is risked between two trials. A larger arena risks half its size.
const LEAST_CREDIT: usize = 64 << 20;
/// The kernel is asked once per step of growth, about no more than a window.
const STEP: usize = 256 << 10;
const WINDOW: usize = 8 << 20;

pub(super) enum Trial {
    /// So much more may be wasted before the next.
    After(usize),
    /// Addresses from `from` up get small pages. `seen` is the latest stretch handed out there, and
    /// `asked` its length when the kernel was last asked about it.
    Running { from: usize, seen: Range<usize>, asked: usize },
}

impl Default for Trial {
    fn default() -> Self {
        Self::After(LEAST_CREDIT)
    }
}

impl Trial {
    /// Where huge pages end.
    pub(super) fn border(&self) -> usize {
        if let Self::Running { from, .. } = *self { from } else { usize::MAX }
    }

    /// Follows the handing out of `fresh`, in a block of `size`, which made the arena `resident`.
    pub(super) fn note(&mut self, fresh: Range<usize>, size: usize, resident: usize) {
        match self {
            Self::After(_) if size >= TRUSTED => {}
            Self::After(credit @ 1..) => {
                *credit = credit.saturating_sub(fresh.len().min(HUGE_PAGE))
            }
            Self::After(0) => {
                let from = fresh.end.checked_next_multiple_of(HUGE_PAGE).unwrap_or(fresh.end);
                *self = Self::Running { from, seen: from..from, asked: 0 };
            }
            Self::Running { from, .. } if fresh.end <= *from => {}
            Self::Running { .. } if size >= TRUSTED => *self = Self::After(TRUSTED),
            Self::Running { from, seen, asked } => {
                if seen.len() >= *asked + STEP {
                    if sys::resident_bytes(seen.clone()) >= STEP.max(seen.len() / 3) {
                        return *self = Self::After(LEAST_CREDIT.max(resident / 2));
                    }
                    *asked = seen.len();
                }
                let start = fresh.start.max(*from);
                if seen.len() >= WINDOW
                    || start < seen.start
                    || start - seen.start > seen.len() + HUGE_PAGE
                {
                    (seen.start, seen.end, *asked) = (start - start % sys::page_size(), start, 0);
                }
                seen.end = seen.end.max(fresh.end);
            }
        }
    }
}
