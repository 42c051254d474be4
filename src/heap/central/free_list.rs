//! The free blocks of one class that one group of CPUs shares: a transfer cache of whole batches, and
//! slabs. A list lives behind a lock, so `&mut CentralFreeList` is the right to change its slabs.

use core::ops::Range;

use super::slab::{Pieces, Place, Shape, Slab, State};
use crate::thread_cache::{MetadataArena, Slots};

/// Slabs, newest first.
struct List {
    newest: Option<Slab>,
    oldest: Option<Slab>,
}

/// All zeroes is an empty list.
pub(super) struct CentralFreeList {
    /// Blocks on their way between threads. They skip the bitmaps.
    transfer_cache: Slots,
    transferable: usize,
    /// The fewest that `transferable` has been since [`Self::mark`].
    unneeded: usize,
    recent: List,
    swept: List,
    tick: u16,
    /// The fewest blocks that have been out while the slabs were thin, inverted.
    not_fewest_out: usize,
    pub(super) counts: Counts,
}

#[derive(Clone, Copy)]
pub(super) struct Counts {
    pub(super) slabs: usize,
    /// The slabs in the two lists.
    pub(super) listed: usize,
    pub(super) free_in_slabs: usize,
    pub(super) released_bytes: usize,
    pub(super) taken: u64,
    pub(super) returned: u64,
}

/// Slabs with no block out, on their way to the page heap. They are linked by `older`.
#[derive(Default)]
pub(super) struct Emptied(Option<Slab>);

impl Iterator for Emptied {
    type Item = Slab;

    fn next(&mut self) -> Option<Slab> {
        let slab = self.0?;
        // SAFETY: the slab has left its list, and this list alone has it.
        self.0 = unsafe { slab.state() }.older;
        Some(slab)
    }
}

impl CentralFreeList {
    /// Every slab that these methods are given is this list's, and every shape that of its class.
    #[inline(always)]
    fn state(&mut self, slab: Slab) -> &mut State {
        // SAFETY: we hold the lock, and the result borrows the list.
        unsafe { slab.state() }
    }

    /// The bytes of its slabs that are resident, and that no block is out for.
    #[inline]
    pub(super) fn slack(&self, shape: &Shape) -> usize {
        (self.counts.free_in_slabs * shape.block_size).saturating_sub(self.counts.released_bytes)
    }

    /// Whether a third of its part-used slabs is free, and it has fewer blocks out than it has had since that was so.
    pub(super) fn is_ending(&mut self, shape: &Shape) -> bool {
        let Counts { slabs, listed, free_in_slabs, .. } = self.counts;
        let is_thin = free_in_slabs * 3 >= listed * shape.blocks as usize;
        let not_out = !(slabs * shape.blocks as usize - free_in_slabs);
        let before = self.not_fewest_out;
        self.not_fewest_out = if is_thin { before.max(not_out) } else { 0 };
        // Among many more blocks than caches can hold, theirs keep few slabs that would otherwise go.
        is_thin && not_out > before && !not_out <= 8 * Slots::MOST
    }

    pub(super) fn transferable(&self) -> usize {
        self.transferable
    }

    /// Moves the newest transferable blocks to the start of `blocks`, and returns how many.
    pub(super) fn pop_batch(&mut self, blocks: &mut [usize]) -> usize {
        let count = blocks.len().min(self.transferable);
        self.transferable -= count;
        self.unneeded = self.unneeded.min(self.transferable);
        blocks[..count]
            .copy_from_slice(&self.transfer_cache.as_mut_slice()[self.transferable..][..count]);
        count
    }

    /// Returns false if the transfer cache would pass `room` blocks.
    pub(super) fn push_batch(
        &mut self,
        blocks: &[usize],
        room: usize,
        meta: &MetadataArena,
    ) -> bool {
        let transferable = self.transferable + blocks.len();
        let fits = transferable <= room
            && self.transfer_cache.reserve(transferable, self.transferable, meta);
        if fits {
            self.transfer_cache.as_mut_slice()[self.transferable..transferable]
                .copy_from_slice(blocks);
            self.transferable = transferable;
        }
        fits
    }

    /// Returns how many transferable blocks have not been needed since the last call.
    pub(super) fn mark(&mut self) -> usize {
        core::mem::replace(&mut self.unneeded, self.transferable)
    }

    fn list(&mut self, place: Place) -> Option<&mut List> {
        match place {
            Place::Recent => Some(&mut self.recent),
            Place::Swept => Some(&mut self.swept),
            Place::Full | Place::Sweeping => None,
        }
    }

    /// Takes a slab out of its list, and puts it at one end of that of `place`.
    fn move_to(&mut self, slab: Slab, place: Place, as_newest: bool) {
        let &mut State { newer, older, place: from, .. } = self.state(slab);
        if let Some(list) = self.list(from) {
            list.newest = if newer.is_none() { older } else { list.newest };
            list.oldest = if older.is_none() { newer } else { list.oldest };
            newer.inspect(|&newer| self.state(newer).older = older);
            older.inspect(|&older| self.state(older).newer = newer);
            self.counts.listed -= 1;
        }
        self.state(slab).place = place;
        let Some(list) = self.list(place) else { return };
        let (newer, older) = if as_newest { (None, list.newest) } else { (list.oldest, None) };
        list.newest = if newer.is_none() { Some(slab) } else { list.newest };
        list.oldest = if older.is_none() { Some(slab) } else { list.oldest };
        newer.inspect(|&newer| self.state(newer).older = Some(slab));
        older.inspect(|&older| self.state(older).newer = Some(slab));
        (self.state(slab).newer, self.state(slab).older) = (newer, older);
        self.counts.listed += 1;
    }

    /// Keeps `recent` in the order of the ticks at which its slabs were last used.
    #[inline(always)]
    fn touch(&mut self, slab: Slab) {
        let tick = self.tick;
        let state = self.state(slab);
        if (state.place, state.touched) != (Place::Recent, tick) {
            state.touched = tick;
            self.move_to(slab, Place::Recent, true);
        }
    }

    /// # Safety
    /// `slab` is new, and of this list's group and class.
    pub(super) unsafe fn add(&mut self, slab: Slab, shape: &Shape) {
        self.counts.slabs += 1;
        self.counts.free_in_slabs += shape.blocks as usize;
        self.touch(slab);
    }

    /// Fills the start of `blocks` from the slabs, in falling order, and returns how many. It stops
    /// at a slab with released pages unless `may_refill` allows those to be used again.
    ///
    /// # Safety
    /// `shape` is that of this list's class.
    pub(super) unsafe fn allocate(
        &mut self,
        shape: &Shape,
        blocks: &mut [usize],
        may_refill: impl Fn() -> bool,
    ) -> usize {
        let mut unfilled = blocks.len();
        while unfilled > 0
            && let Some(slab) = self.recent.newest.or(self.swept.newest)
            && (self.state(slab).released_bytes() == 0 || may_refill())
        {
            // SAFETY: we hold the lock, and the caller gives the class's shape.
            let (count, reused) = unsafe { slab.allocate(shape, &mut blocks[..unfilled]) };
            unfilled -= count;
            self.counts.released_bytes -= reused;
            match self.state(slab).free {
                0 => self.move_to(slab, Place::Full, true),
                _ => self.touch(slab),
            }
        }
        if unfilled > 0 {
            blocks.copy_within(unfilled.., 0);
        }
        self.counts.free_in_slabs -= blocks.len() - unfilled;
        blocks.len() - unfilled
    }

    /// Frees blocks from the start of `blocks` in their slabs, until one is of another group.
    /// Returns the rest. Blocks that were `idle` do not make their slab look recently used.
    ///
    /// # Safety
    /// The caller gives up the blocks, which are of this heap and class; `group` is this list's.
    pub(super) unsafe fn deallocate<'a>(
        &mut self,
        (shape, group): (&Shape, usize),
        mut blocks: &'a [usize],
        idle: bool,
        emptied: &mut Emptied,
    ) -> &'a [usize] {
        while let Some(&first) = blocks.first() {
            // SAFETY: the block is out until we put it.
            let slab = unsafe { Slab::holding(first) };
            if slab.group() != group {
                break;
            }
            // SAFETY: the slab is this list's, and we hold the lock.
            let count = unsafe { slab.deallocate(shape, blocks) };
            blocks = &blocks[count..];
            self.counts.free_in_slabs += count;
            let &mut State { place, free, .. } = self.state(slab);
            match place {
                Place::Sweeping => {}
                _ if free == shape.blocks => self.retire(slab, shape, emptied),
                _ if !idle => self.touch(slab),
                Place::Recent => {}
                Place::Full | Place::Swept => self.queue_for_sweep(slab),
            }
        }
        blocks
    }

    fn queue_for_sweep(&mut self, slab: Slab) {
        self.state(slab).touched = self.tick.wrapping_sub(1);
        self.move_to(slab, Place::Recent, false);
    }

    fn retire(&mut self, slab: Slab, shape: &Shape, emptied: &mut Emptied) {
        self.move_to(slab, Place::Full, true);
        self.counts.slabs -= 1;
        self.counts.free_in_slabs -= shape.blocks as usize;
        self.counts.released_bytes -= self.state(slab).released_bytes();
        self.state(slab).older = emptied.0.replace(slab);
    }

    /// From now on, slabs count as idle until they are used again.
    pub(super) fn advance_tick(&mut self) {
        self.tick = self.tick.wrapping_add(1);
    }

    /// Withdraws the longest idle slab, so that its free pages can be released without the lock.
    ///
    /// # Safety
    /// As [`Self::allocate`].
    pub(super) unsafe fn begin_sweep(&mut self, shape: &Shape, page: usize) -> Option<Sweep> {
        let (slab, tick) = (self.recent.oldest?, self.tick);
        (self.state(slab).touched != tick).then(|| {
            self.move_to(slab, Place::Sweeping, true);
            // SAFETY: we hold the lock, and the caller gives the class's shape.
            let pages = unsafe { slab.releasable(shape, page) };
            Sweep { slab, free: self.state(slab).free, pages }
        })
    }

    /// Notes that pages of a withdrawn slab have been released, and returns how many bytes were new.
    pub(super) fn note_released(&mut self, sweep: &Sweep, bytes: Range<usize>) -> usize {
        let released = self.state(sweep.slab).mark_released(bytes);
        self.counts.released_bytes += released;
        released
    }

    pub(super) fn end_sweep(&mut self, sweep: Sweep, shape: &Shape, emptied: &mut Emptied) {
        match self.state(sweep.slab).free {
            free if free == shape.blocks => self.retire(sweep.slab, shape, emptied),
            free if free == sweep.free => self.move_to(sweep.slab, Place::Swept, true),
            _ => self.touch(sweep.slab),
        }
    }
}

/// A slab that hands out no blocks until its list gets it back.
pub(super) struct Sweep {
    pub(super) slab: Slab,
    free: u32,
    /// The offsets that hold nothing.
    pub(super) pages: Pieces,
}
