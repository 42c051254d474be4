//! A heap's dealings with its back end: every slab and extent is counted and put on the map.
//! An extent is a block that is not cut from a slab.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::spills::Spills;
use super::{address_map, windows};
use crate::base::quota::{Overdraft, Quotas};
use crate::thread_cache::{EXTENT_ALIGN, HeapId, SMALL_MAX, SizeClass};
use crate::toolkit::backend::{Backend, Block, Span, SpanState};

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

/// What a back end is asked for on behalf of a medium or large request.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    layout: Layout,
    class: Option<SizeClass>,
    hint: AllocHint,
}

impl Extent {
    /// `None` if the size overflows.
    #[inline]
    pub(crate) fn new(layout: Layout, hint: AllocHint) -> Option<Self> {
        let class = SizeClass::of(layout).filter(|_| hint != AllocHint::Growing);
        let size = class.map_or(layout.size(), SizeClass::size).max(SMALL_MAX + 1);
        let size = size.checked_next_multiple_of(EXTENT_ALIGN)?;
        let layout = Layout::from_size_align(size, layout.align().max(EXTENT_ALIGN)).ok()?;
        Some(Self { layout, class, hint })
    }
}

/// Pages that have become resident since somebody last asked.
#[derive(Default)]
pub(crate) struct Growth {
    /// All of them.
    pub(crate) fresh: AtomicUsize,
    /// Those at addresses that the heap had never used, as opposed to those it had released.
    pub(crate) novel: AtomicUsize,
    high_water: AtomicUsize,
}

pub(crate) struct Store {
    pub(crate) id: HeapId,
    pub(crate) backend: &'static dyn Backend,
    pub(crate) quotas: Quotas<'static>,
    pub(crate) growth: Growth,
    pub(crate) spills: Spills,
    /// Extents handed out, ever.
    pub(crate) extents: AtomicU64,
    pub(crate) extents_freed: AtomicU64,
    /// Bytes that were idle before the back end got them, so that they need not wait again.
    pub(crate) idle: AtomicUsize,
}

impl Store {
    pub(super) fn new(
        id: HeapId,
        backend: &'static dyn Backend,
        quotas: Quotas<'static>,
        spills: Spills,
    ) -> Self {
        let (growth, extents, extents_freed, idle) = Default::default();
        Self { id, backend, quotas, growth, spills, extents, extents_freed, idle }
    }

    pub(super) fn supply_slab(&self, layout: Layout) -> Option<Block> {
        self.supply(layout, layout.size(), Overdraft::Allowed, || self.backend.supply(layout))
    }

    /// A block from `ask` whose first `mapped` bytes are ready to be put on the map.
    #[inline]
    fn supply(
        &self,
        layout: Layout,
        mapped: usize,
        overdraft: Overdraft,
        ask: impl FnOnce() -> Option<Block>,
    ) -> Option<Block> {
        self.quotas.charge(layout.size(), overdraft, || {
            let block = ask()?;
            let start = block.start.as_ptr() as usize;
            for address in [start, start + mapped - 1] {
                if address_map::prepare(address).is_none() {
                    // SAFETY: the block has just been supplied with this layout.
                    unsafe { self.backend.take_back(block.start, layout) };
                    return None;
                }
                windows::enter(address, self.id);
            }
            self.note_growth(start + layout.size(), block.fresh.len());
            self.spills.note(self.id, start, block.fresh.len());
            Some(block)
        })
    }

    fn note_growth(&self, end: usize, fresh: usize) {
        if fresh > 0 {
            self.growth.fresh.fetch_add(fresh, Relaxed);
            let novel = end.saturating_sub(self.growth.high_water.fetch_max(end, Relaxed));
            self.growth.novel.fetch_add(novel.min(fresh), Relaxed);
        }
    }

    /// # Safety
    /// `supply` returned `start` for this layout and `mapped`, and the block is not used again.
    /// `refunded` of its bytes are off the quotas already.
    pub(super) unsafe fn take_back(
        &self,
        start: usize,
        layout: Layout,
        mapped: usize,
        refunded: usize,
    ) {
        address_map::erase(start, mapped);
        // SAFETY: the caller's promise; a supplied block is not null.
        unsafe { self.backend.take_back(NonNull::new_unchecked(start as *mut u8), layout) };
        self.quotas.refund(layout.size() - refunded);
    }

    pub(crate) fn allocate(&self, extent: Extent) -> Option<Block> {
        let block = self.supply(extent.layout, 1, Overdraft::Refused, || match extent.hint {
            AllocHint::Growing => self.backend.supply_growing(extent.layout),
            AllocHint::None | AllocHint::Zeroed => self.backend.supply(extent.layout),
        })?;
        let start = block.start.as_ptr() as usize;
        address_map::record_extent(start, extent.layout, self.id, extent.class);
        self.extents.fetch_add(1, Relaxed);
        Some(block)
    }

    /// # Safety
    /// `start` is a live extent of this heap, and is not used again.
    pub(crate) unsafe fn free(&self, start: usize) {
        if let Some(entry) = address_map::find(start) {
            // SAFETY: the entry has the layout that the extent was supplied with, or resized to.
            unsafe { self.take_back(start, entry.layout(), 1, 0) };
            self.extents_freed.fetch_add(1, Relaxed);
        }
    }

    /// Turns an extent into `new` where it lies, if there is room.
    ///
    /// # Safety
    /// `start` is a live extent of this heap, and `old` is its entry's layout.
    pub(crate) unsafe fn resize(&self, start: NonNull<u8>, old: Layout, new: Extent) -> bool {
        let size = new.layout.size();
        // The back end knows the block by the alignment that it first had.
        let Ok(layout) = Layout::from_size_align(size, old.align()) else { return false };
        let resize = || match size == old.size() {
            true => Some(0),
            // SAFETY: the caller's promise.
            false => unsafe { self.backend.resize(start, old, size) },
        };
        let Some(fresh) = self.quotas.resize((old.size(), size), Overdraft::Refused, resize) else {
            return false;
        };
        let start = start.as_ptr() as usize;
        address_map::record_extent(start, layout, self.id, new.class);
        self.note_growth(start + size, fresh);
        true
    }

    /// Visits the back end's memory map, outside its lock.
    pub(crate) fn each_span(&self, mut visit: impl FnMut(Span)) {
        let mut spans = [Span { address: 0, size: 0, state: SpanState::Released }; 64];
        let mut from = 0;
        while let count @ 1.. = self.backend.memory_map(from, &mut spans).min(spans.len()) {
            spans[..count].iter().copied().for_each(&mut visit);
            let Span { address, size, .. } = spans[count - 1];
            match address.checked_add(size) {
                Some(end) if end > from => from = end,
                _ => return,
            }
        }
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
        let store = table::internal().unwrap().store();
        let extent = Extent::new(Layout::new::<[u8; 1 << 20]>(), AllocHint::None).unwrap();
        let start = store.allocate(extent).unwrap().start.addr().get();
        let granule = (start - start % SMALL_MAX..).step_by(16).take(SMALL_MAX / 16);
        let on_the_map =
            || Vec::from_iter(granule.clone().filter(|&at| address_map::find(at).is_some()));
        assert_eq!(on_the_map(), [start]);
        // SAFETY: the extent is live, and is not used again.
        unsafe { store.free(start) };
        assert!(on_the_map().is_empty());
    }
}
