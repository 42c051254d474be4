//! A heap's small blocks: a central free list for each class and group of CPUs.
//!
//! A batch goes to the transfer cache of the group that its blocks came from, so blocks pass from a
//! consumer back to their producer as two copies of their addresses. Past the transfer cache they
//! return to their slabs, which puts them in address order again. No lock is held while the page
//! heap runs.

mod free_list;
mod slab;
mod upkeep;

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use free_list::{CentralFreeList, Emptied};
use slab::{Shape, Slab};
pub(crate) use upkeep::Groups;

use super::activity::{Activity, User};
use super::page_heap::{PageHeap, conditions};
use super::page_map;
use super::per_group::{PerGroup, own_group};
use crate::sys::{self, ForkPhase, Lock};
use crate::thread_cache::{Demand, MetadataArena, SizeClass, Slots};

const TRANSFER_CACHE_BYTES: usize = 256 << 10;
/// A list with this much free in its slabs offers them to groups that would have to grow.
const WORTH_OFFERING: usize = 256 << 10;
/// Without a scavenger, a group's cached blocks may keep this much of its slabs from being freed.
const TOLERATED_SLACK: usize = 4 << 20;

#[repr(align(64))]
struct Padded<T>(T);

/// All zeroes is a group without slabs.
struct Group {
    index: usize,
    /// The sums of its lists' slack, and of their released bytes.
    slack: AtomicUsize,
    released: AtomicUsize,
    activity: Activity,
    metadata: MetadataArena,
    lists: [Padded<Lock<CentralFreeList>>; SizeClass::SMALL_COUNT],
}

pub(crate) struct CentralCache {
    groups: PerGroup<Group>,
    /// For each class, a bit for each group that has had slabs to spare. It is only a hint.
    offers: [AtomicU64; SizeClass::SMALL_COUNT],
}

/// The start of the block that holds `address`, in a slab of `class`. Past the slab's last block it
/// is that of the last.
///
/// # Safety
/// The slab is on the page map.
pub(super) unsafe fn start_of_block(class: SizeClass, address: usize) -> usize {
    // SAFETY: a slab's record lives while it is on the map.
    let slab = unsafe { Slab::holding(address) }.start();
    let index =
        (address.wrapping_sub(slab) / class.size()).min(Shape::of(class).blocks as usize - 1);
    slab + index * class.size()
}

impl Group {
    /// Works on a list under its lock.
    #[inline]
    fn with_list<R>(&self, class: SizeClass, work: impl FnOnce(&mut CentralFreeList) -> R) -> R {
        let (mut list, shape) =
            (self.lists[class.index() % SizeClass::SMALL_COUNT].0.lock(), Shape::of(class));
        let figures = |list: &CentralFreeList| [list.slack(shape), list.counts.released_bytes];
        let before = figures(&list);
        let result = work(&mut list);
        for ((sum, before), now) in
            [&self.slack, &self.released].iter().zip(before).zip(figures(&list))
        {
            if now != before {
                sum.fetch_add(now.wrapping_sub(before), Relaxed);
            }
        }
        result
    }

    /// Fills the start of `blocks` from its list, after adding `new_slab`. Returns how many.
    fn allocate(
        &self,
        pages: &PageHeap,
        class: SizeClass,
        blocks: &mut [usize],
        new_slab: Option<Slab>,
    ) -> Option<usize> {
        let (shape, bytes) = (Shape::of(class), blocks.len() * class.size());
        self.activity.note();
        self.with_list(class, |list| {
            let released = list.counts.released_bytes;
            // SAFETY: the shape is the class's, and a new slab was made for this list.
            let count = unsafe {
                new_slab.inspect(|&slab| list.add(slab, shape));
                match list.transferable() > 0 && new_slab.is_none() {
                    true => list.pop_batch(blocks),
                    false => list.allocate(shape, blocks, || pages.quotas.have_room_for(bytes)),
                }
            };
            list.counts.taken += count as u64;
            if list.counts.released_bytes < released {
                pages.quotas.force_charge(released - list.counts.released_bytes);
            }
            (count > 0).then_some(count)
        })
    }

    fn new_slab(&self, pages: &PageHeap, class: SizeClass) -> Option<Slab> {
        let shape = Shape::of(class);
        let start = pages.allocate_slab(shape.layout(), class)?;
        let slab = Slab::new(start, shape, self.index, &self.metadata);
        match slab {
            Some(slab) => {
                page_map::record_slab(start, shape.size, pages.id(), class, slab.record())
            }
            // SAFETY: the slab has just been allocated, and nobody has seen it.
            None => unsafe { pages.deallocate_slab(start, shape.size, 0) },
        }
        slab
    }

    fn free_slabs(&self, pages: &PageHeap, shape: &Shape, emptied: Emptied) {
        for slab in emptied {
            // SAFETY: no block of the slab is out, and no list has it; `new_slab` made it like this.
            unsafe {
                pages.deallocate_slab(slab.start(), shape.size, slab.state().released_bytes());
                slab.destroy(shape, &self.metadata);
            }
        }
    }
}

impl CentralCache {
    pub(super) const fn new() -> Self {
        Self { groups: PerGroup::new(), offers: [const { AtomicU64::new(0) }; _] }
    }

    #[inline]
    fn own_group(&self) -> Option<&Group> {
        let index = own_group().index();
        // SAFETY: zeroes are a group without slabs, and only its index is then written.
        let add = || unsafe {
            self.groups.add(index, |group| {
                (*group.as_ptr()).index = index;
                Some(())
            })
        };
        self.groups.get(index).or_else(add)
    }

    /// Fills the start of `blocks` with blocks of a small class, the best last. Returns how many.
    pub(super) fn allocate(
        &self,
        pages: &PageHeap,
        class: SizeClass,
        blocks: &mut [usize],
    ) -> usize {
        let from_own = self.own_group().and_then(|own| {
            (own.allocate(pages, class, blocks, None))
                .or_else(|| self.allocate_offered(pages, class, blocks))
                .or_else(|| own.allocate(pages, class, blocks, Some(own.new_slab(pages, class)?)))
        });
        let from_any = || self.groups.iter().find_map(|it| it.allocate(pages, class, blocks, None));
        from_own.or_else(from_any).unwrap_or(0)
    }

    /// Takes from other groups' slabs, where a new slab would make the process grow. A group that
    /// another thread is using is about to need them itself.
    fn allocate_offered(
        &self,
        pages: &PageHeap,
        class: SizeClass,
        blocks: &mut [usize],
    ) -> Option<usize> {
        let offers = &self.offers[class.index() % SizeClass::SMALL_COUNT];
        let mut groups = offers.load(Relaxed);
        (groups != 0 && pages.is_exhausted(Shape::of(class).layout())).then_some(())?;
        let now = sys::now();
        while groups != 0 {
            let group = self.groups.get(groups.trailing_zeros() as usize)?;
            groups &= groups - 1;
            if group.activity.user(now) != User::Another {
                if let Some(count) = group.allocate(pages, class, blocks, None) {
                    return Some(count);
                }
                offers.fetch_and(!(1 << group.index), Relaxed);
            }
        }
        None
    }

    /// # Safety
    /// `block` is a small block of this heap that is not free in its slab.
    #[inline]
    unsafe fn group_of(&self, block: usize) -> Option<&Group> {
        // SAFETY: the slab lives while the block is out.
        self.groups.get(unsafe { Slab::holding(block) }.group())
    }

    /// # Safety
    /// The caller gives up `blocks`, which are of this heap and of this small class.
    pub(super) unsafe fn deallocate(
        &self,
        pages: &PageHeap,
        class: SizeClass,
        blocks: &[usize],
    ) -> Demand {
        // SAFETY: the blocks are still out.
        let Some(group) = blocks.first().and_then(|&first| unsafe { self.group_of(first) }) else {
            return Demand::Steady;
        };
        group.activity.note();
        let room = (TRANSFER_CACHE_BYTES / class.size()).min(Slots::MOST);
        let is_pinned = group.slack.load(Relaxed) > TOLERATED_SLACK && !conditions::has_scavenger();
        let (is_kept, is_ending) = group.with_list(class, |list| {
            list.counts.returned += blocks.len() as u64;
            let is_ending = is_pinned && list.is_ending(Shape::of(class));
            (!is_ending && list.push_batch(blocks, room, &group.metadata), is_ending)
        });
        if !is_kept {
            // SAFETY: the transfer cache has not taken the blocks, so they are still ours.
            unsafe { self.return_to_slabs(pages, class, blocks, false) };
        }
        if is_ending {
            self.drain(pages, group, class, usize::MAX);
        }
        if is_ending { Demand::Ending } else { Demand::Steady }
    }

    /// Blocks that were `idle` do not make their slabs look recently used.
    ///
    /// # Safety
    /// As [`Self::deallocate`].
    pub(super) unsafe fn return_to_slabs(
        &self,
        pages: &PageHeap,
        class: SizeClass,
        blocks: &[usize],
        idle: bool,
    ) {
        const SORTED_AT_ONCE: usize = 48;
        // Frees the first blocks, as far as they are of one group, and returns how many are left.
        let return_run = |blocks: &[usize]| {
            // SAFETY: a block is out until it is returned here.
            let Some(group) = blocks.first().and_then(|&it| unsafe { self.group_of(it) }) else {
                return 0;
            };
            let (shape, mut emptied) = (Shape::of(class), Emptied::default());
            let (left, slack) = group.with_list(class, |list| {
                // SAFETY: the caller gives up the blocks, which are of this class.
                let left =
                    unsafe { list.deallocate((shape, group.index), blocks, idle, &mut emptied) };
                (left.len(), list.slack(shape))
            });
            let (offers, bit) =
                (&self.offers[class.index() % SizeClass::SMALL_COUNT], 1 << group.index);
            if slack >= WORTH_OFFERING && offers.load(Relaxed) & bit == 0 {
                offers.fetch_or(bit, Relaxed);
            }
            group.free_slabs(pages, shape, emptied);
            left
        };
        // Blocks of several groups are sorted, so that they do not take a lock each.
        for mixed in blocks[blocks.len() - return_run(blocks)..].chunks(SORTED_AT_ONCE) {
            let (mut groups, mut run) = ([0u8; SORTED_AT_ONCE], [0; SORTED_AT_ONCE]);
            // SAFETY: none of these blocks has been returned yet.
            let group_of = |block: usize| unsafe { Slab::holding(block) }.group() as u8;
            groups.iter_mut().zip(mixed).for_each(|(group, &block)| *group = group_of(block));
            let mut left = groups[..mixed.len()].iter().fold(0u64, |all, group| all | 1 << group);
            while left != 0 {
                let (wanted, mut len) = (left.trailing_zeros() as u8, 0);
                for (&group, &block) in groups.iter().zip(mixed) {
                    run[len % SORTED_AT_ONCE] = block;
                    len += usize::from(group == wanted);
                }
                return_run(&run[..len]);
                left &= left - 1;
            }
        }
    }

    /// The bytes in slabs that have been released. It takes no lock.
    pub(crate) fn released(&self) -> usize {
        self.groups.iter().map(|group| group.released.load(Relaxed)).sum()
    }

    /// # Safety
    /// As [`ForkPhase::apply`].
    pub(super) unsafe fn on_fork(&self, phase: ForkPhase) {
        // SAFETY: the caller pairs the phases.
        unsafe {
            self.groups.on_fork(phase, |group| {
                group.lists.iter().for_each(|list| phase.apply(&list.0));
                group.metadata.on_fork(phase);
            });
        }
    }
}
