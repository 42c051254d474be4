//! Best fit with coalescing over plain numbers: no lock and no source.
//!
//! 1. Chunks tile all addresses, in one list from low to high. What the arena lacks is a gap.
//! 2. No two free chunks touch. Regions that must not merge have an empty gap between them.
//! 3. A free chunk is on the list for its size, and a gap is on the list of gaps.
//! 4. A free or held chunk lists its fresh runs, which have no pages, from low to high. No two touch.
//! 5. `capacity = used + fresh + retained`.
//!
//! Allocating takes at most [`SPARE_RECORDS`] records, and freeing takes none.

mod bins;
mod check;
mod fresh;
mod holding;
mod regions;
mod roomy;

use core::ops::Range;

use bins::{Bins, List};

use crate::base::table::{Id, Table, keyed_by};

pub(crate) type ChunkId = Id<Chunk>;

/// The most that one operation takes: two cuts, each through a fresh run.
const SPARE_RECORDS: usize = 4;
/// How many chunks that may not fit are tried before one that must.
const PROBES: usize = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Not a chunk: slot 0, a vacant record or a fresh run.
    #[default]
    Other,
    Free,
    Used,
    /// Free, but out of the bins while its pages are being released.
    Held,
    Gap,
}

/// A new block, and the addresses in it that have no pages yet.
pub(crate) struct Allocation {
    pub address: usize,
    pub fresh: Range<usize>,
}

/// One cache line.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub(crate) struct Chunk {
    pub address: usize,
    pub size: usize,
    /// What the owner of a used chunk asked for, and its number.
    pub requested: usize,
    pub serial: u64,
    /// Neighbours by address.
    below: ChunkId,
    above: ChunkId,
    /// Neighbours on `list`. A used chunk is on none, and lends `next` to the index.
    previous: ChunkId,
    next: ChunkId,
    first_fresh: ChunkId,
    last_fresh: ChunkId,
    list: List,
    pub kind: Kind,
    /// Whether a used chunk would like the room above it.
    is_growing: bool,
}

impl Chunk {
    #[inline(always)]
    pub(crate) fn end(&self) -> usize {
        self.address + self.size
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.address..self.end()
    }

    /// The bytes to skip so that a block is aligned, if it then fits.
    #[inline(always)]
    fn padding(&self, size: usize, align: usize) -> Option<usize> {
        let padding = self.address.wrapping_neg() & (align - 1);
        (self.size >= size + padding).then_some(padding)
    }
}

keyed_by!(Chunk, address, next);

/// Sizes are from 1 to `isize::MAX`, and alignments are powers of two.
pub(crate) struct Chunks {
    pub table: Table<Chunk>,
    bins: Bins,
    /// The record that the last freed block became part of. It may be anything by now.
    latest: ChunkId,
    pub capacity: usize,
    pub used: usize,
    pub fresh: usize,
    /// Whether a request gives up after [`PROBES`] chunks that are nearly large enough, and tries
    /// no others of their kind. It suits an owner that can grow.
    pub bounds_search: bool,
}

impl Chunks {
    pub(crate) fn new() -> Option<Self> {
        // As "no fresh run", slot 0 starts above every block.
        let table = Table::new(Chunk { address: usize::MAX, ..Chunk::default() })?;
        let mut chunks = Self {
            table,
            bins: Bins::new()?,
            latest: ChunkId::NONE,
            capacity: 0,
            used: 0,
            fresh: 0,
            bounds_search: false,
        };
        let all = Chunk { size: usize::MAX, kind: Kind::Gap, ..Chunk::default() };
        let all = chunks.insert_above(ChunkId::NONE, all);
        chunks.link(all, List::GAPS);
        Some(chunks)
    }

    #[inline(always)]
    pub(crate) fn retained(&self) -> usize {
        self.capacity - self.used - self.fresh
    }

    pub(crate) fn metadata(&self) -> usize {
        self.table.bytes() + Bins::BYTES
    }

    /// Makes room for the records of one operation.
    #[inline(always)]
    pub(crate) fn reserve(&mut self) -> Option<()> {
        self.table.reserve(SPARE_RECORDS)
    }

    /// The best chunk from `list` up, cut so that it starts aligned, and room for a record.
    #[inline(never)]
    fn prepare(&mut self, list: List, size: usize, align: usize) -> Option<ChunkId> {
        self.reserve()?;
        let id = self.resident_instead_of(self.search(list, size, align)?, size, align);
        Some(self.skip_to(id, self.table[id].address.next_multiple_of(align)))
    }

    /// Unless the search is bounded, it is `None` only if no chunk fits.
    fn search(&self, from: List, size: usize, align: usize) -> Option<ChunkId> {
        let fits = |(id, chunk): (ChunkId, &Chunk)| chunk.padding(size, align).map(|_| id);
        let mut nearest = self.free_from(from);
        if let Some(id) = nearest.by_ref().take(PROBES).find_map(fits) {
            return Some(id);
        }
        // The head of the next bin up fits unless the alignment is in the way.
        let above = |size| self.free_from(List::of(size).cold().next()).next().and_then(fits);
        let found = above(size).or_else(|| above(size + (align - 1)));
        found.or_else(|| nearest.take_while(|_| !self.bounds_search).find_map(fits))
    }

    fn on(&self, list: List) -> impl Iterator<Item = (ChunkId, &Chunk)> {
        self.table.walk(self.bins.head(list), |chunk| chunk.next)
    }

    /// The free chunks from list `from` up.
    #[inline]
    fn free_from(&self, mut from: List) -> impl Iterator<Item = (ChunkId, &Chunk)> {
        let mut next = ChunkId::NONE;
        core::iter::from_fn(move || {
            let id = next.get().or_else(|| Some(self.bins.head(self.bins.first_from(from)?)))?;
            let chunk = &self.table[id];
            (next, from) = (chunk.next, chunk.list.next());
            Some((id, chunk))
        })
    }

    pub(crate) fn largest_free(&self) -> usize {
        let top = self.bins.last().into_iter().flat_map(|list| self.free_from(list.warm()));
        top.map(|(_, chunk)| chunk.size).max().unwrap_or(0)
    }

    /// Every chunk from `first` up.
    pub(crate) fn upward(&self, first: ChunkId) -> impl Iterator<Item = (ChunkId, &Chunk)> {
        self.table.walk(first, |chunk| chunk.above)
    }

    pub(crate) fn lowest(&self) -> ChunkId {
        self.table[ChunkId::NONE].above
    }

    /// Cuts a block from the low end of the best chunk. The grant has its longest fresh run.
    #[inline(always)]
    pub(crate) fn allocate(&mut self, size: usize, align: usize) -> Option<(ChunkId, Allocation)> {
        let list = self.bins.first_from(List::of(size))?;
        let mut id = self.bins.head(list);
        // Only in the block's own bin can a chunk be too small. One from the next bin is as good
        // as any further down the list, and costs fewer cache misses.
        if self.table[id].size < size
            && let Some(next) = self.bins.first_from(list.next())
            && (next.adjoins(list) || !self.table[id].next.is_some())
        {
            id = self.bins.head(next);
        }
        let is_ready = |id: ChunkId| {
            let chunk = &self.table[id];
            chunk.size >= size
                && chunk.address & (align - 1) == 0
                && !self.has_fresh_below(chunk, chunk.address + size)
        };
        if !is_ready(id) || !self.table.has_vacancy() {
            // A chunk that needs new pages is passed over at each call, so that must be cheap.
            let is_passed_over = self.table[id].first_fresh.is_some() && self.table.has_vacancy();
            id = match is_passed_over
                && self.table[self.latest].kind == Kind::Free
                && is_ready(self.latest)
            {
                true => self.latest,
                false => self.prepare(list, size, align)?,
            };
        }
        Some(self.cut(id, size))
    }

    /// Makes a block of the low end of a free chunk.
    #[inline(always)]
    fn cut(&mut self, id: ChunkId, size: usize) -> (ChunkId, Allocation) {
        let Chunk { address, size: whole, below, .. } = self.table[id];
        let grant = Allocation { address, fresh: self.use_fresh(id, address + size) };
        self.used += size;
        if whole == size {
            self.unlink(id);
            (self.table[id].kind, self.table[id].is_growing) = (Kind::Used, false);
            return (id, grant);
        }
        // The rest keeps the record, and with it its fresh runs and often its place in a bin.
        self.trim_front(id, size);
        let block = Chunk { address, size, kind: Kind::Used, ..Chunk::default() };
        (self.insert_between(below, id, block), grant)
    }

    /// The part of a free chunk from `address` up, as a chunk of its own.
    fn skip_to(&mut self, id: ChunkId, address: usize) -> ChunkId {
        if self.table[id].address == address {
            return id;
        }
        let list = self.table[id].list;
        self.unlink(id);
        let upper = self.split(id, address);
        self.file(id, list);
        self.file(upper, list);
        upper
    }

    #[inline(always)]
    fn trim_front(&mut self, id: ChunkId, bytes: usize) {
        let chunk = &mut self.table[id];
        chunk.address += bytes;
        let Chunk { size, list, .. } = *chunk;
        self.set_free_size(id, size - bytes, list, list);
    }

    /// Returns the free chunk that the block is now part of.
    #[inline(always)]
    pub(crate) fn free(&mut self, id: ChunkId) -> ChunkId {
        let Chunk { address, size, below, above, .. } = self.table[id];
        self.used -= size;
        let (lower, upper) = (self.table[below], self.table[above]);
        // A neighbour's record is kept, for the same reasons as in `cut`.
        self.latest = match (lower.kind == Kind::Free, upper.kind == Kind::Free) {
            (false, false) => {
                self.table[id].kind = Kind::Free;
                self.link(id, List::of(size));
                id
            }
            (false, true) => {
                self.table[above].address = address;
                self.remove_between(below, id, above);
                self.set_free_size(above, upper.size + size, upper.list, List::default());
                above
            }
            (true, false) => {
                self.remove_between(below, id, above);
                self.set_free_size(below, lower.size + size, lower.list, List::default());
                below
            }
            (true, true) => {
                self.unlink(above);
                if upper.first_fresh.is_some() {
                    self.join_fresh(below, above);
                }
                self.vacate(id);
                self.remove_between(below, above, upper.above);
                let size = lower.size + size + upper.size;
                self.set_free_size(below, size, lower.list, List::default());
                below
            }
        };
        self.latest
    }

    /// Resizes a chunk that is on list `from`, and leaves it as cold as `like`.
    #[inline(always)]
    fn set_free_size(&mut self, id: ChunkId, size: usize, from: List, like: List) {
        self.table[id].size = size;
        let list = List::of(size).as_cold_as(like);
        if list != from {
            self.unlink(id);
            self.link(id, list);
        }
    }

    /// Moves the end of a used chunk, if the chunk above allows it.
    pub(crate) fn resize(&mut self, id: ChunkId, size: usize) -> Option<()> {
        let Chunk { address, size: before, above, .. } = self.table[id];
        if size < before {
            self.reserve()?;
            let rest = self.split(id, address + size);
            self.free(rest);
        } else if size > before {
            let more = size - before;
            if self.free_above(id) < more {
                return None;
            }
            self.use_fresh(above, address + size);
            if self.table[above].size == more {
                self.unlink(above);
                self.remove(above);
            } else {
                self.trim_front(above, more);
            }
            self.table[id].size = size;
            self.used += more;
        }
        Some(())
    }

    /// Where the arena's addresses end, if only free ones lie between there and the used chunk `id`.
    pub(crate) fn end_above(&self, id: ChunkId) -> Option<usize> {
        let mut beyond = self.upward(self.table[id].above).map(|(_, chunk)| chunk);
        beyond
            .find(|chunk| chunk.kind != Kind::Free)
            .filter(|it| it.kind == Kind::Gap)
            .map(|it| it.address)
    }

    pub(crate) fn above(&self, id: ChunkId) -> ChunkId {
        self.table[id].above
    }

    pub(crate) fn free_above(&self, id: ChunkId) -> usize {
        self.free_size(self.table[id].above)
    }

    fn free_size(&self, id: ChunkId) -> usize {
        if self.table[id].kind == Kind::Free { self.table[id].size } else { 0 }
    }

    /// Cuts a chunk that is on no list at address `at`, and returns the upper part.
    fn split(&mut self, id: ChunkId, at: usize) -> ChunkId {
        let Chunk { address, size, kind, .. } = self.table[id];
        self.table[id].size = at - address;
        let upper = Chunk { address: at, size: address + size - at, kind, ..Chunk::default() };
        let upper = self.insert_above(id, upper);
        self.divide_fresh(id, upper);
        upper
    }

    /// Adds `upper`, which is on no list, to `lower`.
    #[inline(always)]
    fn absorb(&mut self, lower: ChunkId, upper: ChunkId) {
        self.table[lower].size += self.table[upper].size;
        if self.table[upper].first_fresh.is_some() {
            self.join_fresh(lower, upper);
        }
        self.remove(upper);
    }

    fn insert_above(&mut self, below: ChunkId, chunk: Chunk) -> ChunkId {
        self.insert_between(below, self.table[below].above, chunk)
    }

    #[inline(always)]
    fn insert_between(&mut self, below: ChunkId, above: ChunkId, chunk: Chunk) -> ChunkId {
        let id = self.table.insert(Chunk { below, above, ..chunk });
        self.table[below].above = id;
        self.table[above].below = id;
        id
    }

    fn remove(&mut self, id: ChunkId) {
        self.remove_between(self.table[id].below, id, self.table[id].above);
    }

    #[inline(always)]
    fn remove_between(&mut self, below: ChunkId, id: ChunkId, above: ChunkId) {
        self.table[below].above = above;
        self.table[above].below = below;
        self.vacate(id);
    }

    #[inline(always)]
    fn vacate(&mut self, id: ChunkId) {
        self.table[id].kind = Kind::Other;
        self.table.remove(id);
    }

    /// Puts a free chunk or a gap on its list. A free one is as cold as `was`.
    fn file(&mut self, id: ChunkId, was: List) {
        let Chunk { size, kind, .. } = self.table[id];
        self.link(id, if kind == Kind::Gap { List::GAPS } else { List::of(size).as_cold_as(was) });
    }

    #[inline(always)]
    fn relink(&mut self, id: ChunkId, list: List) {
        if self.table[id].list != list {
            self.unlink(id);
            self.link(id, list);
        }
    }

    #[inline(always)]
    fn link(&mut self, id: ChunkId, list: List) {
        let next = self.bins.push(list, id);
        let chunk = &mut self.table[id];
        (chunk.list, chunk.previous, chunk.next) = (list, ChunkId::NONE, next);
        self.table[next].previous = id;
    }

    #[inline(always)]
    fn unlink(&mut self, id: ChunkId) {
        let Chunk { list, previous, next, .. } = self.table[id];
        self.table[next].previous = previous;
        if previous.is_some() {
            self.table[previous].next = next;
        } else {
            self.bins.pop(list, next);
        }
    }
}
