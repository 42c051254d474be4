//! What the global allocator needs from the allocator of a node.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use crate::base::stats::{PoolCounts, Stats};
use crate::sys::ForkPhase;
use crate::toolkit::source::Private;

/// A block of host memory from a [`Backend`].
#[derive(Clone, Debug)]
pub struct Block {
    /// Its first byte.
    pub start: NonNull<u8>,
    /// Offsets that are known to read as zero and are not resident yet. It may be empty.
    pub fresh: Range<usize>,
}

impl Block {
    /// Zeroes those of `bytes` that are not fresh. A user's `fresh` may lie past them.
    ///
    /// # Safety
    /// `bytes` are offsets inside the block, which is the caller's.
    #[inline]
    pub(crate) unsafe fn clear(&self, bytes: Range<usize>) {
        let below = bytes.start..self.fresh.start.min(bytes.end);
        let above = self.fresh.end.max(bytes.start)..bytes.end;
        for dirty in [below, above].into_iter().filter(|dirty| !dirty.is_empty()) {
            // SAFETY: `dirty` is a part of `bytes`, which are inside the caller's block.
            unsafe { self.start.add(dirty.start).write_bytes(0, dirty.len()) };
        }
    }
}

/// A run of addresses in a memory map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Span {
    /// Where it starts.
    pub address: usize,
    /// Its length in bytes.
    pub size: usize,
    /// What it holds.
    pub state: SpanState,
}

/// What a [`Span`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum SpanState {
    /// Live blocks.
    InUse,
    /// Free memory that may be resident.
    Retained,
    /// Free memory without pages.
    Released,
}

/// An allocator of slabs and large blocks that can serve a node. [`Bfc`](crate::Bfc) and
/// [`Pool`](crate::Pool) are two.
///
/// Under the global allocator, methods run outside its locks, may allocate, and abort the process
/// if they panic. Sizes are never zero.
///
/// # Safety
/// A block is readable and writable host memory that fits its layout and overlaps no other, until
/// it is deallocated or the back end is dropped. [`Block::fresh`] reads as zero.
pub unsafe trait Backend: Send + Sync {
    /// A block for `layout`, if there is room. The caller reports a failure.
    fn supply(&self, layout: Layout) -> Option<Block>;

    /// As [`supply`](Self::supply), for a block that has outgrown another and may be resized again.
    fn supply_growing(&self, layout: Layout) -> Option<Block> {
        self.supply(layout)
    }

    /// As [`supply`](Self::supply), for a segment that the page heap divides. Where the back end
    /// [is anonymous](Self::is_anonymous), it leaves the segment's huge pages to the page heap.
    fn supply_segment(&self, layout: Layout) -> Option<Block> {
        self.supply(layout)
    }

    /// Whether its blocks are private anonymous memory that nothing has pinned. The page heap then
    /// advises and releases their pages by itself, and lets a block span segments that touch.
    fn is_anonymous(&self) -> bool {
        false
    }

    /// Takes a block back.
    ///
    /// # Safety
    /// `start` is a live block of this back end, with this layout, and is not used again.
    unsafe fn take_back(&self, start: NonNull<u8>, layout: Layout);

    /// Its statistics.
    fn stats(&self) -> Stats;

    /// Its hits and misses, if it is a pool.
    fn pool_counts(&self) -> Option<PoolCounts> {
        None
    }

    /// Gives a block a new size without moving it. On success, returns how many of its bytes are
    /// not resident yet; otherwise nothing changes.
    ///
    /// # Safety
    /// `start` is a live block of this back end, with this layout.
    unsafe fn resize(&self, _start: NonNull<u8>, _layout: Layout, _size: usize) -> Option<usize> {
        None
    }

    /// Releases whole pages inside a live block. Returns true only if they now read as zero.
    ///
    /// # Safety
    /// The range is page-aligned and inside a live block, and its contents are not needed.
    unsafe fn discard(&self, _start: NonNull<u8>, _size: usize) -> bool {
        false
    }

    /// The free bytes that are resident, as [`Stats::cached`], in constant time.
    fn retained(&self) -> usize {
        0
    }

    /// The least that [`retained`](Self::retained) has been since the last call: so much was not needed.
    fn take_idle(&self) -> usize {
        0
    }

    /// Gives about `goal` retained bytes back to the system, coldest first, and returns how many.
    fn release(&self, _goal: usize) -> usize {
        0
    }

    /// Gives empty regions back to the source, and returns their size.
    fn release_regions(&self) -> usize {
        0
    }

    /// Fills `spans` with the memory map from address `from` up, and returns how many it filled.
    fn memory_map(&self, _from: usize, _spans: &mut [Span]) -> usize {
        0
    }

    /// Takes or releases every lock that the other methods need, so that a forked child can use them.
    /// Unlike them it must not allocate: other locks of the allocator are held.
    ///
    /// The default suits a back end that only its node uses: a fork first waits, for up to five
    /// seconds, until no other thread is in one of its methods.
    ///
    /// A back end that a factory gives to several heaps is called once for each, so the calls nest.
    ///
    /// # Safety
    /// A call for `Parent` or `Child` follows this thread's call for `Before`.
    unsafe fn on_fork(&self, _phase: ForkPhase) {}

    /// Whether [`on_fork`](Self::on_fork) is this crate's, so that a fork has nothing to wait for.
    #[doc(hidden)]
    fn is_known_fork_safe(&self, _: Private) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clearing_stays_inside_the_bytes_wherever_the_fresh_ones_lie() {
        for (from, to) in (0..8).flat_map(|from| (0..8).map(move |to| (from, to))) {
            let mut bytes = [1u8; 8];
            let block = Block { start: NonNull::from(&mut bytes).cast(), fresh: from..to };
            // SAFETY: the range is inside the array.
            unsafe { block.clear(2..5) };
            let is_dirty = |at| (2..5).contains(&at) && !block.fresh.contains(&at);
            assert_eq!(bytes, core::array::from_fn(|at| u8::from(!is_dirty(at))), "{block:?}");
        }
    }
}
