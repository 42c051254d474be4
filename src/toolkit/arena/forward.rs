//! Makes a pointer to a back end a back end.

/// Implements `Backend` for a type that always dereferences to the same one.
macro_rules! forward_backend {
    ([$($generics:tt)*] $pointer:ty) => {
        const _: () = {
            use core::alloc::Layout;
            use core::ptr::NonNull;

            use $crate::toolkit::backend::{Backend, Block, Span};

            // SAFETY: every call goes to one back end, which lives as long as the pointer. The
            // callers' promises are passed on.
            #[allow(unsafe_op_in_unsafe_fn)]
            unsafe impl<$($generics)*> Backend for $pointer {
                #[inline]
                fn supply(&self, layout: Layout) -> Option<Block> {
                    (**self).supply(layout)
                }
                fn supply_segment(&self, layout: Layout) -> Option<Block> {
                    (**self).supply_segment(layout)
                }

                fn is_anonymous(&self) -> bool {
                    (**self).is_anonymous()
                }

                fn supply_growing(&self, layout: Layout) -> Option<Block> {
                    (**self).supply_growing(layout)
                }
                #[inline]
                unsafe fn take_back(&self, start: NonNull<u8>, layout: Layout) {
                    (**self).take_back(start, layout);
                }
                fn stats(&self) -> $crate::base::stats::Stats {
                    (**self).stats()
                }
                unsafe fn resize(&self, start: NonNull<u8>, old: Layout, size: usize) -> Option<usize> {
                    (**self).resize(start, old, size)
                }
                unsafe fn discard(&self, start: NonNull<u8>, size: usize) -> bool {
                    (**self).discard(start, size)
                }
                fn pool_counts(&self) -> Option<$crate::toolkit::pool::PoolCounts> {
                    (**self).pool_counts()
                }

                fn retained(&self) -> usize {
                    (**self).retained()
                }
                fn take_idle(&self) -> usize {
                    (**self).take_idle()
                }
                fn release(&self, goal: usize) -> usize {
                    (**self).release(goal)
                }
                fn release_regions(&self) -> usize {
                    (**self).release_regions()
                }
                fn memory_map(&self, from: usize, spans: &mut [Span]) -> usize {
                    (**self).memory_map(from, spans)
                }
                unsafe fn on_fork(&self, phase: $crate::sys::ForkPhase) {
                    (**self).on_fork(phase);
                }
            }
        };
    };
}

pub(crate) use forward_backend;
