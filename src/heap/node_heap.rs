//! A heap: one back end, the slabs cut from it, and what its memory is for.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::depot::Depot;
use super::store::{Extent, Store, Wish};
use super::system;
use crate::backend::Block;
use crate::cache::{HeapId, Meta, SizeClass, Upstream};
use crate::debug::Name;
use crate::sys::{self, MemoryPolicy};
use crate::units::NodeId;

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
    pub(crate) depot: Depot,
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

    /// A block, without a cache. Whatever the wish, [`Block::fresh`] says what is zero.
    pub(crate) fn allocate(&self, layout: Layout, wish: Wish) -> Option<Block> {
        if self.key.role == Role::System {
            self.store().extents.fetch_add(1, Relaxed);
            return system::allocate(self.store().accounts, layout, wish == Wish::Zeroed);
        }
        if let Some(class) = SizeClass::small(layout) {
            let mut block = [0];
            self.depot.take(class, &mut block);
            return Some(Block { start: NonNull::new(block[0] as *mut u8)?, fresh: 0..0 });
        }
        let block = self.store().allocate(Extent::new(layout, wish)?)?;
        if self.key.role == Role::FirstTouch && block.fresh.len() < layout.size() {
            self.forget_pages(block.start, layout.size());
        }
        Some(block)
    }

    /// Drops the pages of a new block, so that its next writers get their own.
    fn forget_pages(&self, start: NonNull<u8>, size: usize) {
        let page = sys::page_size();
        let skipped = start.align_offset(page);
        let size = size.saturating_sub(skipped) / page * page;
        if size > 0 {
            // SAFETY: these are whole pages of a block that nobody has written yet.
            unsafe { self.store().backend.discard(start.add(skipped), size) };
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
    fn meta(&self) -> &Meta {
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
