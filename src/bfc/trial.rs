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

pub(super) struct Trials {
    /// What may still be wasted in huge pages before the next trial begins.
    credit: usize,
    running: Option<Trial>,
    /// Spans the windows that have failed. The kernel would fill them if they were advised again.
    sparse: Range<usize>,
    /// How much of that has been released since.
    vacated: usize,
}

struct Trial {
    /// Addresses from here up get small pages.
    from: usize,
    /// The latest stretch that was handed out there.
    window: Range<usize>,
    /// Its length when the kernel was last asked about it.
    asked: usize,
}

impl Default for Trials {
    fn default() -> Self {
        Self { credit: LEAST_CREDIT, running: None, sparse: 0..0, vacated: 0 }
    }
}

impl Trials {
    /// The addresses that are to stay on small pages: two ranges, in order.
    pub(super) fn small_pages(&self) -> [Range<usize>; 2] {
        let from = self.running.as_ref().map_or(usize::MAX, |trial| trial.from);
        [self.sparse.start.min(from)..self.sparse.end.min(from), from..usize::MAX]
    }

    pub(super) fn note_release(&mut self, range: &Range<usize>) {
        if self.sparse.contains(&range.start) {
            self.vacated = self.vacated.saturating_add(range.len());
        }
    }

    /// Follows the handing out of `fresh`, in a block of `size`, which made the arena `resident`.
    pub(super) fn note_growth(&mut self, fresh: Range<usize>, size: usize, resident: usize) {
        if self.vacated > self.sparse.len() / 2 {
            (self.sparse, self.vacated) = (0..0, 0);
        }
        let Some(trial) = self.running.as_mut().filter(|trial| fresh.end > trial.from) else {
            return self.spend(fresh, size);
        };
        if size >= TRUSTED {
            (self.running, self.credit) = (None, TRUSTED);
        } else if trial.has_passed() {
            (self.running, self.credit) = (None, LEAST_CREDIT.max(resident / 2));
        } else if let Some(failed) = trial.extend(fresh) {
            let start = if self.sparse.is_empty() { trial.from } else { self.sparse.start };
            self.sparse =
                start.min(trial.from)..self.sparse.end.max(failed.end / HUGE_PAGE * HUGE_PAGE);
        }
    }

    fn spend(&mut self, fresh: Range<usize>, size: usize) {
        if size < TRUSTED {
            self.credit = self.credit.saturating_sub(fresh.len().min(HUGE_PAGE));
        }
        if self.credit == 0
            && let Some(from) = fresh.end.checked_next_multiple_of(HUGE_PAGE)
        {
            self.running = Some(Trial { from, window: from..from, asked: 0 });
            self.credit = LEAST_CREDIT;
        }
    }
}

impl Trial {
    fn has_passed(&mut self) -> bool {
        let len = self.window.len();
        len >= self.asked + STEP && {
            self.asked = len;
            sys::resident_bytes(self.window.clone()) >= STEP.max(len / 3)
        }
    }

    /// Adds `fresh` to the window, or to a new one. Returns the old one if it was full.
    fn extend(&mut self, fresh: Range<usize>) -> Option<Range<usize>> {
        let (start, old) = (fresh.start.max(self.from), self.window.clone());
        let is_full = old.len() >= WINDOW;
        if is_full || start < old.start || start.saturating_sub(old.end) > HUGE_PAGE {
            (self.window, self.asked) = (start - start % sys::page_size()..start, 0);
        }
        self.window.end = self.window.end.max(fresh.end);
        is_full.then_some(old)
    }
}
