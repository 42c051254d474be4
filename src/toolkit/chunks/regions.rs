//! Turning gaps into free chunks and back, as regions come and go.

use core::ops::Range;

use super::{Chunk, ChunkId, Chunks, Kind, List};

/// A gap, and the free bytes on either side that a region in it would merge with.
pub(crate) struct Opening {
    pub gap: Range<usize>,
    pub free_below: usize,
    pub free_above: usize,
}

impl Chunks {
    pub(crate) fn openings(&self) -> impl Iterator<Item = Opening> {
        self.on(List::GAPS).map(|(_, gap)| Opening {
            gap: gap.range(),
            free_below: self.free_size(gap.below),
            free_above: self.free_size(gap.above),
        })
    }

    /// Adds free addresses, after `reserve`. Fails if the arena has some of them.
    pub(crate) fn add(&mut self, range: Range<usize>, merges: bool, fresh: bool) -> Option<()> {
        let mut id = self.gap_holding(&range)?;
        self.capacity += range.len();
        if merges {
            id = self.isolate(id, range);
        } else {
            // Both cuts are made even where they leave nothing, for the empty gaps of rule 2.
            id = self.split(id, range.start);
            let above = self.split(id, range.end);
            self.link(above, List::GAPS);
        }
        if fresh {
            self.make_fresh(id);
        }
        self.settle(id, Kind::Free);
        Some(())
    }

    /// Removes a range that `choose` finds in a free chunk of at least `least` bytes.
    pub(crate) fn remove_free(
        &mut self,
        least: usize,
        choose: impl Fn(Range<usize>) -> Option<Range<usize>>,
    ) -> Option<Range<usize>> {
        let (id, range) = self.free_of(least).find_map(|(id, free)| Some((id, choose(free)?)))?;
        self.remove_range(id, range.clone()).map(|()| range)
    }

    /// The free chunks of about `least` bytes and more.
    pub(crate) fn free_of(&self, least: usize) -> impl Iterator<Item = (ChunkId, Range<usize>)> {
        self.free_from(List::of(least.max(1))).map(|(id, chunk)| (id, chunk.range()))
    }

    /// Removes `range` of a free chunk.
    pub(crate) fn remove_range(&mut self, id: ChunkId, range: Range<usize>) -> Option<()> {
        self.reserve()?;
        let id = self.isolate(id, range.clone());
        self.use_fresh(id, range.end);
        self.capacity -= range.len();
        self.settle(id, Kind::Gap);
        Some(())
    }

    /// Removes a used chunk, whose addresses are no longer the arena's.
    pub(crate) fn remove_used(&mut self, id: ChunkId) {
        self.used -= self.table[id].size;
        self.capacity -= self.table[id].size;
        self.settle(id, Kind::Gap);
    }

    /// Adds addresses as a used chunk, after `reserve`. Fails if the arena has some of them.
    pub(crate) fn add_used(&mut self, range: Range<usize>) -> Option<ChunkId> {
        let id = self.isolate(self.gap_holding(&range)?, range.clone());
        self.table[id].kind = Kind::Used;
        self.used += range.len();
        self.capacity += range.len();
        Some(id)
    }

    fn gap_holding(&self, range: &Range<usize>) -> Option<ChunkId> {
        let holds = |gap: &Chunk| gap.address <= range.start && range.end <= gap.end();
        self.on(List::GAPS).find(|(_, gap)| holds(gap)).map(|(id, _)| id)
    }

    /// Makes `range` of a free chunk or gap a chunk of its own, on no list.
    pub(super) fn isolate(&mut self, mut id: ChunkId, range: Range<usize>) -> ChunkId {
        let was = self.table[id].list;
        self.unlink(id);
        if self.table[id].address < range.start {
            let lower = id;
            id = self.split(lower, range.start);
            self.file(lower, was);
        }
        if range.end < self.table[id].end() {
            let upper = self.split(id, range.end);
            self.file(upper, was);
        }
        id
    }

    /// Makes a chunk that is on no list free or a gap, merged with neighbours of that kind.
    pub(super) fn settle(&mut self, mut id: ChunkId, kind: Kind) -> ChunkId {
        let Chunk { below, above, .. } = self.table[id];
        self.table[id].kind = kind;
        if self.table[above].kind == kind {
            self.unlink(above);
            self.absorb(id, above);
        }
        if self.table[below].kind == kind {
            self.unlink(below);
            self.absorb(below, id);
            id = below;
        }
        self.file(id, List::default());
        id
    }
}
