//! A set of addresses, as a bounded number of ranges.

use core::ops::Range;

use allocator_api2::vec::Vec;

use crate::sys::Pages;

/// Each range of advice costs the process two of its 65,530 mappings.
pub(super) const MOST_RANGES: usize = 4096;

/// In order of address. No two ranges touch.
pub(super) struct Ranges(Vec<Range<usize>, Pages>);

impl Ranges {
    pub(super) fn new() -> Self {
        let mut ranges = Vec::new_in(Pages);
        // Without memory the set just stays empty.
        let _ = ranges.try_reserve_exact(MOST_RANGES);
        Self(ranges)
    }

    fn is_full(&self) -> bool {
        self.0.len() >= self.0.capacity().min(MOST_RANGES)
    }

    /// The positions of the ranges that overlap `range`.
    fn overlapping(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.0.partition_point(|it| it.end <= range.start);
        first..self.0.partition_point(|it| it.start < range.end)
    }

    pub(super) fn contains(&self, address: usize) -> bool {
        !self.overlapping(&(address..address + 1)).is_empty()
    }

    /// Returns false, and changes nothing, if that would take one range too many.
    pub(super) fn insert(&mut self, range: Range<usize>) -> bool {
        let touching = self.overlapping(&(range.start.saturating_sub(1)..range.end + 1));
        if touching.is_empty() && self.is_full() {
            return false;
        }
        let join =
            |all: Range<usize>, it: Range<usize>| all.start.min(it.start)..all.end.max(it.end);
        let merged = self.0.drain(touching.clone()).fold(range, join);
        self.0.insert(touching.start, merged);
        true
    }

    /// Removes `range`, and what lies above it in its range if there is no room to split that.
    /// Returns a range that spans all that was removed.
    pub(super) fn remove(&mut self, range: Range<usize>) -> Range<usize> {
        let overlapping = self.overlapping(&range);
        if overlapping.is_empty() {
            return 0..0;
        }
        let all = self.0[overlapping.start].start..self.0[overlapping.end - 1].end;
        self.0.drain(overlapping);
        let mut removed = all.clone();
        if all.start < range.start && self.insert(all.start..range.start) {
            removed.start = range.start;
        }
        if range.end < all.end && self.insert(range.end..all.end) {
            removed.end = range.end;
        }
        removed
    }
}
