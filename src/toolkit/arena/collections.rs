//! allocator-api2's `Allocator`, versions 0.4 and 0.2, for every allocator of host memory.
//!
//! A block is exactly as long as its layout, so the layout that comes back is the one that went out.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Shared;
use crate::toolkit::backend::{Backend, Block};
use crate::toolkit::bfc::Bfc;
use crate::toolkit::checked_source::Purpose;
use crate::toolkit::pool::Pool;
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::HostSource;

/// The three operations that `Allocator` comes down to. Sizes may be zero.
///
/// # Safety
/// Blocks are as `Allocator` requires, for the type that [`implement_allocator`] is given.
pub(crate) unsafe trait RawAllocator {
    fn allocate(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>>;

    /// # Safety
    /// `start` is a live block of this allocator, with this layout, and is not used again.
    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout);

    /// Takes a block from the first layout to the second. `zeroed` is for the bytes that it gains.
    ///
    /// # Safety
    /// As `deallocate` with the first layout, unless it fails.
    unsafe fn reallocate(
        &self,
        start: NonNull<u8>,
        layouts: (Layout, Layout),
        zeroed: bool,
    ) -> Option<NonNull<u8>>;

    /// As `reallocate`, by copying to a new block.
    ///
    /// # Safety
    /// As `reallocate`.
    unsafe fn relocate(
        &self,
        start: NonNull<u8>,
        (old, new): (Layout, Layout),
        zeroed: bool,
    ) -> Option<NonNull<u8>> {
        let moved = self.allocate(new, zeroed)?;
        // SAFETY: both blocks are live and have that many bytes, and the caller gives up the old one.
        unsafe {
            start.copy_to_nonoverlapping(moved, old.size().min(new.size()));
            self.deallocate(start, old);
        }
        Some(moved)
    }
}

/// Implements both versions of `Allocator` for a type, given an expression that makes a
/// [`RawAllocator`] of a reference to it. There, and in the generics, `Allocator` is the version at
/// hand, and `Raw(&allocator)` makes one of that version a [`RawAllocator`].
macro_rules! implement_allocator {
    ($generics:tt $type:ty, |$this:ident| $raw:expr) => {
        implement_allocator!(allocator_api2, Raw04, $generics $type, |$this| $raw);
        implement_allocator!(allocator_api2_02, Raw02, $generics $type, |$this| $raw);
    };
    ($api:ident, $adapter:ident, [$($generics:tt)*] $type:ty, |$this:ident| $raw:expr) => {
        const _: () = {
            use core::alloc::Layout;
            use core::ptr::NonNull;

            use $api::alloc::{AllocError, Allocator};
            use $crate::toolkit::arena::RawAllocator;
            #[allow(unused_imports)]
            use $crate::toolkit::arena::collections::$adapter as Raw;

            type Outcome = Result<NonNull<[u8]>, AllocError>;

            #[inline(always)]
            fn outcome(start: Option<NonNull<u8>>, layout: Layout) -> Outcome {
                Ok(NonNull::slice_from_raw_parts(start.ok_or(AllocError)?, layout.size()))
            }

            // SAFETY: `RawAllocator` promises such blocks, and asks of callers what `Allocator` does.
            #[allow(unsafe_op_in_unsafe_fn)]
            unsafe impl<$($generics)*> Allocator for $type {
                #[inline(always)]
                fn allocate(&self, layout: Layout) -> Outcome {
                    let $this = self;
                    outcome(RawAllocator::allocate(&$raw, layout, false), layout)
                }
                #[inline]
                fn allocate_zeroed(&self, layout: Layout) -> Outcome {
                    let $this = self;
                    outcome(RawAllocator::allocate(&$raw, layout, true), layout)
                }
                #[inline(always)]
                unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
                    let $this = self;
                    RawAllocator::deallocate(&$raw, start, layout);
                }
                #[inline]
                unsafe fn grow(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                    let $this = self;
                    outcome(RawAllocator::reallocate(&$raw, start, (old, new), false), new)
                }
                unsafe fn grow_zeroed(&self, at: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                    let $this = self;
                    outcome(RawAllocator::reallocate(&$raw, at, (old, new), true), new)
                }
                #[inline]
                unsafe fn shrink(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                    let $this = self;
                    outcome(RawAllocator::reallocate(&$raw, start, (old, new), false), new)
                }
            }
        };
    };
}

pub(crate) use implement_allocator;

macro_rules! adapt {
    ($($api:ident as $adapter:ident),*) => {$(
        /// An allocator of one version of allocator-api2.
        pub(crate) struct $adapter<'a, A>(pub &'a A);

        // SAFETY: the blocks are those of `A`, and each call goes to the method that fits it.
        #[allow(unsafe_op_in_unsafe_fn)]
        unsafe impl<A: $api::alloc::Allocator> RawAllocator for $adapter<'_, A> {
            #[inline(always)]
            fn allocate(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
                let block =
                    if zeroed { self.0.allocate_zeroed(layout) } else { self.0.allocate(layout) };
                block.ok().map(NonNull::cast)
            }
            #[inline(always)]
            unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
                self.0.deallocate(start, layout);
            }
            unsafe fn reallocate(
                &self,
                start: NonNull<u8>,
                (old, new): (Layout, Layout),
                zeroed: bool,
            ) -> Option<NonNull<u8>> {
                let block = match () {
                    () if new.size() < old.size() => self.0.shrink(start, old, new),
                    () if zeroed => self.0.grow_zeroed(start, old, new),
                    () => self.0.grow(start, old, new),
                };
                block.ok().map(NonNull::cast)
            }
        }
    )*};
}

adapt!(allocator_api2 as Raw04, allocator_api2_02 as Raw02);

/// A back end, and the way in which collections get a block of it: with its hooks, and reporting a
/// failure. Empty blocks reach neither.
pub(crate) struct Blocks<'a, B: ?Sized, F: Fn(Layout, Purpose) -> Option<Block>>(pub &'a B, pub F);

// SAFETY: the blocks are the back end's, which last until it is dropped, even if it moves.
unsafe impl<B: Backend + ?Sized, F: Fn(Layout, Purpose) -> Option<Block>> RawAllocator
    for Blocks<'_, B, F>
{
    #[inline(always)]
    fn allocate(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        if layout.size() == 0 {
            return Some(layout.dangling_ptr());
        }
        let block = self.1(layout, if zeroed { Purpose::Zeroed } else { Purpose::Unzeroed })?;
        if zeroed {
            // SAFETY: the range is the whole of the new block.
            unsafe { block.clear(0..layout.size()) };
        }
        Some(block.start)
    }

    #[inline(always)]
    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: a block that is not empty is the back end's, and the caller gives it up.
            unsafe { self.0.take_back(start, layout) }
        }
    }

    unsafe fn reallocate(
        &self,
        start: NonNull<u8>,
        (old, new): (Layout, Layout),
        zeroed: bool,
    ) -> Option<NonNull<u8>> {
        let kept = old.size().min(new.size());
        let may_stay = kept > 0 && old.align() == new.align();
        // SAFETY: the block is not empty, so it is the back end's, with the old layout.
        if !may_stay || unsafe { self.0.resize(start, old, new.size()) }.is_none() {
            // SAFETY: the block is unchanged, and the caller gives it up.
            return unsafe { self.relocate(start, (old, new), zeroed) };
        }
        if zeroed {
            // SAFETY: the block now has the new size.
            unsafe { start.add(kept).write_bytes(0, new.size() - kept) };
        }
        Some(start)
    }
}

macro_rules! serve_collections {
    ($($arena:ident),*) => {$(
        implement_allocator!([S: HostSource, R: Rounder] $arena<S, R>, |this| Blocks(
            this,
            #[inline(always)]
            |layout, purpose| {
                let allocation = $arena::allocate(this, layout.size(), layout.align(), purpose);
                this.inner.source.block(allocation.ok()?, layout.size())
            }
        ));
    )*};
}

serve_collections!(Bfc, Pool);
implement_allocator!([] dyn Backend + '_, |this| Blocks(this, |layout, _| this.supply(layout)));
implement_allocator!([A: Allocator] Shared<A>, |this| Raw(&*this.0));
