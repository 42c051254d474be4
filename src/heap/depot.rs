//! A heap's small blocks: a shelf per class and group of CPUs, so that threads rarely share a lock.
//!
//! A batch goes to its group's stash, and is taken from any group's, so blocks pass from a
//! consumer back to a producer as two copies of their addresses. Past the stash they return to
//! their slabs, which puts them in address order again. No lock is held while the back end runs.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use allocator_api2::alloc::Allocator;

use super::address_map;
use super::shelf::{CentralFreeList, Emptied};
use super::slab::{Shape, Slab};
use super::store::Store;
use crate::sys::{self, ForkPhase, Lock, Pages};
use crate::thread_cache::{MetadataArena, SizeClass};

const MOST_GROUPS: usize = u32::BITS as usize;
const SORTED_AT_ONCE: usize = 128;
const STASH_BYTES: usize = 256 << 10;
const STASH_BLOCKS: usize = 8192;

#[repr(align(64))]
struct Padded<T>(T);

/// For one class, a bit per group whose shelf has something for other groups. Only a hint.
#[derive(Default)]
struct Offers {
    stashed: AtomicU32,
    spare_slabs: AtomicU32,
}

pub(crate) struct CentralCache {
    pub(crate) store: Store,
    pub(crate) meta: MetadataArena,
    /// Those of group 0 first.
    shelves: &'static [Padded<Lock<CentralFreeList>>],
    /// A power of two.
    groups: usize,
    /// Not inline, since a heap is built on whatever stack its first caller has.
    offers: &'static [Padded<Offers>; SizeClass::SMALL_COUNT],
}

/// Sums over a depot's shelves, in bytes unless named otherwise.
#[derive(Clone, Copy, Default)]
pub(crate) struct Census {
    pub(crate) stashed: usize,
    /// The part of the slabs that no block is out for.
    pub(crate) slack: usize,
    /// The part of the slack that has been released.
    pub(crate) released: usize,
    pub(crate) blocks_taken: u64,
    pub(crate) blocks_returned: u64,
}

impl CentralCache {
    pub(super) fn new(store: Store, cpus: usize) -> Option<Self> {
        let groups = cpus.next_power_of_two().min(MOST_GROUPS);
        let count = groups * SizeClass::SMALL_COUNT;
        let memory = Pages
            .allocate_zeroed(Layout::array::<Padded<Lock<CentralFreeList>>>(count).ok()?)
            .ok()?;
        // SAFETY: zeroes are an open lock around an empty shelf, and the memory is never freed.
        let shelves = unsafe { core::slice::from_raw_parts(memory.cast().as_ptr(), count) };
        let layout = Layout::new::<[Padded<Offers>; SizeClass::SMALL_COUNT]>();
        // SAFETY: zeroes offer nothing, and the memory is never freed.
        let offers = unsafe { Pages.allocate_zeroed(layout).ok()?.cast().as_ref() };
        Some(Self { store, meta: MetadataArena::new(), shelves, groups, offers })
    }

    #[inline]
    fn own_group(&self) -> usize {
        sys::current_cpu() & (self.groups - 1)
    }

    /// Works on a shelf under its lock, and then tells the other groups what it has.
    #[inline]
    fn with_shelf<R>(
        &self,
        class: SizeClass,
        group: usize,
        work: impl FnOnce(&mut CentralFreeList) -> R,
    ) -> R {
        let mut shelf = self.shelves[group * SizeClass::SMALL_COUNT + class.index()].0.lock();
        let state = |shelf: &CentralFreeList| [shelf.stashed() > 0, shelf.counts.listed > 1];
        let before = state(&shelf);
        let result = work(&mut shelf);
        let Offers { stashed, spare_slabs } = &self.offers[class.index()].0;
        for ((offer, before), now) in [stashed, spare_slabs].iter().zip(before).zip(state(&shelf)) {
            if now != before {
                offer.fetch_xor(1 << group, Relaxed);
            }
        }
        result
    }

    fn each_shelf(&self) -> impl Iterator<Item = (SizeClass, usize)> {
        (0..self.groups).flat_map(|group| SizeClass::all_small().map(move |class| (class, group)))
    }

    /// Fills the start of `blocks` with blocks of a small class, the best last. Returns how many.
    pub(crate) fn take(&self, class: SizeClass, blocks: &mut [usize]) -> usize {
        let (own, shape) = (self.own_group(), Shape::of(class));
        let offers = &self.offers[class.index()].0;
        // The own group if it is among them, or else the next one after it.
        let nearest = |offer: &AtomicU32| {
            let groups = offer.load(Relaxed).rotate_right(own as u32);
            (groups != 0).then(|| (own + groups.trailing_zeros() as usize) % MOST_GROUPS)
        };
        let (quotas, bytes) = (self.store.quotas, blocks.len() * class.size());
        let mut take_from = |group, new_slab: Option<Slab>| {
            self.with_shelf(class, group, |shelf| {
                let released = shelf.counts.released_bytes;
                // SAFETY: the shape is the class's, and a new slab was made for this shelf.
                let count = unsafe {
                    new_slab.inspect(|&slab| shelf.add(slab, shape));
                    match shelf.stashed() > 0 && new_slab.is_none() {
                        true => shelf.unstash(blocks),
                        false => shelf.take(shape, blocks, || quotas.have_room_for(bytes)),
                    }
                };
                shelf.counts.taken += count as u64;
                if shelf.counts.released_bytes < released {
                    quotas.force_charge(released - shelf.counts.released_bytes);
                }
                (count > 0).then_some(count)
            })
        };
        (nearest(&offers.stashed).and_then(|group| take_from(group, None)))
            .or_else(|| take_from(own, None))
            .or_else(|| take_from(nearest(&offers.spare_slabs)?, None))
            .or_else(|| take_from(own, Some(self.new_slab(class, own)?)))
            .or_else(|| (0..self.groups).find_map(|group| take_from(group, None)))
            .unwrap_or(0)
    }

    fn new_slab(&self, class: SizeClass, group: usize) -> Option<Slab> {
        let shape = Shape::of(class);
        let start = self.store.supply_slab(shape.layout())?.start.as_ptr() as usize;
        let slab = Slab::new(start, shape, group, &self.meta);
        match slab {
            Some(slab) => {
                address_map::record_slab(start, shape.size, self.store.id, class, slab.record());
            }
            // SAFETY: the memory has just been supplied like this.
            None => unsafe { self.store.take_back(start, shape.layout(), shape.size, 0) },
        }
        slab
    }

    /// # Safety
    /// The caller gives up `blocks`, which are of this heap and of this small class.
    pub(crate) unsafe fn put(&self, class: SizeClass, blocks: &[usize]) {
        let room = (STASH_BYTES / class.size()).min(STASH_BLOCKS);
        let stash = |shelf: &mut CentralFreeList| {
            shelf.counts.returned += blocks.len() as u64;
            shelf.stash(blocks, room, &self.meta)
        };
        if !self.with_shelf(class, self.own_group(), stash) {
            // SAFETY: the caller's promise.
            unsafe { self.put_in_slabs(class, blocks, false) };
        }
    }

    /// # Safety
    /// As [`Self::put`].
    pub(crate) unsafe fn put_in_slabs(&self, class: SizeClass, blocks: &[usize], idle: bool) {
        let (shape, mut emptied) = (Shape::of(class), Emptied::default());
        // SAFETY: a block is out until we put it.
        let group_of = |block: usize| unsafe { Slab::holding(block) }.group();
        // Frees the first blocks, as far as they are of one group, and returns how many are left.
        let mut put_run = |blocks: &[usize]| {
            let Some(group) = blocks.first().copied().map(group_of) else { return 0 };
            // SAFETY: the caller's promise.
            self.with_shelf(class, group, |shelf| unsafe {
                shelf.put((shape, group), blocks, idle, &mut emptied).len()
            })
        };
        // Blocks of several groups are sorted, so that they do not take a lock each.
        let mixed = &blocks[blocks.len() - put_run(blocks)..];
        for chunk in mixed.chunks(SORTED_AT_ONCE) {
            let (mut groups, mut run) = ([0; SORTED_AT_ONCE], [0; SORTED_AT_ONCE]);
            groups.iter_mut().zip(chunk).for_each(|(group, &block)| *group = 1 << group_of(block));
            let mut left = groups.iter().fold(0u32, |all, group| all | group);
            while left != 0 {
                let (wanted, mut len) = (1 << left.trailing_zeros(), 0);
                for (&group, &block) in groups.iter().zip(chunk) {
                    run[len % SORTED_AT_ONCE] = block;
                    len += usize::from(group == wanted);
                }
                put_run(&run[..len]);
                left &= !wanted;
            }
        }
        self.give_back(shape, emptied, idle);
    }

    fn give_back(&self, shape: &Shape, emptied: Emptied, idle: bool) {
        for slab in emptied {
            if idle {
                self.store.idle.fetch_add(shape.size, Relaxed);
            }
            // SAFETY: no block of the slab is out, and no shelf has it; `new_slab` made it like this.
            unsafe {
                let released = slab.state().released_bytes();
                self.store.take_back(slab.start(), shape.layout(), shape.size, released);
                slab.destroy(shape, &self.meta);
            }
        }
    }

    /// Returns stashed blocks to their slabs: all, or as many as have lain unneeded since the last
    /// call. Returns their size.
    pub(crate) fn drain_stashes(&self, all: bool) -> usize {
        let (mut batch, mut bytes) = ([0; 256], 0);
        for (class, group) in self.each_shelf() {
            if self.offers[class.index()].0.stashed.load(Relaxed) >> group & 1 == 0 {
                continue;
            }
            let due = |shelf: &mut CentralFreeList| {
                shelf.mark().max(if all { shelf.stashed() } else { 0 })
            };
            let mut left = self.with_shelf(class, group, due);
            while left > 0 {
                let wanted = left.min(batch.len());
                let count =
                    self.with_shelf(class, group, |shelf| shelf.unstash(&mut batch[..wanted]));
                // SAFETY: the blocks have left this class's stash.
                unsafe { self.put_in_slabs(class, &batch[..count], true) };
                bytes += count * class.size();
                left -= wanted;
            }
        }
        bytes
    }

    /// From now on, slabs count as idle until they are used again.
    pub(crate) fn advance_tick(&self) {
        self.shelves.iter().for_each(|shelf| shelf.0.lock().advance_tick());
    }

    /// Releases the free pages of idle slabs, and returns their size.
    pub(crate) fn sweep(&self) -> usize {
        let (page, mut released) = (sys::page_size(), 0);
        for (class, group) in self.each_shelf() {
            let shape = Shape::of(class);
            // SAFETY: the shape is the class's.
            let begin = |shelf: &mut CentralFreeList| unsafe { shelf.begin_sweep(shape, page) };
            while let Some(mut sweep) = self.with_shelf(class, group, begin) {
                while let Some(bytes) = sweep.pages.next() {
                    let start = NonNull::new((sweep.slab.start() + bytes.start) as *mut u8);
                    // SAFETY: these whole pages hold only free blocks, which nobody can take now.
                    let discard = |at| unsafe { self.store.backend.discard(at, bytes.len()) };
                    if start.is_some_and(discard) {
                        let new =
                            self.with_shelf(class, group, |it| it.note_released(&sweep, bytes));
                        self.store.quotas.refund(new);
                        released += new;
                    }
                }
                let mut emptied = Emptied::default();
                self.with_shelf(class, group, |shelf| shelf.end_sweep(sweep, shape, &mut emptied));
                self.give_back(shape, emptied, false);
            }
        }
        released
    }

    pub(crate) fn census(&self) -> Census {
        let mut census = Census::default();
        for (class, group) in self.each_shelf() {
            let shape = Shape::of(class);
            let (stashed, counts) = self.with_shelf(class, group, |it| (it.stashed(), it.counts));
            let out = counts.slabs * shape.blocks as usize - counts.free_in_slabs;
            census.stashed += stashed * class.size();
            census.slack += counts.slabs * shape.size - out * class.size();
            census.released += counts.released_bytes;
            census.blocks_taken += counts.taken;
            census.blocks_returned += counts.returned;
        }
        census
    }

    /// # Safety
    /// As [`ForkPhase::apply`].
    pub(super) unsafe fn on_fork(&self, phase: ForkPhase) {
        // SAFETY: the caller's promise.
        unsafe {
            self.shelves.iter().for_each(|shelf| phase.apply(&shelf.0));
            self.meta.on_fork(phase);
        }
    }
}
