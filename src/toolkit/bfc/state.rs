//! All that an arena's lock protects.

use allocator_api2::vec::Vec;

use super::errands::Errands;
use crate::base::stats::{Peaks, Stats};
use crate::base::table::Index;
use crate::sys::Pages;
use crate::toolkit::chunks::{Chunk, ChunkId, Chunks, Kind};
use crate::toolkit::error::{Cause, Misuse};
use crate::toolkit::supplier::{Acquired, Allocation};

pub(super) struct State {
    pub chunks: Chunks,
    /// Used chunks by address.
    pub index: Index<Chunk>,
    pub allocations: u64,
    pub peaks: Peaks,
    pub least_retained: usize,
    /// Threads that sleep until something is freed or an errand ends.
    pub sleepers: u32,
    pub errands: Errands,
    /// In order of address.
    pub regions: Vec<Acquired, Pages>,
    /// Where the latest stretch of regions starts. The arena grows upward from there.
    pub home: Option<usize>,
    /// Where the last page of the memory map ended.
    pub map_cursor: ChunkId,
}

impl State {
    pub(super) fn new(home: Option<usize>) -> Option<Self> {
        Some(Self {
            chunks: Chunks::new()?,
            index: Index::new()?,
            allocations: 0,
            peaks: Peaks::default(),
            least_retained: 0,
            sleepers: 0,
            errands: Errands::default(),
            regions: Vec::new_in(Pages),
            home,
            map_cursor: ChunkId::NONE,
        })
    }

    /// A block of `size` from the chunks at hand, or `None` if none fits.
    #[inline]
    pub(super) fn take(
        &mut self,
        requested: usize,
        size: usize,
        align: usize,
    ) -> Option<Allocation> {
        let (id, grant) = self.chunks.allocate(size, align)?;
        self.register(id, requested, size);
        Some(grant)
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

    #[inline]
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

    pub(super) fn add(&mut self, region: Acquired, merges: bool, fresh: bool) -> Result<(), Cause> {
        const OVERLAP: Cause = Cause::Refused(crate::toolkit::source::Refusal::new(
            "its region overlaps an earlier one",
        ));
        if self.regions.len() == self.regions.capacity() {
            self.regions.try_reserve(128).map_err(|_| Cause::Metadata)?;
        }
        self.chunks.reserve().ok_or(Cause::Metadata)?;
        self.chunks.add(region.range(), merges, fresh).ok_or(OVERLAP)?;
        self.regions.insert(self.regions_below(region.address), region);
        self.peaks.note_reserved(self.chunks.capacity);
        Ok(())
    }

    /// Removes a region that has no live block, if there is one.
    pub(super) fn remove_empty_region(&mut self) -> Option<Acquired> {
        let regions = &self.regions;
        let smallest = regions.iter().map(|region| region.size).min()?;
        let removed = self.chunks.remove_free(smallest, |free| {
            let first = regions.partition_point(|region| region.address < free.start);
            regions.get(first).map(Acquired::range).filter(|region| region.end <= free.end)
        })?;
        self.note_retained();
        Some(self.regions.remove(self.regions_below(removed.start)))
    }

    #[inline]
    pub(super) fn regions_below(&self, address: usize) -> usize {
        self.regions.partition_point(|region| region.address < address)
    }

    pub(super) fn stats(&self, limit: Option<usize>) -> Stats {
        Stats {
            allocations: self.allocations,
            in_use: self.chunks.used,
            limit,
            reserved: self.chunks.capacity,
            resident: self.resident(),
            cached: self.chunks.retained(),
            metadata: self.chunks.metadata() + self.index.bytes() + size_of_val(&*self.regions),
            largest_free_block: self.chunks.largest_free(),
            ..self.peaks.stats()
        }
    }
}
