//! A placement as an allocator.

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;

use crate::heap::{Origin, table};
use crate::runtime::calls;
use crate::runtime::route::Target;
use crate::runtime::start::Caller;
use crate::thread_cache::{self, HeapId, OwnedCache};
use crate::toolkit::arena::{RawAllocator, implement_allocator};

/// An `allocator-api2` allocator for a [`Placement`](crate::Placement), from
/// [`Placement::allocator`](crate::Placement::allocator). Its small blocks are cached per thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Placed {
    /// [`HeapId::NONE`] stands for the heap of the thread's node.
    heap: HeapId,
}

impl Placed {
    pub(super) fn new(origin: Option<Origin>) -> Self {
        Self { heap: origin.map_or(HeapId::NONE, Origin::id) }
    }

    #[inline(always)]
    fn target(self) -> Target {
        if self.heap == HeapId::NONE { Target::Local } else { Target::Heap(self.heap) }
    }

    /// This handle's cache, if the thread has used no other handle's since. It is small enough to inline.
    #[inline(always)]
    fn recent_cache(self) -> Option<OwnedCache> {
        thread_cache::current().recent_for(self.heap)
    }
}

/// Keeps the trait's methods out of the way of `Allocator`'s.
struct Handle(Placed);

// SAFETY: heaps are never freed, and any handle can free any block of theirs.
unsafe impl RawAllocator for Handle {
    #[inline(always)]
    fn allocate(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        let cached = self.0.recent_cache().and_then(|cache| calls::pop(cache, layout, zeroed));
        cached.or_else(|| match layout.size() {
            0 => Some(layout.dangling_ptr()),
            _ => calls::allocate(layout.into(), zeroed, self.0.target(), Caller::DEFAULT),
        })
    }

    #[inline(always)]
    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller gives up a block with this layout. An empty one is not a real one.
        unsafe {
            let is_cached =
                self.0.recent_cache().is_some_and(|it| calls::push(it, start.as_ptr(), layout));
            if !is_cached && layout.size() > 0 {
                calls::deallocate(start.as_ptr(), layout.into(), self.0.target());
            }
        }
    }

    #[inline]
    unsafe fn reallocate(
        &self,
        start: NonNull<u8>,
        (old, new): (Layout, Layout),
        zeroed: bool,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the block is live with the layout `old`, and the result has the layout `new`.
        unsafe {
            if old.size() == 0 || new.size() == 0 {
                return self.allocate(new, zeroed).inspect(|_| self.deallocate(start, old));
            }
            let block =
                calls::reallocate(start, old.into(), new.into(), self.0.target(), Caller::DEFAULT)?;
            if zeroed && new.size() > old.size() {
                block.add(old.size()).write_bytes(0, new.size() - old.size());
            }
            Some(block)
        }
    }
}

implement_allocator!([] Placed, |this| Handle(*this));

impl fmt::Debug for Placed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heap = table::get(self.heap).map(|heap| (heap.node, heap.key.policy));
        f.debug_tuple("Placed").field(&heap).finish()
    }
}
