//! Changing an extent's size without a copy: where it lies, or by remapping its pages.

use core::alloc::Layout;
use core::ops::Range;

use super::shard::{Growth, Guard, Kind, Shard, State};
use super::{HUGE_BLOCK, PageHeap};
use crate::base::quota::Overdraft;
use crate::heap::moved;
use crate::heap::page_map::{self, Home, SpareLeaf};
use crate::sys::{self, HUGE_PAGE};
use crate::thread_cache::EXTENT_UNIT;
use crate::toolkit::chunks::ChunkId;
use crate::toolkit::huge_pages::{self, Usage};

/// A chunk after a change of size.
struct Resized {
    home: Home,
    start: usize,
    /// Its new addresses that have no pages, and the end of those that go on from there.
    fresh: Range<usize>,
    empty_end: usize,
    growth: Growth,
}

impl PageHeap {
    /// Gives an extent room for `size` bytes, and returns where it is then. It moves only by
    /// remapping, which keeps an alignment of up to a page, and only if `may_move`.
    ///
    /// # Safety
    /// `start` is a live extent of this heap of `old` bytes. After a success only the result is used.
    pub(crate) unsafe fn resize(
        &self,
        start: usize,
        old: usize,
        size: usize,
        may_move: bool,
    ) -> Option<usize> {
        let new = size
            .checked_next_multiple_of(EXTENT_UNIT)
            .filter(|&new| new < isize::MAX as usize / 2)?;
        // SAFETY: the caller holds the extent.
        let home = unsafe { page_map::home(start) }?;
        let shard = self.shards.get(home.shard.into())?;
        // Every huge block has to be able to move by remapping, and no other is worth whole huge pages.
        let stays_apart = match shard.source.is_kernel() {
            true => new >= HUGE_BLOCK / 2,
            false => new < HUGE_BLOCK || self.mappings.is_none(),
        };
        (stays_apart && !moved::contains(start)).then_some(())?;
        let state = &mut shard.state.lock();
        let chunk = state.chunks.table[home.chunk].range();
        let size = match shard.source.is_kernel() {
            true => (start - chunk.start + new).next_multiple_of(HUGE_PAGE),
            false => chunk.len() - old + new,
        };
        let Resized { home, start, fresh, empty_end, growth } = if new > old {
            // Charging for an attempt that must fail would write the quotas for nothing.
            (shard.source.is_kernel() || shard.shortfall(state, home.chunk, size).is_some())
                .then_some(())?;
            shard.charge(state, new - old, Overdraft::Refused, |state| {
                shard.grow_in_place(state, (home, start), size).or_else(|| {
                    (may_move && shard.source.is_kernel()).then_some(())?;
                    // SAFETY: the caller holds the extent, and uses only the result.
                    unsafe { self.remap(shard, state, (home.chunk, start, old), size) }
                })
            })?
        } else {
            state.chunks.resize(home.chunk, size.min(chunk.len()))?;
            shard.credit(state, old - new, 0);
            if size < chunk.len() {
                let free = state.chunks.above(home.chunk);
                shard.after_free(state, free, chunk.start + size..chunk.end, Kind::Extent);
            }
            Resized { home, start, fresh: 0..0, empty_end: 0, growth: Growth::None }
        };
        shard.activity.note();
        shard.publish(state);
        Guard::unlocked(state, || {
            // SAFETY: the caller holds the extent, whose leaf is on the map.
            unsafe { page_map::set_home(start, home) };
            page_map::record_extent(start, new, self.id, None);
            self.note_fresh(
                shard,
                fresh.start..fresh.end.min(start + new),
                empty_end,
                Usage::Unzeroed,
                growth,
            );
        });
        Some(start)
    }

    /// Moves a chunk of the kernel's to where it has `size` bytes. The lock stays held, or another
    /// thread could be given the old addresses while the shard still lists them.
    ///
    /// # Safety
    /// The caller holds the extent at `start`, of `old` bytes, and after a success uses only the result.
    unsafe fn remap(
        &self,
        shard: &Shard,
        state: &mut Guard<'_>,
        (id, start, old): (ChunkId, usize, usize),
        size: usize,
    ) -> Option<Resized> {
        state.chunks.reserve()?;
        state.spare_leaf = Some(state.spare_leaf.take().or_else(SpareLeaf::new)?);
        let chunk = state.chunks.table[id].range();
        // The kernel moves one mapping at a time, and differing advice would make this several.
        if shard.source.asks_for_huge_pages {
            huge_pages::revoke(chunk.clone(), |pages| {
                sys::advise_huge(pages.start, pages.len(), false)
            });
        }
        page_map::erase(start, 1);
        // SAFETY: the chunk is the caller's extent and its padding.
        let Ok(address) = (unsafe { sys::remap(chunk.start, chunk.len(), size) }) else {
            page_map::record_extent(start, old, self.id, None);
            return None;
        };
        state.chunks.remove_used(id);
        let start = address + (start - chunk.start);
        let is_mapped = page_map::prepare(start, || state.spare_leaf.take());
        let Some(id) = is_mapped.and(state.chunks.add_used(address..address + size)) else {
            sys::die(format_args!("mremap has given {address:#x}, which cannot be ours"))
        };
        let fresh = address + chunk.len()..address + size;
        state.note_use(fresh.len(), fresh.len());
        let home = Home { shard: shard.index, chunk: id };
        Some(Resized { home, start, empty_end: fresh.end, fresh, growth: Growth::Addresses })
    }
}

impl Shard {
    /// How many addresses a new segment must bring for a chunk to grow to `size` where it lies.
    /// `None` if no segment could, although a new one usually follows the last.
    fn shortfall(&self, state: &State, id: ChunkId, size: usize) -> Option<usize> {
        let missing =
            size.saturating_sub(state.chunks.table[id].size + state.chunks.free_above(id));
        let is_last = |end| state.segments.last().is_some_and(|last| last.range().end == end);
        let may_extend =
            || self.source.is_anonymous && state.chunks.end_above(id).is_some_and(is_last);
        (missing == 0 || may_extend()).then_some(missing)
    }

    fn grow_in_place(
        &self,
        state: &mut Guard<'_>,
        (home, start): (Home, usize),
        size: usize,
    ) -> Option<Resized> {
        let chunk = state.chunks.table[home.chunk].range();
        let size = size.max(chunk.len());
        let missing = self.shortfall(state, home.chunk, size)?;
        let has_grown =
            missing > 0 && self.grow(state, Layout::array::<u8>(missing).ok()?).is_some();
        let fresh = state.chunks.fresh_at_end(home.chunk, chunk.start + size);
        let before = state.chunks.fresh;
        state.chunks.resize(home.chunk, size)?;
        let taken = before - state.chunks.fresh;
        let growth = state.note_use(size - chunk.len(), taken);
        let growth = if has_grown { Growth::Addresses } else { growth };
        Some(Resized { home, start, empty_end: state.empty_end(home.chunk, &fresh), fresh, growth })
    }
}
