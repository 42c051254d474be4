//! All that an arena's lock protects.

use core::ops::Range;

use allocator_api2::vec::Vec;

use super::in_flight::InFlight;
use crate::base::stats::{Peaks, Stats};
use crate::base::table::Index;
use crate::sys::Pages;
use crate::toolkit::arenas::{Charge, Spares};
use crate::toolkit::checked_source::Region;
use crate::toolkit::chunks::{Chunk, ChunkId, Chunks, Kind};
use crate::toolkit::error::{Cause, Misuse};
use crate::toolkit::source::{Capabilities, Refusal};

/// The empty tables of a [`State`].
type Tables = (Chunks, Index<Chunk>, Vec<Region, Pages>);

static SPARE_TABLES: Spares<Tables> = Spares::new();

pub(super) struct State {
    pub chunks: Chunks,
    /// Used chunks by address.
    pub index: Index<Chunk>,
    pub allocations: u64,
    pub peaks: Peaks,
    pub least_retained: usize,
    /// Threads that sleep until something is freed or an operation in flight ends.
    pub sleepers: u32,
    pub in_flight: InFlight,
    /// In order of address.
    pub regions: Vec<Region, Pages>,
    /// Where the latest stretch of regions starts. The arena grows upward from there.
    pub home: Option<usize>,
    /// Where the last page of the memory map ended.
    pub map_cursor: ChunkId,
    pub charge: Charge,
    /// Whether the charge is for resident pages. If not, it is for whole regions.
    pub charges_pages: bool,
    /// What the regions may add up to: more than the limit, if that has been lowered.
    pub highest_ceiling: usize,
}

impl State {
    pub(super) fn new(home: Option<usize>, charge: Charge, can: Capabilities) -> Option<Self> {
        let new_tables = || Some((Chunks::new()?, Index::new()?, Vec::new_in(Pages)));
        let (chunks, index, regions) = SPARE_TABLES.take().or_else(new_tables)?;
        Some(Self {
            chunks,
            index,
            allocations: 0,
            peaks: Peaks::default(),
            least_retained: 0,
            sleepers: 0,
            in_flight: InFlight::default(),
            regions,
            home,
            map_cursor: ChunkId::NONE,
            charge,
            charges_pages: can.discards && can.merges,
            highest_ceiling: 0,
        })
    }

    /// Empties the tables and leaves them to another arena, unless they have grown large.
    pub(super) fn recycle(mut self) {
        if self.metadata() > Spares::<Tables>::LARGEST {
            return;
        }
        // Freeing a chunk never takes the record of the one below it.
        let mut below = self.chunks.lowest();
        while let Some(chunk) = self.chunk_at_or_above(below) {
            match self.chunks.table[chunk] {
                Chunk { kind: Kind::Used, address, .. } => {
                    self.index.remove(&mut self.chunks.table, address);
                    self.chunks.free(chunk);
                    below = if chunk == below { self.chunks.lowest() } else { below };
                }
                _ => below = chunk,
            }
        }
        while self.chunks.remove_free(1, Some).is_some() {}
        if self.chunks.capacity == 0 {
            self.regions.clear();
            SPARE_TABLES.put((self.chunks, self.index, self.regions));
        }
    }

    /// `id` if it is used, and otherwise the next chunk up.
    fn chunk_at_or_above(&self, id: ChunkId) -> Option<ChunkId> {
        let is_used = self.chunks.table[id].kind == Kind::Used;
        self.chunks.upward(id).nth(usize::from(!is_used)).map(|(id, _)| id)
    }

    /// Records a block that has just been cut.
    #[inline(always)]
    pub(super) fn register(&mut self, id: ChunkId, requested: usize, size: usize) {
        self.allocations += 1;
        let chunk = &mut self.chunks.table[id];
        (chunk.requested, chunk.serial) = (requested, self.allocations);
        self.index.insert(&mut self.chunks.table, id);
        self.note_use(size);
    }

    #[inline(always)]
    pub(super) fn note_use(&mut self, size: usize) {
        self.peaks.note_block(size, self.chunks.used);
        self.note_retained();
    }

    #[inline(always)]
    pub(super) fn note_retained(&mut self) {
        if self.chunks.retained() < self.least_retained {
            core::hint::cold_path();
            self.least_retained = self.chunks.retained();
        }
    }

    /// The least that has been retained since the last call.
    pub(super) fn take_idle(&mut self) -> usize {
        core::mem::replace(&mut self.least_retained, self.chunks.retained())
    }

    #[inline(always)]
    pub(super) fn free(&mut self, address: usize) -> Result<(), Misuse> {
        let id = self.index.remove(&mut self.chunks.table, address);
        self.chunks.free(id.ok_or_else(|| self.misuse(address))?);
        Ok(())
    }

    #[inline]
    pub(super) fn block(&self, address: usize) -> Result<ChunkId, Misuse> {
        self.index.find(&self.chunks.table, address).ok_or_else(|| self.misuse(address))
    }

    #[cold]
    fn misuse(&self, address: usize) -> Misuse {
        let mut chunks = self.chunks.upward(self.chunks.lowest());
        match chunks.find(|(_, chunk)| address < chunk.end()).map(|(_, chunk)| chunk.kind) {
            Some(Kind::Free | Kind::Held) => Misuse::DoubleFree(address),
            Some(Kind::Used) => Misuse::Interior(address),
            _ => Misuse::Foreign(address),
        }
    }

    pub(super) fn resident(&self) -> usize {
        self.chunks.capacity - self.chunks.fresh
    }

    /// The bytes that the arena is to be charged for.
    pub(super) fn held(&self) -> usize {
        match self.charges_pages {
            true => self.resident() - self.in_flight.refused,
            false => self.chunks.capacity + self.in_flight.in_transit,
        }
    }

    /// Charges for what is held and `more`, if the limits allow that.
    pub(super) fn cover(&mut self, more: usize) -> Result<(), Cause> {
        self.charge.cover(self.held().saturating_add(more))
    }

    pub(super) fn settle_charge(&mut self) {
        self.charge.settle(self.held());
    }

    /// The bytes without pages that the block `id` would get by growing to `end`.
    pub(super) fn fresh_up_to(&self, id: ChunkId, end: usize) -> usize {
        let above = self.chunks.upward(id).nth(1).into_iter();
        let runs = above.flat_map(|(above, _)| self.chunks.fresh_runs(above));
        runs.take_while(|run| run.start < end).map(|run| run.end.min(end) - run.start).sum()
    }

    /// Notes that a free range has no pages, by removing it and adding it anew. The regions merge.
    pub(super) fn mark_fresh(&mut self, range: Range<usize>) {
        const RECORDS: usize = 12;
        let holds = |free: &Range<usize>| free.start <= range.start && range.end <= free.end;
        let choose = |free| holds(&free).then(|| range.clone());
        if !range.is_empty()
            && self.chunks.table.reserve(RECORDS).is_some()
            && self.chunks.remove_free(range.len(), choose).is_some()
        {
            self.chunks.add(range, true, true);
        }
        self.note_retained();
    }

    pub(super) fn add(&mut self, region: Region, merges: bool, fresh: bool) -> Result<(), Cause> {
        const OVERLAP: Cause = Cause::Refused(Refusal::new("its region overlaps an earlier one"));
        if self.regions.len() == self.regions.capacity() {
            self.regions.try_reserve(128).map_err(|_| Cause::Metadata)?;
        }
        self.chunks.reserve().ok_or(Cause::Metadata)?;
        self.chunks.add(region.range(), merges, fresh).ok_or(OVERLAP)?;
        self.regions.insert(self.regions_below(region.address), region);
        self.peaks.note_reserved(self.chunks.capacity);
        Ok(())
    }

    /// Adds `more` bytes to the end of a region.
    pub(super) fn lengthen(&mut self, region: Region, more: usize) -> Option<()> {
        let opening = self.chunks.openings().find(|opening| opening.gap.start == region.end())?;
        // Some gap must stay, or a block could span this region and the next.
        let more = Some(more.min(opening.gap.len().saturating_sub(1))).filter(|&more| more > 0)?;
        self.chunks.reserve()?;
        self.chunks.add(region.end()..region.end() + more, true, false)?;
        let position = self.regions_below(region.address);
        self.regions[position].size += more;
        self.peaks.note_reserved(self.chunks.capacity);
        Some(())
    }

    /// Removes the free end of a region that does not merge, or all of it if it is empty. Returns
    /// the region as it was, and the size that is left.
    pub(super) fn remove_free_end(&mut self) -> Option<(Region, usize)> {
        let regions = &self.regions;
        let ends_a_region =
            |free: &Range<usize>| regions.binary_search_by_key(&free.end, Region::end).is_ok();
        let removed = self.chunks.remove_free(1, |free| Some(free).filter(ends_a_region))?;
        self.note_retained();
        let position = self.regions_below(removed.end) - 1;
        let (region, kept) = (self.regions[position], self.regions[position].size - removed.len());
        self.regions[position].size = kept;
        if kept == 0 {
            self.regions.remove(position);
        }
        Some((region, kept))
    }

    /// Removes a region that has no live block, if there is one.
    pub(super) fn remove_empty_region(&mut self) -> Option<Region> {
        let (regions, resizing) = (&self.regions, self.in_flight.resizing);
        let smallest = regions.iter().map(|region| region.size).min()?;
        let removed = self.chunks.remove_free(smallest, |free| {
            let first = regions.partition_point(|region| region.address < free.start);
            let region = regions.get(first).filter(|region| Some(region.address) != resizing);
            region.map(Region::range).filter(|region| region.end <= free.end)
        })?;
        self.note_retained();
        Some(self.regions.remove(self.regions_below(removed.start)))
    }

    /// The region that has `address`.
    #[inline]
    pub(super) fn region_of(&self, address: usize) -> Option<Region> {
        let region = self.regions[self.regions_below(address + 1).checked_sub(1)?];
        (address < region.end()).then_some(region)
    }

    #[inline]
    fn regions_below(&self, address: usize) -> usize {
        self.regions.partition_point(|region| region.address < address)
    }

    fn metadata(&self) -> usize {
        self.chunks.metadata() + self.index.bytes() + size_of_val(&*self.regions)
    }

    pub(super) fn stats(&self, limit: Option<usize>) -> Stats {
        Stats {
            allocations: self.allocations,
            in_use: self.chunks.used,
            limit,
            reserved: self.chunks.capacity,
            resident: self.resident(),
            cached: self.chunks.retained(),
            metadata: self.metadata(),
            largest_free_block: self.chunks.largest_free(),
            ..self.peaks.stats()
        }
    }
}
