//! Where a block comes from: one of our heaps, or the system allocator.

use core::alloc::Layout;

pub(crate) use super::page_map::owners;
use super::{AllocHint, Entry, Heap, system, table};
use crate::base::debug::Name;
use crate::base::quota::Quotas;
use crate::thread_cache::HeapId;
use crate::toolkit::backend::Block;

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Heap(&'static Heap),
    /// For every node whose choice is `base`.
    System,
}

impl Origin {
    #[inline]
    pub(crate) fn with_id(id: HeapId) -> Option<Self> {
        table::get(id).map(Self::Heap).or((id == HeapId::SYSTEM).then_some(Self::System))
    }

    /// That of a live block, given what the page map says of it.
    #[inline]
    pub(crate) fn of(entry: Option<Entry>) -> Option<Self> {
        match entry {
            Some(entry) => table::get(entry.heap).map(Self::Heap),
            None => system::node().map(|_| Self::System),
        }
    }

    #[inline]
    pub(crate) fn heap(self) -> Option<&'static Heap> {
        match self {
            Self::Heap(heap) => Some(heap),
            Self::System => None,
        }
    }

    #[inline]
    pub(crate) fn id(self) -> HeapId {
        self.heap().map_or(HeapId::SYSTEM, Heap::id)
    }

    pub(crate) fn quotas(self) -> Quotas<'static> {
        self.heap().map_or_else(system::quotas, |heap| heap.pages.quotas)
    }

    pub(crate) fn factory(self) -> Name {
        self.heap().map_or(Name::new("base"), |heap| heap.factory)
    }

    /// Whose sampled blocks it has.
    #[inline]
    pub(crate) fn samples(self) -> Option<HeapId> {
        self.heap()?.key.role.samples
    }

    /// Whether its blocks were sampled for their stacks.
    #[inline]
    pub(crate) fn has_stacks(self) -> bool {
        self.heap().is_some_and(|heap| heap.key.role.samples.is_some() && !heap.caches(1))
    }

    /// As [`Heap::allocate`].
    #[inline]
    pub(crate) fn allocate(self, layout: Layout, hint: AllocHint) -> Option<Block> {
        match self {
            Self::Heap(heap) => heap.allocate(layout, hint),
            Self::System => system::allocate(layout, hint == AllocHint::Zeroed),
        }
    }
}
