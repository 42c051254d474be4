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
        let holds = |gap: &Chunk| gap.address <= range.start && range.end <= gap.end();
        let (mut id, _) = self.on(List::GAPS).find(|(_, gap)| holds(gap))?;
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
        self.reserve()?;
        let mut free = self.free_from(List::of(least.max(1)));
        let chosen = free.find_map(|(id, chunk)| Some((id, choose(chunk.range())?)));
        drop(free);
        let (id, range) = chosen?;
        let id = self.isolate(id, range.clone());
        self.use_fresh(id, range.end);
        self.capacity -= range.len();
        self.settle(id, Kind::Gap);
        Some(range)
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
