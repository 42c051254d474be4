//! Taking free memory out of the bins while its pages are released, and the choice of which.

use core::ops::Range;

use super::{ChunkId, Chunks, Kind, List};

impl Chunks {
    /// Takes `range` of a free chunk out of the bins.
    pub(crate) fn hold(&mut self, id: ChunkId, range: Range<usize>) -> Option<ChunkId> {
        self.reserve()?;
        let held = self.isolate(id, range);
        self.table[held].kind = Kind::Held;
        Some(held)
    }

    /// As [`Self::hold_coldest`], but only whole multiples of `unit`, so that no huge page is broken.
    pub(crate) fn hold_whole(&mut self, goal: usize, unit: usize) -> Option<ChunkId> {
        let lists = core::iter::successors(self.bins.first_from(List::of(unit)), |list| {
            self.bins.first_from(list.next())
        });
        let warm = lists.filter(|&list| list == list.warm()).flat_map(|list| self.on(list));
        let candidates = warm.filter_map(|(id, chunk)| {
            let units = chunk.address.checked_next_multiple_of(unit)?..chunk.end() / unit * unit;
            Some((id, self.highest_resident(id, units)?))
        });
        let (id, resident) = candidates.last()?;
        let start = resident.end.saturating_sub(goal).max(resident.start) / unit * unit;
        self.hold(id, start..resident.end.next_multiple_of(unit))
    }

    /// Takes about `goal` resident bytes out of the bins, from the high end of the largest warm
    /// chunk. Their ends move outward to multiples of `stride`, as far as whole pages of the chunk go.
    pub(crate) fn hold_coldest(
        &mut self,
        goal: usize,
        page: usize,
        stride: usize,
    ) -> Option<ChunkId> {
        self.reserve()?;
        loop {
            let list = self.bins.last_warm().filter(|&list| list >= List::of(page))?;
            let id = self.bins.head(list);
            let chunk = &self.table[id];
            let low = chunk.address.checked_next_multiple_of(page).unwrap_or(usize::MAX);
            let pages = low..chunk.end() & !(page - 1);
            let Some(resident) = self.highest_resident(id, pages.clone()) else {
                self.relink(id, list.cold());
                continue;
            };
            let start = resident.end.saturating_sub(goal).max(resident.start) & !(stride - 1);
            let end = resident.end.checked_next_multiple_of(stride).unwrap_or(usize::MAX);
            return self.hold(id, start.max(pages.start)..end.min(pages.end));
        }
    }

    fn highest_resident(&self, id: ChunkId, within: Range<usize>) -> Option<Range<usize>> {
        let (mut start, mut end) = (within.start, within.end);
        for (_, run) in self.table.walk(self.table[id].last_fresh, |run| run.below) {
            if run.end() < end {
                start = start.max(run.end());
                break;
            }
            end = end.min(run.address);
        }
        (start < end).then_some(start..end)
    }

    /// Returns a held chunk to the bins. Gives the chunk that it is now part of, and the number of
    /// bytes that have become fresh.
    pub(crate) fn put_back(
        &mut self,
        id: ChunkId,
        released: bool,
        page: usize,
    ) -> (ChunkId, usize) {
        let before = self.fresh;
        let released = released && self.reserve().is_some();
        if released {
            self.make_fresh(id);
        }
        let merged = self.settle(id, Kind::Free);
        let chunk = &self.table[merged];
        let pages = chunk.address.checked_next_multiple_of(page).unwrap_or(usize::MAX)
            ..chunk.end() & !(page - 1);
        // After a refusal, asking again would only be refused again.
        if !released || self.highest_resident(merged, pages).is_none() {
            self.relink(merged, self.table[merged].list.cold());
        }
        (merged, self.fresh - before)
    }

    /// Returns a held chunk whose pages have stayed, and can still be released.
    pub(crate) fn put_back_resident(&mut self, id: ChunkId) {
        self.settle(id, Kind::Free);
    }

    /// Returns every held chunk, for a forked child in which their holders do not exist.
    pub(crate) fn put_back_all(&mut self) {
        let mut id = self.lowest();
        while id.is_some() {
            if self.table[id].kind == Kind::Held {
                id = self.settle(id, Kind::Free);
            }
            id = self.table[id].above;
        }
    }
}
