//! A heap: one back end, the slabs cut from it, and what its memory is for.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::depot::CentralCache;
use super::store::{AllocHint, Extent, Store};
use super::system;
use crate::base::debug::Name;
use crate::base::units::NodeId;
use crate::sys::{self, MemoryPolicy};
use crate::thread_cache::{HeapId, MetadataArena, SizeClass, Upstream};
use crate::toolkit::backend::Block;

/// Before clearing this much, the kernel is asked whether it is resident at all. For less, the
/// faults that follow a wrong guess cost more than the memory is worth.
const WORTH_A_LOOK: usize = 32 << 20;

/// What a heap's memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Any block.
    General,
    /// The very large blocks that a node's threads ask for, whose writers decide where they lie.
    Wide,
    /// Blocks that the user wants placed by first touch.
    FirstTouch,
    /// The sampled blocks of another heap. They are never cached, so their frees are seen.
    Sampled(HeapId),
    /// What callbacks allocate while they run inside the allocator. No limit counts it.
    Internal,
    /// The system allocator, for every node whose choice is `base`.
    System,
}

/// What tells one heap from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    /// The node whose factory builds the back end.
    pub(crate) node: NodeId,
    pub(crate) role: Role,
    pub(crate) policy: MemoryPolicy,
}

/// Heaps are made on first use and never freed.
pub(crate) struct Heap {
    pub(crate) key: Key,
    /// The node that the memory counts for, unless it is spread over several.
    pub(crate) node: Option<NodeId>,
    pub(crate) factory: Name,
    /// Whether the kernel has been seen to accept the policy.
    pub(crate) is_placeable: AtomicBool,
    /// Blocks that threads of other nodes have freed without a cache.
    pub(crate) remote_frees: AtomicU64,
    pub(crate) depot: CentralCache,
}

impl Heap {
    #[inline(always)]
    pub(crate) fn id(&self) -> HeapId {
        self.depot.store.id
    }

    #[inline(always)]
    pub(crate) fn store(&self) -> &Store {
        &self.depot.store
    }

    /// Whether threads keep this heap's blocks in their caches.
    #[inline]
    pub(crate) fn is_cached(&self) -> bool {
        matches!(self.key.role, Role::General | Role::FirstTouch)
    }

    /// Whether threads keep those of `class`. A cached block's pages are placed already.
    #[inline]
    pub(crate) fn caches(&self, class: SizeClass) -> bool {
        self.key.role == Role::General || self.is_cached() && class.is_small()
    }

    /// A block, without a cache. Whatever the hint, [`Block::fresh`] says what is zero.
    pub(crate) fn allocate(&self, layout: Layout, hint: AllocHint) -> Option<Block> {
        if self.key.role == Role::System {
            self.store().extents.fetch_add(1, Relaxed);
            return system::allocate(self.store().quotas, layout, hint == AllocHint::Zeroed);
        }
        if let Some(class) = SizeClass::small(layout) {
            let mut block = [0];
            self.depot.take(class, &mut block);
            return Some(Block { start: NonNull::new(block[0] as *mut u8)?, fresh: 0..0 });
        }
        let block = self.store().allocate(Extent::new(layout, hint)?)?;
        let used_before = layout.size().saturating_sub(block.fresh.len());
        let is_first_touch = self.key.role == Role::FirstTouch && used_before > 0;
        if is_first_touch || hint == AllocHint::Zeroed && used_before >= WORTH_A_LOOK {
            return Some(self.without_old_pages(block, layout.size(), is_first_touch));
        }
        Some(block)
    }

    /// Drops the pages of a new block: `always`, so that its next writers get their own, or else if
    /// its earlier owners left most of them unwritten, since clearing would make those resident.
    fn without_old_pages(&self, block: Block, size: usize, always: bool) -> Block {
        let (page, address) = (sys::page_size(), block.start.as_ptr() as usize);
        let pages = address.next_multiple_of(page)..(address + size) / page * page;
        let is_sparse = || sys::resident_bytes(pages.clone()) < (size - block.fresh.len()) / 2;
        if pages.is_empty() || !(always || is_sparse()) {
            return block;
        }
        let fresh = pages.start - address..pages.end - address;
        // SAFETY: these are whole pages of a block that nobody has written yet.
        match unsafe { self.store().backend.discard(block.start.add(fresh.start), fresh.len()) } {
            true => Block { fresh, ..block },
            false => block,
        }
    }

    /// Frees a block without a cache.
    ///
    /// # Safety
    /// The caller gives up `block`, whose entry names this heap and `class`.
    pub(crate) unsafe fn free(&self, block: usize, class: Option<SizeClass>) {
        // SAFETY: the caller's promise.
        unsafe {
            match class {
                Some(class) => self.put(class, &[block]),
                None => self.store().free(block),
            }
        }
    }

    /// As [`Upstream::put`], for blocks that have lain in a cache long enough.
    pub(crate) unsafe fn put_idle(&self, class: SizeClass, blocks: &[usize]) {
        if class.is_small() {
            // SAFETY: the caller's promise.
            return unsafe { self.depot.put_in_slabs(class, blocks, true) };
        }
        self.store().idle.fetch_add(blocks.len() * class.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.put(class, blocks) };
    }
}

impl Upstream for Heap {
    fn meta(&self) -> &MetadataArena {
        &self.depot.meta
    }

    fn take(&self, class: SizeClass, blocks: &mut [usize]) -> usize {
        if blocks.is_empty() { 0 } else { self.depot.take(class, blocks) }
    }

    unsafe fn put(&self, class: SizeClass, blocks: &[usize]) {
        // SAFETY: the caller's promise.
        unsafe {
            match class.is_small() {
                true if blocks.is_empty() => {}
                true => self.depot.put(class, blocks),
                false => blocks.iter().for_each(|&block| self.store().free(block)),
            }
        }
    }
}
