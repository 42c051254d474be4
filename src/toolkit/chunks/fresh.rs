//! Which free addresses have no pages.
//!
//! A run is a record of the chunk table, linked by `below` and `above` to the other runs of its
//! chunk. A freed block has no runs, so merging joins two lists, and no cost depends on a size.

use core::ops::Range;

use super::{Chunk, ChunkId, Chunks, Kind, PROBES};
use crate::toolkit::backend::SpanState;

impl Chunks {
    /// The last run without pages that the used chunk `id` would take by growing to `end`.
    pub(crate) fn fresh_at_end(&self, id: ChunkId, end: usize) -> Range<usize> {
        let taken = self.fresh_runs(self.table[id].above).take_while(|run| run.start < end);
        taken.last().map_or(0..0, |run| run.start..run.end.min(end))
    }

    /// The addresses of a chunk of the arena, in runs of one state.
    pub(crate) fn spans(&self, id: ChunkId) -> impl Iterator<Item = (Range<usize>, SpanState)> {
        let chunk = &self.table[id];
        let state = if chunk.kind == Kind::Used { SpanState::InUse } else { SpanState::Retained };
        let runs = self.fresh_runs(id).chain(core::iter::once(chunk.end()..chunk.end()));
        let pairs = runs.scan(chunk.address, move |at, run| {
            Some([(core::mem::replace(at, run.end)..run.start, state), (run, SpanState::Released)])
        });
        pairs.flatten().filter(|(range, _)| !range.is_empty() && chunk.kind != Kind::Gap)
    }

    /// Where the addresses without pages end that go on from `from`, in the used chunk `id`.
    pub(crate) fn fresh_end(&self, id: ChunkId, from: usize) -> usize {
        let next = &self.table[self.table[self.table[id].above].first_fresh];
        if next.address == from { next.end() } else { from }
    }

    pub(crate) fn fresh_runs(&self, id: ChunkId) -> impl Iterator<Item = Range<usize>> {
        self.upward(self.table[id].first_fresh).map(|(_, run)| run.range())
    }

    #[inline(always)]
    pub(super) fn has_fresh_below(&self, chunk: &Chunk, end: usize) -> bool {
        self.table[chunk.first_fresh].address < end
    }

    /// The `best` chunk for a block, or one of the next larger ones that needs no new pages. Those
    /// cost faults, and the arena stays larger by them.
    pub(super) fn resident_instead_of(&self, best: ChunkId, size: usize, align: usize) -> ChunkId {
        let is_resident = |id: &ChunkId| {
            let chunk = &self.table[*id];
            let end = chunk.padding(size, align).map(|padding| chunk.address + padding + size);
            end.is_some_and(|end| !self.has_fresh_below(chunk, end))
        };
        let larger = self.free_from(self.table[best].list.warm()).take(PROBES).map(|(id, _)| id);
        [best].into_iter().chain(larger).find(is_resident).unwrap_or(best)
    }

    /// Drops a chunk's runs below address `end`, and returns the longest.
    #[inline(always)]
    pub(super) fn use_fresh(&mut self, id: ChunkId, end: usize) -> Range<usize> {
        if self.has_fresh_below(&self.table[id], end) { self.drop_runs(id, end) } else { 0..0 }
    }

    #[inline(never)]
    fn drop_runs(&mut self, id: ChunkId, end: usize) -> Range<usize> {
        let mut longest = 0..0;
        let mut first = self.table[id].first_fresh;
        while self.table[first].address < end {
            let run = &mut self.table[first];
            let used = run.address..run.end().min(end);
            run.address = used.end;
            run.size -= used.len();
            if run.size == 0 {
                let next = run.above;
                self.table.remove(first);
                first = next;
            }
            self.fresh -= used.len();
            longest = core::cmp::max_by_key(longest, used, Range::len);
        }
        self.set_runs(id, first, self.table[id].last_fresh);
        longest
    }

    /// Gives a chunk the runs from `first` to `last`, or none if either is none.
    fn set_runs(&mut self, id: ChunkId, mut first: ChunkId, mut last: ChunkId) {
        if first.is_some() && last.is_some() {
            self.table[first].below = ChunkId::NONE;
            self.table[last].above = ChunkId::NONE;
        } else {
            (first, last) = (ChunkId::NONE, ChunkId::NONE);
        }
        (self.table[id].first_fresh, self.table[id].last_fresh) = (first, last);
    }

    /// Makes all of a chunk one run. It takes a record.
    pub(super) fn make_fresh(&mut self, id: ChunkId) {
        let Chunk { address, size, .. } = self.table[id];
        self.use_fresh(id, address + size);
        let run = self.table.insert(Chunk { address, size, ..Chunk::default() });
        self.set_runs(id, run, run);
        self.fresh += size;
    }

    /// Appends the runs of `upper`, which has some, to those of `lower`.
    #[inline(never)]
    pub(super) fn join_fresh(&mut self, lower: ChunkId, upper: ChunkId) {
        let Chunk { first_fresh: first, last_fresh: seam, .. } = self.table[lower];
        let Chunk { first_fresh: mut next, last_fresh: mut last, .. } = self.table[upper];
        if !first.is_some() {
            return self.set_runs(lower, next, last);
        }
        if self.table[seam].end() == self.table[next].address {
            let Chunk { size, above, .. } = self.table[next];
            self.table[seam].size += size;
            self.table.remove(next);
            next = above;
        }
        if next.is_some() {
            (self.table[seam].above, self.table[next].below) = (next, seam);
        } else {
            last = seam;
        }
        self.set_runs(lower, first, last);
    }

    /// Hands `upper`, just cut from `lower`, its share of the runs. It may take a record.
    pub(super) fn divide_fresh(&mut self, lower: ChunkId, upper: ChunkId) {
        let at = self.table[upper].address;
        let Chunk { first_fresh: first, last_fresh: mut last, .. } = self.table[lower];
        // Looking from both ends finds the cut in the time that the shorter side takes.
        let (mut rising, mut falling) = (first, last);
        let (before, mut after) = loop {
            if !rising.is_some() {
                return;
            } else if self.table[rising].address >= at {
                break (self.table[rising].below, rising);
            } else if self.table[falling].address < at {
                break (falling, self.table[falling].above);
            }
            (rising, falling) = (self.table[rising].above, self.table[falling].below);
        };
        if before.is_some() && self.table[before].end() > at {
            let size = self.table[before].end() - at;
            self.table[before].size -= size;
            let rest = Chunk { address: at, size, above: after, ..Chunk::default() };
            let rest = self.table.insert(rest);
            if after.is_some() {
                self.table[after].below = rest;
            } else {
                last = rest;
            }
            after = rest;
        }
        self.set_runs(lower, first, before);
        self.set_runs(upper, after, last);
    }
}
