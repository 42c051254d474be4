//! Which memory is live, which is idle, and which a stream may still be using.
//!
//! 1. All extents are in one list, from low addresses to high.
//! 2. Free neighbours merge only if their fences are equal, so no byte waits for a later point than
//!    its own. An idle extent has no fence, and belongs to the host.
//! 3. Free neighbours of one stream form a group, which the stream uses as one piece. The group's
//!    lowest extent stands for it in the stream's bins, and its two ends point to each other.
//! 4. A live extent keeps the fence of the memory that it was cut from. If another stream frees it
//!    before that has passed, it has two, and nobody gets it until the first one passes.

#![forbid(unsafe_code)]

use core::ops::Range;

use super::bins::{Bin, Bins};
use super::progress::{Fence, Progress, StreamId};
use crate::base::table::{Id, Record, Table};

pub(super) type ExtentId = Id<Extent>;

/// One operation cuts at most twice.
const SPARE_RECORDS: usize = 2;
/// How many extents of a bin the fast path tries before it goes to the next bin.
const PROBES: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent {
    pub address: usize,
    pub size: usize,
    pub fence: Fence,
    /// The second fence of rule 4.
    pub next_fence: Fence,
    pub below: ExtentId,
    pub above: ExtentId,
    /// For the lowest extent of a group, the group's size.
    span: usize,
    other_end: ExtentId,
    /// Neighbours in `bin`.
    previous: ExtentId,
    next: ExtentId,
    bin: Bin,
    pub is_free: bool,
    /// Whether a block may span the border with the extent below.
    pub joins_below: bool,
}

impl Extent {
    #[inline]
    pub(super) fn end(&self) -> usize {
        self.address + self.size
    }

    /// Whether this extent and the one above it are in one group, if both are free.
    #[inline(always)]
    fn groups_with(&self, above: &Self) -> bool {
        above.joins_below
            && self.fence.stream == above.fence.stream
            && self.next_fence.is_none()
            && above.next_fence.is_none()
    }
}

impl Record for Extent {
    #[inline]
    fn chain(&self) -> ExtentId {
        self.next
    }

    #[inline]
    fn set_chain(&mut self, next: ExtentId) {
        self.next = next;
    }
}

/// What a stream asks for. The size is rounded, and the alignment is a power of two.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub stream: StreamId,
    pub size: usize,
    pub align: usize,
}

impl Request {
    /// Where the block would start in `range`, if it fits.
    #[inline]
    pub(super) fn start_in(self, range: Range<usize>) -> Option<usize> {
        let padding = range.start.wrapping_neg() & (self.align - 1);
        (range.end - range.start >= self.size + padding).then(|| range.start + padding)
    }
}

pub(super) struct Extents {
    pub table: Table<Extent>,
    pub progress: Progress,
    /// By a stream's slot.
    bins: Vec<Bins>,
}

impl Extents {
    pub(super) fn new() -> Option<Self> {
        let table = Table::new(Extent::default())?;
        Some(Self { table, progress: Progress::new(), bins: vec![Bins::EMPTY] })
    }

    pub(super) fn add_bins(&mut self, stream: StreamId) {
        self.bins.resize_with(self.bins.len().max(stream.slot() + 1), || Bins::EMPTY);
    }

    /// Makes room for the records of one operation.
    #[inline]
    pub(super) fn reserve(&mut self) -> Option<()> {
        self.table.reserve(SPARE_RECORDS)
    }

    /// The lowest extent of each group of a stream's slot, from bin `from` up.
    fn groups_in(&self, slot: usize, from: Bin) -> impl Iterator<Item = (ExtentId, &Extent)> {
        let bins = &self.bins[slot];
        core::iter::successors(bins.first_from(from), |bin| bins.first_from(bin.next()))
            .flat_map(|bin| self.table.walk(bins.head(bin), |extent| extent.next))
    }

    pub(super) fn idle_from(&self, size: usize) -> impl Iterator<Item = (ExtentId, &Extent)> {
        self.groups_in(StreamId::HOST.slot(), Bin::of(size))
    }

    /// The free extents of a stream's slot. Those of one group come from low to high.
    pub(super) fn free_in(&self, slot: usize) -> impl Iterator<Item = (ExtentId, &Extent)> {
        self.groups_in(slot, Bin::BLOCKED).flat_map(|(id, lowest)| {
            let end = lowest.address + lowest.span;
            self.table.walk(id, |it| it.above).take_while(move |(_, it)| it.address < end)
        })
    }

    /// The free extents that have a fence.
    pub(super) fn pending(&self) -> impl Iterator<Item = (ExtentId, &Extent)> {
        (1..self.bins.len()).flat_map(|slot| self.free_in(slot))
    }

    /// Cuts a block from the smallest group that is idle or the stream's own. It can miss one that fits.
    #[inline]
    pub(super) fn allocate(&mut self, request: Request) -> Option<ExtentId> {
        let [own, idle] = [request.stream, StreamId::HOST].map(|it| self.probe(it, request));
        let (mut id, start) = match (own, idle) {
            (Some(own), Some(idle)) if self.table[idle.0].span < self.table[own.0].span => idle,
            _ => own.or(idle)?,
        };
        self.reserve()?;
        while self.table[id].end() <= start {
            id = self.table[id].above;
        }
        let block = self.claim(id, start..start + request.size);
        while self.table[block].size < request.size {
            let point = self.table[self.table[block].above].fence.point;
            self.table[block].fence.point = self.table[block].fence.point.max(point);
            self.absorb_above(block);
        }
        Some(block)
    }

    #[inline(always)]
    fn probe(&self, stream: StreamId, request: Request) -> Option<(ExtentId, usize)> {
        let bins = &self.bins[stream.slot()];
        let mut from = Bin::of(request.size);
        loop {
            let bin = bins.first_from(from)?;
            for (id, extent) in self.table.walk(bins.head(bin), |it| it.next).take(PROBES) {
                if let Some(start) = request.start_in(extent.address..extent.address + extent.span)
                {
                    return Some((id, start));
                }
            }
            from = bin.next();
        }
    }

    /// Makes the free memory in `range` live, and returns its lowest extent. It starts in `first`.
    #[inline]
    pub(super) fn claim(&mut self, first: ExtentId, range: Range<usize>) -> ExtentId {
        if self.table[first].address < range.start {
            let padding = self.claim_up_to(first, range.start);
            self.link(padding);
        }
        let lowest = self.claim_up_to(first, range.end);
        let mut last = lowest;
        while self.table[last].end() < range.end {
            last = self.claim_up_to(self.table[last].above, range.end);
        }
        lowest
    }

    /// Makes the part of a free extent below `end` live. Any rest keeps the record.
    #[inline(always)]
    fn claim_up_to(&mut self, id: ExtentId, end: usize) -> ExtentId {
        self.unlink(id);
        let whole = self.table[id];
        if whole.end() <= end {
            return id;
        }
        let front = self.insert(Extent { size: end - whole.address, above: id, ..whole });
        let rest = &mut self.table[id];
        (rest.address, rest.size, rest.joins_below) = (end, whole.end() - end, true);
        self.link(id);
        front
    }

    /// Frees a block at `fence`.
    #[inline]
    pub(super) fn free(&mut self, id: ExtentId, fence: Fence) {
        self.progress.note_free(fence);
        let extent = &mut self.table[id];
        if extent.fence.stream == fence.stream {
            extent.fence.point = extent.fence.point.max(fence.point);
        } else {
            extent.next_fence = fence;
        }
        self.settle(id);
    }

    /// Makes a live extent free, without the fences that have passed, and merges it by rule 2.
    #[inline]
    pub(super) fn settle(&mut self, mut id: ExtentId) {
        let extent = &mut self.table[id];
        if self.progress.has_passed(extent.next_fence) {
            extent.next_fence = Fence::NONE;
        }
        if self.progress.has_passed(extent.fence) {
            extent.fence = core::mem::take(&mut extent.next_fence);
        }
        let Extent { below, above, fence, next_fence, joins_below, .. } = *extent;
        let is_alike = |it: &Extent| it.is_free && it.fence == fence && it.next_fence == next_fence;
        if is_alike(&self.table[above]) && self.table[above].joins_below {
            self.unlink(above);
            self.absorb_above(id);
        }
        if is_alike(&self.table[below]) && joins_below {
            self.unlink(below);
            self.absorb_above(below);
            id = below;
        }
        self.link(id);
    }

    /// Lifts the fences that `stream` is known to have passed. If it is the one that wants memory,
    /// its groups stay whole, and only extents with two fences change.
    pub(super) fn lift_fences(&mut self, stream: StreamId, is_requester: bool) {
        let slot = stream.slot();
        let has_passed = |(id, it): (_, &Extent)| self.progress.has_passed(it.fence).then_some(id);
        let passed: Vec<_> = if is_requester {
            let blocked = self.table.walk(self.bins[slot].head(Bin::BLOCKED), |it| it.next);
            blocked.filter_map(has_passed).collect()
        } else {
            self.free_in(slot).filter_map(has_passed).collect()
        };
        for id in passed {
            self.unlink(id);
            self.settle(id);
        }
    }

    /// Adds idle memory, after `reserve`. `joins` says whether it may merge with what it touches
    /// below, and above.
    pub(super) fn add(&mut self, range: Range<usize>, joins: [bool; 2]) {
        let mut downward = self.table.walk(self.table[ExtentId::NONE].below, |it| it.below);
        let below = downward.find(|(_, it)| it.address < range.start);
        let below = below.map_or(ExtentId::NONE, |(id, _)| id);
        drop(downward);
        let above = self.table[below].above;
        let joins_below = joins[0] && below.is_some() && self.table[below].end() == range.start;
        self.table[above].joins_below = joins[1] && self.table[above].address == range.end;
        let (address, size) = (range.start, range.len());
        let id =
            self.insert(Extent { address, size, below, above, joins_below, ..Extent::default() });
        self.settle(id);
    }

    /// Forgets the part of an idle extent below `end`, after `reserve`.
    pub(super) fn remove_up_to(&mut self, id: ExtentId, end: usize) {
        let front = self.claim_up_to(id, end);
        let above = self.table[front].above;
        self.table[above].joins_below = false;
        self.remove(front);
    }

    /// Adds the extent above to this one. Neither is in a bin.
    #[inline]
    pub(super) fn absorb_above(&mut self, id: ExtentId) {
        let above = self.table[id].above;
        self.table[id].size += self.table[above].size;
        self.remove(above);
    }

    #[inline]
    fn insert(&mut self, extent: Extent) -> ExtentId {
        let id = self.table.insert(extent);
        self.table[extent.below].above = id;
        self.table[extent.above].below = id;
        id
    }

    #[inline]
    fn remove(&mut self, id: ExtentId) {
        let Extent { below, above, .. } = self.table[id];
        self.table[below].above = above;
        self.table[above].below = below;
        self.table.remove(id);
    }

    /// The free extents below and above `id` that belong in a group with it.
    #[inline(always)]
    fn group_neighbours(&self, id: ExtentId) -> (Option<ExtentId>, Option<ExtentId>) {
        let extent = &self.table[id];
        let (below, above) = (&self.table[extent.below], &self.table[extent.above]);
        (
            (below.is_free && below.groups_with(extent)).then_some(extent.below),
            (above.is_free && extent.groups_with(above)).then_some(extent.above),
        )
    }

    /// Makes an extent free, in one group with its neighbours.
    #[inline(always)]
    fn link(&mut self, id: ExtentId) {
        let (below, above) = self.group_neighbours(id);
        let (mut lowest, mut highest) = (id, id);
        if let Some(below) = below {
            lowest = self.table[below].other_end;
            self.remove_group(lowest);
        }
        if let Some(above) = above {
            highest = self.table[above].other_end;
            self.remove_group(above);
        }
        self.table[id].is_free = true;
        self.add_group(lowest, highest);
    }

    /// Makes an extent live. What is left of its group on each side stays one.
    #[inline(always)]
    fn unlink(&mut self, id: ExtentId) {
        let (below, above) = self.group_neighbours(id);
        let mut lowest = if above.is_none() { self.table[id].other_end } else { id };
        while let (Some(lower), _) = self.group_neighbours(lowest) {
            lowest = lower;
        }
        let highest = self.table[lowest].other_end;
        self.remove_group(lowest);
        self.table[id].is_free = false;
        if let Some(below) = below {
            self.add_group(lowest, below);
        }
        if let Some(above) = above {
            self.add_group(above, highest);
        }
    }

    #[inline(always)]
    fn add_group(&mut self, lowest: ExtentId, highest: ExtentId) {
        self.table[highest].other_end = lowest;
        let end = self.table[highest].end();
        let extent = &mut self.table[lowest];
        (extent.span, extent.other_end) = (end - extent.address, highest);
        extent.bin = if extent.next_fence.is_none() { Bin::of(extent.span) } else { Bin::BLOCKED };
        let bins = &mut self.bins[extent.fence.stream.slot()];
        let next = bins.head(extent.bin);
        (extent.previous, extent.next) = (ExtentId::NONE, next);
        bins.set_head(extent.bin, lowest);
        self.table[next].previous = lowest;
    }

    #[inline(always)]
    fn remove_group(&mut self, lowest: ExtentId) {
        let Extent { previous, next, bin, fence, .. } = self.table[lowest];
        self.table[next].previous = previous;
        if previous.is_some() {
            self.table[previous].next = next;
        } else {
            self.bins[fence.stream.slot()].set_head(bin, next);
        }
    }
}
