//! Makes a wrapper of a back end a back end. This is the one place that passes each method on.

use core::ptr::NonNull;

use crate::base::stats::Stats;
use crate::sys::ForkPhase;
use crate::toolkit::backend::{Backend, Block};

/// A type that passes calls on to a back end. Each hook gets the inner call, to make at most once.
///
/// # Safety
/// `enter` always gives the same back end, which lives as long as the wrapper. A hook that makes
/// its call returns that call's result, and one that does not returns `None`.
pub(crate) unsafe trait Wrapper {
    type Inner: Backend + ?Sized;

    fn enter<T>(&self, call: impl FnOnce(&Self::Inner) -> T) -> T;

    #[inline]
    fn around_allocate(&self, _size: usize, call: impl FnOnce() -> Option<Block>) -> Option<Block> {
        call()
    }

    #[inline]
    fn around_deallocate(&self, _start: NonNull<u8>, _size: usize, call: impl FnOnce()) {
        call();
    }

    /// `sizes` are the old one and the new.
    fn around_resize(
        &self,
        _start: NonNull<u8>,
        _sizes: (usize, usize),
        call: impl FnOnce() -> Option<usize>,
    ) -> Option<usize> {
        call()
    }

    fn adjust_stats(&self, stats: Stats) -> Stats {
        stats
    }

    /// # Safety
    /// As [`Backend::on_fork`].
    unsafe fn around_fork(&self, _phase: ForkPhase, call: impl FnOnce()) {
        call();
    }
}

/// Implements `Backend` for a [`Wrapper`], or with `=> Inner`, for a pointer that always
/// dereferences to the same back end.
macro_rules! forward_backend {
    ([$($generics:tt)*] $pointer:ty => $inner:ty) => {
        // SAFETY: the pointer keeps its one back end alive, and there are no hooks.
        unsafe impl<$($generics)*> $crate::toolkit::arena::Wrapper for $pointer {
            type Inner = $inner;

            #[inline]
            fn enter<T>(&self, call: impl FnOnce(&Self::Inner) -> T) -> T {
                call(&**self)
            }
        }

        forward_backend!([$($generics)*] $pointer);
    };
    ([$($generics:tt)*] $wrapper:ty) => {
        const _: () = {
            use core::alloc::Layout;
            use core::ptr::NonNull;

            use $crate::base::stats::{PoolCounts, Stats};
            use $crate::toolkit::arena::Wrapper;
            use $crate::toolkit::backend::{Backend, Block, Span};

            // SAFETY: every call goes, with its arguments unchanged, to the one inner back end. So
            // the blocks are that one's, and what callers promise of them holds for it.
            #[allow(unsafe_op_in_unsafe_fn)]
            unsafe impl<$($generics)*> Backend for $wrapper {
                #[inline]
                fn supply(&self, layout: Layout) -> Option<Block> {
                    self.around_allocate(layout.size(), || self.enter(|it| it.supply(layout)))
                }
                fn supply_growing(&self, layout: Layout) -> Option<Block> {
                    let call = || self.enter(|it| it.supply_growing(layout));
                    self.around_allocate(layout.size(), call)
                }
                fn supply_segment(&self, layout: Layout) -> Option<Block> {
                    let call = || self.enter(|it| it.supply_segment(layout));
                    self.around_allocate(layout.size(), call)
                }
                #[inline]
                unsafe fn take_back(&self, start: NonNull<u8>, layout: Layout) {
                    let call = || self.enter(|it| it.take_back(start, layout));
                    self.around_deallocate(start, layout.size(), call);
                }
                unsafe fn resize(&self, at: NonNull<u8>, old: Layout, size: usize) -> Option<usize> {
                    let call = || self.enter(|it| it.resize(at, old, size));
                    self.around_resize(at, (old.size(), size), call)
                }
                unsafe fn discard(&self, start: NonNull<u8>, size: usize) -> bool {
                    self.enter(|it| it.discard(start, size))
                }
                fn is_anonymous(&self) -> bool {
                    self.enter(|it| it.is_anonymous())
                }
                fn stats(&self) -> Stats {
                    self.adjust_stats(self.enter(|it| it.stats()))
                }
                fn pool_counts(&self) -> Option<PoolCounts> {
                    self.enter(|it| it.pool_counts())
                }
                fn retained(&self) -> usize {
                    self.enter(|it| it.retained())
                }
                fn take_idle(&self) -> usize {
                    self.enter(|it| it.take_idle())
                }
                fn release(&self, goal: usize) -> usize {
                    self.enter(|it| it.release(goal))
                }
                fn release_regions(&self) -> usize {
                    self.enter(|it| it.release_regions())
                }
                fn memory_map(&self, from: usize, spans: &mut [Span]) -> usize {
                    self.enter(|it| it.memory_map(from, spans))
                }
                unsafe fn on_fork(&self, phase: $crate::sys::ForkPhase) {
                    self.around_fork(phase, || self.enter(|it| it.on_fork(phase)));
                }
                fn is_known_fork_safe(&self, private: $crate::toolkit::source::Private) -> bool {
                    self.enter(|it| it.is_known_fork_safe(private))
                }
            }
        };
    };
}

pub(crate) use forward_backend;
