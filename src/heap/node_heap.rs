//! A heap: central free lists, a page heap, and what its memory is for.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::central::{self, CentralCache};
use super::page_heap::{AllocHint, PageHeap, conditions};
use super::page_map::Entry;
use crate::base::debug::Name;
use crate::base::units::NodeId;
use crate::sys::{self, MemoryPolicy};
use crate::thread_cache::{Demand, HeapId, MEDIUM_MAX, SMALL_MAX, SizeClass, Upstream};
use crate::toolkit::backend::Block;

/// How a heap treats its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Role {
    /// The largest block that threads cache.
    largest_cached: usize,
    /// Whether an extent gives up its old pages, so that its next writers place their own.
    drops_old_pages: bool,
    /// Whether its memory counts for a node.
    pub(super) has_node: bool,
    /// Whether limits and statistics count it as the program's.
    pub(crate) is_counted: bool,
    /// Whose sampled blocks it has. Its cache is never a thread's current one, so their frees are seen.
    pub(crate) samples: Option<HeapId>,
}

impl Role {
    pub(crate) const GENERAL: Self = Self {
        largest_cached: MEDIUM_MAX,
        drops_old_pages: false,
        has_node: true,
        is_counted: true,
        samples: None,
    };
    /// For threads that have set a memory policy of their own.
    pub(crate) const UNPLACED: Self = Self { has_node: false, ..Self::GENERAL };
    pub(crate) const FIRST_TOUCH: Self =
        Self { largest_cached: SMALL_MAX, drops_old_pages: true, ..Self::UNPLACED };
    /// For what callbacks allocate while they run inside the allocator.
    pub(super) const INTERNAL: Self =
        Self { largest_cached: 0, is_counted: false, ..Self::UNPLACED };

    /// For the blocks of `heap`, which has this role, that are sampled only for a scope.
    pub(crate) fn scoping(self, heap: HeapId) -> Self {
        Self { samples: Some(heap), ..self }
    }

    /// For those that are sampled for a stack. They are not cached, so that their frees are slow.
    pub(crate) fn sampling(self, heap: HeapId) -> Self {
        Self { largest_cached: 0, samples: Some(heap), ..self }
    }
}

/// What tells one heap from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    /// The node whose factory builds the back end.
    pub(crate) node: NodeId,
    pub(crate) role: Role,
    pub(crate) policy: MemoryPolicy,
}

impl Key {
    /// The node that the memory counts for, unless it is spread over several.
    pub(super) fn counted_node(&self) -> Option<NodeId> {
        (self.role.has_node && !matches!(self.policy, MemoryPolicy::Interleave(_)))
            .then_some(self.node)
    }
}

/// Heaps are made on first use and never freed.
pub(crate) struct Heap {
    pub(crate) key: Key,
    /// As [`Key::counted_node`].
    pub(crate) node: Option<NodeId>,
    pub(crate) factory: Name,
    /// Whether the kernel has been seen to accept the policy.
    pub(crate) is_placeable: AtomicBool,
    pub(crate) pages: PageHeap,
    pub(crate) central: CentralCache,
    /// Blocks that threads of other nodes have freed, beyond those that living caches have counted.
    pub(crate) remote_frees: AtomicU64,
}

impl Heap {
    #[inline(always)]
    pub(crate) fn id(&self) -> HeapId {
        self.pages.id()
    }

    /// Whether threads keep blocks of `size` in their caches.
    #[inline]
    pub(crate) fn caches(&self, size: usize) -> bool {
        size <= self.key.role.largest_cached
    }

    /// A block, without a cache. Whatever the hint, [`Block::fresh`] says what is zero.
    pub(crate) fn allocate(&self, layout: Layout, hint: AllocHint) -> Option<Block> {
        if let Some(class) = SizeClass::small(layout) {
            let mut block = [0];
            self.central.allocate(&self.pages, class, &mut block);
            return Some(Block { start: NonNull::new(block[0] as *mut u8)?, fresh: 0..0 });
        }
        let Block { start, mut fresh } = self.pages.allocate(layout, hint)?;
        if self.key.role.drops_old_pages && fresh.len() < layout.size() {
            fresh = self.drop_old_pages(start.addr().get(), layout.size(), fresh);
        }
        Some(Block { start, fresh })
    }

    /// Returns what is then fresh of a new block.
    #[cold]
    #[inline(never)]
    fn drop_old_pages(&self, address: usize, size: usize, fresh: Range<usize>) -> Range<usize> {
        let page = sys::page_size();
        let pages = address.next_multiple_of(page)..(address + size) / page * page;
        // SAFETY: these are whole pages of a block that nobody has written yet.
        match !pages.is_empty() && unsafe { self.pages.discard(pages.clone()) } {
            true => pages.start - address..pages.end - address,
            false => fresh,
        }
    }

    /// Frees a block without a cache.
    ///
    /// # Safety
    /// The caller gives up `block`, whose entry names this heap and `class`.
    #[inline]
    pub(crate) unsafe fn deallocate(&self, block: usize, class: Option<SizeClass>) {
        // SAFETY: the block is ours, and its class says whether it is an extent.
        unsafe {
            match class {
                Some(class) => _ = self.deallocate_batch(class, &[block]),
                None => self.pages.deallocate(block),
            }
        }
    }

    /// For blocks that have lain in a cache long enough.
    ///
    /// # Safety
    /// As [`Upstream::deallocate_batch`].
    pub(crate) unsafe fn deallocate_idle(&self, class: SizeClass, blocks: &[usize]) {
        // SAFETY: the caller gives up the blocks, which are of this heap and class.
        unsafe {
            match class.is_small() {
                true => self.central.return_to_slabs(&self.pages, class, blocks, true),
                false => _ = self.deallocate_batch(class, blocks),
            }
        }
    }
}

impl Upstream for Heap {
    fn allocate_batch(&self, class: SizeClass, blocks: &mut [usize]) -> usize {
        if blocks.is_empty() { 0 } else { self.central.allocate(&self.pages, class, blocks) }
    }

    unsafe fn deallocate_batch(&self, class: SizeClass, blocks: &[usize]) -> Demand {
        // SAFETY: the caller gives up the blocks, and their class says whether they are extents.
        unsafe {
            if class.is_small() {
                return self.central.deallocate(&self.pages, class, blocks);
            }
            blocks.iter().for_each(|&block| self.pages.deallocate(block));
        }
        Demand::Steady
    }

    fn affordable_caches(&self) -> usize {
        conditions::affordable_caches()
    }
}

impl Entry {
    /// Whether a block starts at `address`, for which the page map has given this entry.
    pub(crate) fn starts_at(self, address: usize) -> bool {
        let small = self.class.filter(|class| class.is_small());
        // SAFETY: the entry says that the slab is on the map.
        small.is_none_or(|class| unsafe { central::start_of_block(class, address) } == address)
    }
}
