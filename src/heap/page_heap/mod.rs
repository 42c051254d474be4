//! The page heap: slabs and extents, from shards. An extent is a block that is not cut from a slab.
//!
//! A heap starts with one shard. Threads that collide there move to that of their group of CPUs,
//! and a free goes to the shard that the page map names. Huge blocks have a shard of their own,
//! straight over the kernel, so that they can be remapped.

pub(crate) mod conditions;
mod release;
mod resize;
mod retention;
mod segments;
mod shard;
mod spills;
pub(crate) mod zeroing;

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocator_api2::vec::Vec;
pub(crate) use release::take_stranded_mark;
use segments::{Provider, SegmentSource};
use shard::{Cut, Kind, Request};
pub(crate) use shard::{Growth, Shard};
use spills::Spills;

use super::page_map::{self, Home, SpareLeaf};
use super::per_group::{PerGroup, own_group};
use super::windows;
use crate::base::quota::Quotas;
use crate::base::stats::Stats;
use crate::sys::{self, ForkPhase, HUGE_PAGE, MemoryPolicy, Pages, thread_slot};
use crate::thread_cache::{EXTENT_ALIGN, EXTENT_UNIT, HeapId, SMALL_MAX, SizeClass};
use crate::toolkit::backend::{Backend, Block, Span};
use crate::toolkit::huge_pages::{self, Usage};
use crate::toolkit::source::Mapped;
use crate::topology::CpuGroup;

/// A block of this size or more is huge.
pub(crate) const HUGE_BLOCK: usize = 32 << 20;
/// The shard of huge blocks. Each group's follows.
const HUGE_SHARD: usize = 0;

thread_slot!(
    /// The group whose shards this thread uses.
    ShardGroup
);
thread_slot!(
    /// The most [`Growth`] since this thread last asked, plus one if it has taken any new page.
    FreshMark
);

/// Whether this thread has been handed new pages since it last asked, and what the process should
/// know of them.
#[inline]
pub(crate) fn take_fresh_mark() -> Option<Growth> {
    let mark = FreshMark::get().checked_sub(1)?;
    FreshMark::set(0);
    [Growth::None, Growth::Pages, Growth::Addresses].get(mark).copied()
}

/// What a caller would like of a block, beyond its layout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AllocHint {
    None,
    /// That it is known to be zero.
    Zeroed,
    /// That it can grow where it lies. Such a block has no class, and is never cached.
    Growing,
}

impl AllocHint {
    #[inline(always)]
    pub(crate) fn zeroed_if(zeroed: bool) -> Self {
        if zeroed { Self::Zeroed } else { Self::None }
    }
}

/// How a page heap gets and treats its memory.
pub(super) struct Setup {
    pub(super) backend: &'static dyn Backend,
    /// For huge blocks, where they may pass the back end by.
    pub(super) mappings: Option<&'static Mapped>,
    pub(super) quotas: Quotas<'static>,
    pub(super) asks_for_huge_pages: bool,
    /// Whether it releases memory that nobody has asked for.
    pub(super) releases: bool,
}

pub(crate) struct PageHeap {
    id: HeapId,
    pub(crate) backend: &'static dyn Backend,
    mappings: Option<&'static Mapped>,
    pub(crate) quotas: Quotas<'static>,
    is_anonymous: bool,
    asks_for_huge_pages: bool,
    releases: bool,
    shards: PerGroup<Shard, { CpuGroup::MOST + 1 }>,
    pub(crate) spills: Spills,
}

/// A page heap's sums.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) memory: Stats,
    pub(super) extents_freed: u64,
}

impl PageHeap {
    /// It calls the back end, so the caller holds no lock.
    pub(super) fn new(setup: Setup, policy: &MemoryPolicy) -> Self {
        let Setup { backend, mappings, quotas, asks_for_huge_pages, releases } = setup;
        let is_anonymous = backend.is_anonymous();
        Self {
            id: HeapId::NONE,
            backend,
            mappings: mappings.filter(|_| is_anonymous),
            quotas,
            is_anonymous,
            asks_for_huge_pages: asks_for_huge_pages && is_anonymous,
            releases,
            shards: PerGroup::new(),
            spills: Spills::new(policy),
        }
    }

    #[inline(always)]
    pub(super) fn id(&self) -> HeapId {
        self.id
    }

    pub(super) fn set_id(&mut self, id: HeapId) {
        self.id = id;
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.shards.iter()
    }

    fn source(&self, provider: Provider) -> SegmentSource {
        SegmentSource {
            provider,
            is_anonymous: self.is_anonymous,
            asks_for_huge_pages: self.asks_for_huge_pages,
        }
    }

    /// This thread's shard for a block of `size`.
    #[inline(always)]
    fn shard_for(&self, size: usize) -> Option<&Shard> {
        let mappings = self.mappings.filter(|_| size >= HUGE_BLOCK);
        let index =
            if mappings.is_some() { HUGE_SHARD } else { HUGE_SHARD + 1 + ShardGroup::get() };
        self.shards.get(index).or_else(|| self.add_shard(index, mappings))
    }

    #[cold]
    #[inline(never)]
    fn add_shard(&self, index: usize, mappings: Option<&'static Mapped>) -> Option<&Shard> {
        let source =
            self.source(mappings.map_or(Provider::Backend(self.backend), Provider::Kernel));
        let init = |place: NonNull<Shard>| {
            // SAFETY: the place is unused, and fits a shard.
            unsafe { place.write(Shard::new(index as u8, source, self.quotas, self.releases)?) };
            if self.releases && !source.is_kernel() {
                conditions::count_shard();
            }
            Some(())
        };
        // SAFETY: `init` writes a whole shard.
        unsafe { self.shards.add(index, init) }
    }

    /// Whether this thread's next slab or extent of this layout would need new pages.
    pub(crate) fn is_exhausted(&self, layout: Layout) -> bool {
        self.shard_for(0).is_none_or(|shard| shard.retained() < layout.size())
    }

    /// A chunk for a block that starts `offset` into it, and whose first `mapped` bytes are ready
    /// to be put on the page map.
    #[inline(always)]
    fn cut(&self, request: Request, offset: usize, mapped: usize) -> Option<(&Shard, Cut)> {
        let (mut shard, mut tried) = (self.shard_for(request.charge)?, 0);
        let cut = loop {
            match shard.allocate(request) {
                Some(cut) => break cut,
                None => (shard, tried) = (self.alike(shard, tried)?, tried + 1),
            }
        };
        if cut.has_collided && !shard.source.is_kernel() {
            ShardGroup::set(own_group().index());
        }
        let start = cut.address + offset;
        if self.admit(shard, start).is_none()
            || mapped > 1 && self.admit(shard, start + mapped - 1).is_none()
        {
            shard.deallocate(cut.id, request.kind, request.charge, 0);
            return None;
        }
        // SAFETY: the chunk is ours, and its start has been prepared.
        unsafe { page_map::set_home(start, Home { shard: shard.index, chunk: cut.id }) };
        Some((shard, cut))
    }

    /// When there are no more addresses, another shard's free memory is as good as any.
    #[cold]
    #[inline(never)]
    fn alike(&self, shard: &Shard, nth: usize) -> Option<&Shard> {
        self.shards().filter(|other| other.source.is_kernel() == shard.source.is_kernel()).nth(nth)
    }

    /// Readies the page map and the windows for `address`.
    #[inline(always)]
    fn admit(&self, shard: &Shard, address: usize) -> Option<()> {
        page_map::prepare(address, SpareLeaf::new)?;
        // Windows serve cached blocks only.
        if !shard.source.is_kernel() {
            windows::enter(address, self.id);
        }
        Some(())
    }

    /// Follows the handing out of `fresh`, which has no pages, before its owner can touch it.
    #[inline]
    fn note_fresh(
        &self,
        shard: &Shard,
        fresh: Range<usize>,
        empty_end: usize,
        usage: Usage,
        growth: Growth,
    ) {
        if !fresh.is_empty() {
            // A huge block's padding stays unused.
            let empty_end = if shard.source.is_kernel() { fresh.end } else { empty_end };
            shard.source.advise(fresh.clone(), fresh.start..empty_end, usage);
            FreshMark::set(FreshMark::get().max(growth as usize + 1));
        }
    }

    /// The start of a slab for blocks of `class`.
    pub(super) fn allocate_slab(&self, layout: Layout, class: SizeClass) -> Option<usize> {
        let request = Request { chunk: layout, charge: layout.size(), kind: Kind::Slab };
        let (shard, Cut { address, fresh, empty_end, growth, .. }) =
            self.cut(request, 0, layout.size())?;
        let usage = if class.size() <= EXTENT_UNIT { Usage::Slab } else { Usage::Unzeroed };
        self.spills.note(self.id, address, fresh.len());
        self.note_fresh(shard, fresh, empty_end, usage, growth);
        Some(address)
    }

    /// # Safety
    /// `start` is a slab of this heap of `size` bytes, and is not used again. The quotas have had
    /// `refunded` of them back.
    pub(super) unsafe fn deallocate_slab(&self, start: usize, size: usize, refunded: usize) {
        page_map::erase(start, size);
        // SAFETY: the caller holds the slab.
        if let Some(home) = unsafe { page_map::home(start) }
            && let Some(shard) = self.shards.get(home.shard.into())
        {
            shard.deallocate(home.chunk, Kind::Slab, size, refunded);
        }
    }

    /// An extent. Whatever the hint, [`Block::fresh`] says what is zero.
    #[inline(always)]
    pub(super) fn allocate(&self, layout: Layout, hint: AllocHint) -> Option<Block> {
        let class = SizeClass::of(layout).filter(|_| hint != AllocHint::Growing);
        let size = class.map_or(layout.size(), SizeClass::size).max(SMALL_MAX + 1);
        let size = size
            .checked_next_multiple_of(EXTENT_UNIT)
            .filter(|&it| it < isize::MAX as usize / 2)?;
        let (chunk, offset) = self.staggered(size, layout.align().max(EXTENT_ALIGN))?;
        let kind = if hint == AllocHint::Growing { Kind::GrowingExtent } else { Kind::Extent };
        let (shard, cut) = self.cut(Request { chunk, charge: size, kind }, offset, 1)?;
        let Cut { address, fresh, mut empty_end, growth, .. } = cut;
        let block = address + offset..address + offset + size;
        page_map::record_extent(block.start, size, self.id, class);
        self.spills.note(self.id, block.start, fresh.len());
        let mut fresh = fresh.start..fresh.end.min(block.end);
        let usage = if hint == AllocHint::Zeroed { Usage::Zeroed } else { Usage::Unzeroed };
        if usage == Usage::Zeroed
            && fresh.len() < size / 2
            // SAFETY: the block is ours, and nobody has written it yet.
            && let Some(pages) = unsafe { zeroing::blank_huge_pages(block.clone()) }
            // SAFETY: likewise, and these are whole pages of it.
            && unsafe { shard.source.discard(pages.clone()) }
        {
            (empty_end, fresh) = (pages.end, pages);
        }
        self.note_fresh(shard, fresh.clone(), empty_end, usage, growth);
        let [from, to] = [fresh.start, fresh.end].map(|at| at.saturating_sub(block.start));
        Some(Block { start: NonNull::new(block.start as *mut u8)?, fresh: from..to })
    }

    /// The chunk for an extent, and the extent's offset in it. Extents of one size start at
    /// different offsets in their pages, or reading them in step would thrash the processor's cache.
    #[inline(always)]
    fn staggered(&self, size: usize, align: usize) -> Option<(Layout, usize)> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        if size < HUGE_BLOCK || self.mappings.is_none() {
            // Padding can cost a large block a huge page of addresses.
            let is_dear = size >= HUGE_PAGE && conditions::addresses_are_scarce();
            let padding = if is_dear { 0 } else { align % EXTENT_UNIT };
            return Some((Layout::from_size_align(size + padding, align).ok()?, 0));
        }
        // The first offset is random, since the kernel aligns the mapping to a huge page.
        let turn = TURN.fetch_add(1, Relaxed) + usize::from(sys::layout_random().u16(..));
        let offset = turn.wrapping_mul(align) % EXTENT_UNIT;
        let size = (size + offset).next_multiple_of(HUGE_PAGE);
        Some((Layout::from_size_align(size, align.max(sys::page_size())).ok()?, offset))
    }

    /// # Safety
    /// `start` is a live extent of this heap, and is not used again.
    #[inline]
    pub(super) unsafe fn deallocate(&self, start: usize) {
        // SAFETY: the caller holds the extent.
        let Some((size, home)) = (unsafe { page_map::take_extent(start) }) else {
            sys::die(format_args!("double free: {start:#x} is free already"))
        };
        let Some(shard) = self.shards.get(home.shard.into()) else { return };
        // Each owner of a sparse block writes other pages of it, until all are resident.
        let is_sparse = shard.source.is_kernel()
            && conditions::kept() < size
            && !huge_pages::is_mostly_written(start..start + size);
        match is_sparse {
            true => shard.unmap(home.chunk, size),
            false => shard.deallocate(home.chunk, Kind::Extent, size, 0),
        }
    }

    /// Releases whole pages. Returns true only if they now read as zero.
    ///
    /// # Safety
    /// The range is inside a slab or an extent of this heap, and its contents are not needed.
    pub(crate) unsafe fn discard(&self, range: Range<usize>) -> bool {
        // SAFETY: the pages are ours and unneeded. Those of the kernel are anonymous, like the back end's.
        unsafe { self.source(Provider::Backend(self.backend)).discard(range) }
    }

    /// `in_use` is the size of the slabs and extents, and `allocations` counts the extents.
    pub(super) fn totals(&self) -> Totals {
        let Stats { reserved, peak_reserved, metadata, .. } = self.backend.stats();
        let mut totals = Totals {
            memory: Stats { reserved, peak_reserved, metadata, ..Stats::default() },
            extents_freed: 0,
        };
        for shard in self.shards() {
            let (state, memory) = (shard.state.lock(), &mut totals.memory);
            let chunks = &state.chunks;
            memory.allocations += state.extents;
            memory.in_use += state.live;
            memory.largest_allocation = memory.largest_allocation.max(state.largest_block);
            memory.reserved += if shard.source.is_kernel() { chunks.capacity } else { 0 };
            memory.peak_reserved = memory.peak_reserved.max(memory.reserved);
            memory.resident += chunks.capacity - chunks.fresh;
            memory.cached += chunks.retained();
            memory.metadata += chunks.metadata();
            memory.largest_free_block = memory.largest_free_block.max(chunks.largest_free());
            totals.extents_freed += state.extents_freed;
        }
        totals
    }

    /// Visits each shard's memory map, outside its lock. Without memory for a copy it is cut short.
    pub(crate) fn each_span(&self, mut visit: impl FnMut(Span)) {
        for shard in self.shards() {
            let (state, mut spans) = (shard.state.lock(), Vec::<Span, _>::new_in(Pages));
            let chunks = &state.chunks;
            for (range, state) in
                chunks.upward(chunks.lowest()).flat_map(|(id, _)| chunks.spans(id))
            {
                let touches = |last: &&mut Span| {
                    last.state == state && last.address + last.size == range.start
                };
                if let Some(last) = spans.last_mut().filter(touches) {
                    last.size += range.len();
                } else if spans.try_reserve(128).is_ok() {
                    spans.push(Span { address: range.start, size: range.len(), state });
                }
            }
            drop(state);
            spans.into_iter().for_each(&mut visit);
        }
    }

    /// # Safety
    /// As [`ForkPhase::apply`].
    pub(super) unsafe fn on_fork(&self, phase: ForkPhase) {
        // SAFETY: the caller pairs the phases.
        unsafe { self.shards.on_fork(phase, |shard| shard.on_fork(phase)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::heap::table;

    /// Any other address counts as a block of the system allocator, which may lie close by, or
    /// get this one's place later.
    #[test]
    fn an_extent_is_on_the_map_only_at_its_start_and_while_it_lives() {
        let pages = &table::internal().unwrap().pages;
        let start = pages
            .allocate(Layout::new::<[u8; 1 << 20]>(), AllocHint::None)
            .unwrap()
            .start
            .addr()
            .get();
        let granule = (start - start % SMALL_MAX..).step_by(16).take(SMALL_MAX / 16);
        let on_the_map =
            || std::vec::Vec::from_iter(granule.clone().filter(|&at| page_map::find(at).is_some()));
        assert_eq!(on_the_map(), [start]);
        // SAFETY: the extent is live, and is not used again.
        unsafe { pages.deallocate(start) };
        assert!(on_the_map().is_empty());
    }
}
