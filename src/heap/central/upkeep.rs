//! What reclaim passes and statistics ask of the central free lists.

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use super::free_list::{CentralFreeList, Emptied};
use super::slab::Shape;
use super::{CentralCache, Group};
use crate::heap::activity::User;
use crate::heap::page_heap::PageHeap;
use crate::sys;
use crate::thread_cache::SizeClass;

/// Sums over all lists, in bytes unless named otherwise.
#[derive(Clone, Copy, Default)]
pub(crate) struct Census {
    pub(crate) in_transfer_caches: usize,
    /// The part of the slabs that no block is out for.
    pub(crate) unused: usize,
    /// The part of that which has been released.
    pub(crate) released: usize,
    pub(crate) metadata: usize,
    pub(crate) blocks_taken: u64,
    pub(crate) blocks_returned: u64,
}

/// Some of a heap's groups of CPUs.
#[derive(Clone, Copy)]
pub(crate) struct Groups(u64);

impl Groups {
    pub(crate) const ALL: Self = Self(u64::MAX);
}

impl CentralCache {
    /// The groups whose user is `last` or comes before it.
    pub(crate) fn groups_up_to(&self, last: User, now: Duration) -> Groups {
        let groups = self.groups.iter().filter(|it| it.activity.user(now) <= last);
        Groups(groups.fold(0, |all, group| all | 1 << group.index))
    }

    fn each_group(&self, groups: Groups) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(move |group| groups.0 >> group.index & 1 == 1)
    }

    fn each_list(&self, groups: Groups) -> impl Iterator<Item = (&Group, SizeClass)> {
        (self.each_group(groups))
            .flat_map(|group| SizeClass::all_small().map(move |class| (group, class)))
    }

    /// The free bytes in slabs that are resident. It takes no lock.
    pub(crate) fn slack(&self, groups: Groups) -> usize {
        self.each_group(groups).map(|group| group.slack.load(Relaxed)).sum()
    }

    /// Returns up to `most` blocks of a transfer cache to their slabs, and says how many.
    #[inline(never)]
    pub(super) fn drain(
        &self,
        pages: &PageHeap,
        group: &Group,
        class: SizeClass,
        most: usize,
    ) -> usize {
        let (mut batch, mut drained) = ([0; 32], 0);
        let most = most.min(group.with_list(class, |list| list.transferable()));
        while let wanted @ 1.. = (most - drained).min(batch.len())
            && let count @ 1.. = group.with_list(class, |list| list.pop_batch(&mut batch[..wanted]))
        {
            // SAFETY: the blocks have left this class's transfer cache.
            unsafe { self.return_to_slabs(pages, class, &batch[..count], true) };
            drained += count;
        }
        drained
    }

    /// Empties the transfer caches: wholly, or of as many blocks as have lain unneeded since the
    /// last call. Returns their size.
    pub(crate) fn drain_transfer_caches(
        &self,
        pages: &PageHeap,
        groups: Groups,
        wholly: bool,
    ) -> usize {
        let due = |list: &mut CentralFreeList| {
            list.mark().max(if wholly { list.transferable() } else { 0 })
        };
        let drain = |(group, class): (&Group, SizeClass)| match group.with_list(class, due) {
            0 => 0,
            most => self.drain(pages, group, class, most) * class.size(),
        };
        self.each_list(groups).map(drain).sum()
    }

    /// From now on, slabs count as idle until they are used again.
    pub(crate) fn advance_tick(&self, groups: Groups) {
        self.each_list(groups)
            .for_each(|(group, class)| group.with_list(class, |it| it.advance_tick()));
    }

    /// Releases about `goal` bytes of the free pages of idle slabs, and returns how many.
    pub(crate) fn sweep(&self, pages: &PageHeap, groups: Groups, goal: usize) -> usize {
        let (page, mut released) = (sys::page_size(), 0);
        // All threads share the quotas, so they are written in batches unless a limit is watching.
        let (batch, mut refunded) =
            (if pages.quotas.tolerance() == usize::MAX { 1 << 20 } else { 0 }, 0);
        for (group, class) in self.each_list(groups) {
            let shape = Shape::of(class);
            // SAFETY: the shape is the class's.
            let begin = |list: &mut CentralFreeList| unsafe { list.begin_sweep(shape, page) };
            while released < goal
                && let Some(mut sweep) = group.with_list(class, begin)
            {
                while let Some(bytes) = sweep.pages.next() {
                    let start = sweep.slab.start();
                    // SAFETY: these whole pages hold only free blocks, which nobody can take now.
                    if unsafe { pages.discard(start + bytes.start..start + bytes.end) } {
                        let new = group.with_list(class, |it| it.note_released(&sweep, bytes));
                        released += new;
                    }
                }
                if released - refunded > batch {
                    pages.quotas.refund(released - core::mem::replace(&mut refunded, released));
                }
                let mut emptied = Emptied::default();
                group.with_list(class, |list| list.end_sweep(sweep, shape, &mut emptied));
                group.free_slabs(pages, shape, emptied);
            }
        }
        if released > refunded {
            pages.quotas.refund(released - refunded);
        }
        released
    }

    pub(crate) fn census(&self) -> Census {
        let metadata = self.groups.iter().map(|group| group.metadata.size()).sum();
        let mut census = Census { metadata, ..Census::default() };
        for (group, class) in self.each_list(Groups::ALL) {
            let shape = Shape::of(class);
            let (transferable, counts) =
                group.with_list(class, |it| (it.transferable(), it.counts));
            let out = counts.slabs * shape.blocks as usize - counts.free_in_slabs;
            census.in_transfer_caches += transferable * class.size();
            census.unused += counts.slabs * shape.size - out * class.size();
            census.released += counts.released_bytes;
            census.blocks_taken += counts.taken;
            census.blocks_returned += counts.returned;
        }
        census
    }
}
