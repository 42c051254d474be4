//! allocator-api2's `Allocator`, versions 0.4 and 0.2, for every allocator of host memory.
//!
//! Empty blocks never reach an allocator. A block is exactly as long as its layout, so the layout
//! that comes back is the one that went out.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::Shared;
use crate::toolkit::backend::{Backend, Block};
use crate::toolkit::bfc::Bfc;
use crate::toolkit::pool::Pool;
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::HostSource;

/// A back end as its user calls it: with its reclaim hooks and its retry, and reporting failure.
pub(crate) trait Serve: Backend {
    fn serve(&self, layout: Layout) -> Option<Block>;

    /// A block whose bytes from `zero_from` on are zero.
    #[inline]
    fn obtain(&self, layout: Layout, zero_from: usize) -> Option<NonNull<[u8]>> {
        if layout.size() == 0 {
            return Some(NonNull::slice_from_raw_parts(layout.dangling_ptr(), 0));
        }
        let block = self.serve(layout)?;
        if zero_from < layout.size() {
            // SAFETY: the range is inside the new block.
            unsafe { block.clear(zero_from..layout.size()) };
        }
        Some(NonNull::slice_from_raw_parts(block.start, layout.size()))
    }

    /// # Safety
    /// `start` came from `obtain` with this layout, and is not used again.
    #[inline]
    unsafe fn surrender(&self, start: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.take_back(start, layout) }
        }
    }

    /// Grows or shrinks a block, in place if it can.
    ///
    /// # Safety
    /// As `surrender`, unless it fails.
    unsafe fn change(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
        zeroed: bool,
    ) -> Option<NonNull<[u8]>> {
        let kept = old.size().min(new.size());
        let may_stay = kept > 0 && old.align() == new.align();
        // SAFETY: the block is not empty, so it is the back end's.
        if may_stay && unsafe { self.resize(start, old, new.size()) }.is_some() {
            if zeroed {
                // SAFETY: the block now has the new size.
                unsafe { start.add(kept).write_bytes(0, new.size() - kept) };
            }
            return Some(NonNull::slice_from_raw_parts(start, new.size()));
        }
        let block = self.obtain(new, if zeroed { kept } else { usize::MAX })?;
        // SAFETY: both blocks are live, and have at least `kept` bytes.
        unsafe { start.copy_to_nonoverlapping(block.cast(), kept) };
        // SAFETY: the caller's promise.
        unsafe { self.surrender(start, old) };
        Some(block)
    }
}

impl<S: HostSource, R: Rounder> Serve for Bfc<S, R> {
    #[inline]
    fn serve(&self, layout: Layout) -> Option<Block> {
        self.supplier.block(self.grant(layout.size(), layout.align()).ok()?, layout.size())
    }
}

impl<S: HostSource, R: Rounder> Serve for Pool<S, R> {
    #[inline]
    fn serve(&self, layout: Layout) -> Option<Block> {
        self.supplier.block(self.grant(layout.size(), layout.align()).ok()?, layout.size())
    }
}

impl Serve for dyn Backend + '_ {
    #[inline]
    fn serve(&self, layout: Layout) -> Option<Block> {
        self.supply(layout)
    }
}

macro_rules! implement_allocator {
    ($api:ident) => {
        const _: () = {
            use $api::alloc::{AllocError, Allocator};

            type Outcome = Result<NonNull<[u8]>, AllocError>;

            implement_allocator!([S: HostSource, R: Rounder] Bfc<S, R>);
            implement_allocator!([S: HostSource, R: Rounder] Pool<S, R>);
            implement_allocator!([] dyn Backend + '_);

            // SAFETY: every handle calls one allocator, which lives as long as any of them. The
            // callers' promises are passed on.
            #[allow(unsafe_op_in_unsafe_fn)]
            unsafe impl<A: Allocator> Allocator for Shared<A> {
                #[inline]
                fn allocate(&self, layout: Layout) -> Outcome {
                    self.0.as_ref().allocate(layout)
                }
                #[inline]
                fn allocate_zeroed(&self, layout: Layout) -> Outcome {
                    self.0.as_ref().allocate_zeroed(layout)
                }
                #[inline]
                unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
                    self.0.as_ref().deallocate(start, layout);
                }
                unsafe fn grow(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                    self.0.as_ref().grow(start, old, new)
                }
                unsafe fn grow_zeroed(&self, at: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                    self.0.as_ref().grow_zeroed(at, old, new)
                }
                unsafe fn shrink(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                    self.0.as_ref().shrink(start, old, new)
                }
            }
        };
    };
    ([$($generics:tt)*] $backend:ty) => {
        // SAFETY: a back end's blocks last until it is dropped, even if it moves. The callers'
        // promises are those that `Serve` needs.
        #[allow(unsafe_op_in_unsafe_fn)]
        unsafe impl<$($generics)*> Allocator for $backend {
            #[inline]
            fn allocate(&self, layout: Layout) -> Outcome {
                self.obtain(layout, usize::MAX).ok_or(AllocError)
            }
            #[inline]
            fn allocate_zeroed(&self, layout: Layout) -> Outcome {
                self.obtain(layout, 0).ok_or(AllocError)
            }
            #[inline]
            unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
                self.surrender(start, layout);
            }
            unsafe fn grow(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                self.change(start, old, new, false).ok_or(AllocError)
            }
            unsafe fn grow_zeroed(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                self.change(start, old, new, true).ok_or(AllocError)
            }
            unsafe fn shrink(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
                self.change(start, old, new, false).ok_or(AllocError)
            }
        }
    };
}

pub(crate) use implement_allocator;

implement_allocator!(allocator_api2);
implement_allocator!(allocator_api2_02);
