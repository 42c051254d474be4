//! Ways to use a [`Bfc`] or a [`Pool`]: shared between owners, as the allocator of a collection,
//! by the block without `unsafe`, or as the source of another.

pub(crate) mod collections;
mod forward;

use core::ops::Deref;
use std::sync::Arc;

pub(crate) use collections::{Blocks, RawAllocator, implement_allocator};
pub(crate) use forward::{Wrapper, forward_backend};

use crate::base::units::NodeId;
use crate::toolkit::arenas::{self, Identity};
use crate::toolkit::backend::Backend;
use crate::toolkit::bfc::Bfc;
use crate::toolkit::checked_source::{Location, Purpose};
use crate::toolkit::error::{AllocError, Misuse};
use crate::toolkit::pool::Pool;
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::{HostSource, Private, Refusal, Source};

/// A cheap owned handle to an allocator. Collections that hold one keep it alive, so they can move
/// to other threads and be held across `.await`.
///
/// ```
/// use allocator_api2::vec::Vec;
/// use nodalloc::{Bfc, Shared};
///
/// let arena = Shared::new(Bfc::builder().limit(1 << 20).build()?);
/// let mut rows = Vec::new_in(arena.clone());
/// let rows = std::thread::spawn(move || { rows.push(7u64); rows }).join().unwrap();
/// assert_eq!(arena.stats().in_use, 256);
/// # Ok::<(), nodalloc::AllocError>(())
/// ```
///
/// A collection that only borrows its arena cannot outlive it:
///
/// ```compile_fail,E0597
/// let rows = {
///     let arena = nodalloc::Bfc::builder().build().unwrap();
///     allocator_api2::vec::Vec::<u64, _>::new_in(&arena)
/// };
/// ```
#[derive(Debug)]
pub struct Shared<A>(Arc<A>);

impl<A> Shared<A> {
    /// Takes `allocator` over. It is dropped with the last handle.
    pub fn new(allocator: A) -> Self {
        Self(Arc::new(allocator))
    }
}

impl<A> From<Arc<A>> for Shared<A> {
    fn from(allocator: Arc<A>) -> Self {
        Self(allocator)
    }
}

impl<A> Clone for Shared<A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<A> Deref for Shared<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.0
    }
}

forward_backend!([B: Backend] Shared<B> => B);
forward_backend!([B: Backend + ?Sized] &B => B);

mod sealed {
    /// What an inner arena needs of its outer one.
    pub trait Sealed {
        fn identity(&self) -> &super::Identity;

        /// As `alloc`, but it runs no hook, waits for nobody and reports nothing.
        fn try_alloc(&self, size: usize, align: usize) -> Option<usize>;

        /// Takes back what its inner arenas do not use, and returns how much.
        fn recall(&self) -> usize;
    }
}

/// A [`Bfc`] or a [`Pool`] over any source, a reference to one, or a [`Shared`] one.
pub trait Arena: sealed::Sealed + Send + Sync {
    /// As [`Bfc::alloc`].
    fn alloc(&self, size: usize, align: usize) -> Result<usize, AllocError>;

    /// As [`Bfc::free`].
    ///
    /// # Safety
    /// If a live block starts at `address`, it is the caller's, and is not used again.
    unsafe fn free(&self, address: usize) -> Result<(), Misuse>;

    /// As [`Bfc::resize_in_place`].
    ///
    /// # Safety
    /// If a live block starts at `address`, it is the caller's, who keeps to its new size.
    unsafe fn resize_in_place(&self, address: usize, size: usize) -> Result<bool, Misuse>;

    /// As [`Bfc::locate`].
    fn locate(&self, address: usize) -> Result<Location, Misuse>;
}

macro_rules! implement_arena {
    ($([$($generics:tt)*] $arena:ty => $target:ty;)*) => {$(
        impl<$($generics)*> Arena for $arena {
            #[inline]
            fn alloc(&self, size: usize, align: usize) -> Result<usize, AllocError> {
                <$target>::alloc(self, size, align)
            }
            #[inline]
            unsafe fn free(&self, address: usize) -> Result<(), Misuse> {
                // SAFETY: a block at `address` is the caller's, who does not use it again.
                unsafe { <$target>::free(self, address) }
            }
            unsafe fn resize_in_place(&self, address: usize, size: usize) -> Result<bool, Misuse> {
                // SAFETY: a block at `address` is the caller's, who keeps to its new size.
                unsafe { <$target>::resize_in_place(self, address, size) }
            }
            #[inline]
            fn locate(&self, address: usize) -> Result<Location, Misuse> {
                <$target>::locate(self, address)
            }
        }
    )*};
}

macro_rules! seal {
    (owners $($arena:ident),*) => {$(
        impl<S: Source, R: Rounder> sealed::Sealed for $arena<S, R> {
            fn identity(&self) -> &Identity {
                &self.inner.source.identity
            }
            fn try_alloc(&self, size: usize, align: usize) -> Option<usize> {
                Some(self.try_allocate(size, align, Purpose::Unzeroed)?.address)
            }
            fn recall(&self) -> usize {
                arenas::recall(&*self.inner)
            }
        }
    )*};
    (pointers $($pointer:ty),*) => {$(
        impl<A: Arena> sealed::Sealed for $pointer {
            fn identity(&self) -> &Identity {
                A::identity(self)
            }
            fn try_alloc(&self, size: usize, align: usize) -> Option<usize> {
                A::try_alloc(self, size, align)
            }
            fn recall(&self) -> usize {
                A::recall(self)
            }
        }
    )*};
}

seal!(owners Bfc, Pool);
seal!(pointers & A, Shared<A>);

implement_arena! {
    [S: Source, R: Rounder] Bfc<S, R> => Bfc<S, R>;
    [S: Source, R: Rounder] Pool<S, R> => Pool<S, R>;
    [A: Arena] &A => A;
    [A: Arena] Shared<A> => A;
}

/// A block that is freed when it is dropped. It is the safe way to use memory that collections
/// cannot, such as a device's.
///
/// ```
/// use nodalloc::{Bfc, Lease};
///
/// let arena = Bfc::builder().build()?;
/// let mut tensor = Lease::new(&arena, 1000, 64)?;
/// assert!(tensor.resize_in_place(4000));
/// assert_eq!(arena.block(tensor.address())?.size, 4096);
/// drop(tensor);
/// assert_eq!(arena.stats().in_use, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Lease<A: Arena> {
    arena: A,
    address: usize,
    size: usize,
}

impl<A: Arena> Lease<A> {
    /// Allocates a block.
    #[inline]
    pub fn new(arena: A, size: usize, align: usize) -> Result<Self, AllocError> {
        Ok(Self { address: arena.alloc(size, align)?, size, arena })
    }

    /// Where the block starts.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The size that was asked for.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The block's region, and its offset there.
    #[inline]
    pub fn locate(&self) -> Location {
        self.arena.locate(self.address).unwrap_or_else(|misuse| misuse.abort(&"arena".into()))
    }

    /// Gives the block a new size without moving it, or returns false and leaves it as it is.
    pub fn resize_in_place(&mut self, size: usize) -> bool {
        // SAFETY: this value owns the block.
        let resized = unsafe { self.arena.resize_in_place(self.address, size) } == Ok(true);
        if resized {
            self.size = size;
        }
        resized
    }
}

impl<A: Arena> Drop for Lease<A> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this value owns the block.
        unsafe { free_or_abort(&self.arena, self.address) }
    }
}

/// # Safety
/// As [`Arena::free`].
#[inline]
unsafe fn free_or_abort(arena: &impl Arena, address: usize) {
    // SAFETY: a block at `address` is the caller's, who does not use it again.
    if let Err(misuse) = unsafe { arena.free(address) } {
        misuse.abort(&"arena".into());
    }
}

/// A source whose regions are blocks of another arena, and count towards its limit.
///
/// An arena over it starts with 16 KiB and grows in place. Unless it is fixed, the outer arena takes
/// back what it does not use before a request fails there.
///
/// ```
/// use nodalloc::{Bfc, Within};
///
/// let engine = Bfc::builder().limit(1 << 30).build()?;
/// let query = Bfc::builder().fixed(8 << 20).source(Within(&engine)).build()?;
/// assert_eq!(engine.stats().in_use, 8 << 20);
/// # Ok::<(), nodalloc::AllocError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Within<A>(pub A);

impl<A: Arena> Source for Within<A> {
    fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal> {
        self.0.alloc(size, align).map_err(|_| Refusal::new("the outer arena has no room"))
    }

    unsafe fn release(&self, address: usize, _size: usize, _align: usize) {
        // SAFETY: the region is a block of the arena, and the caller gives it up.
        unsafe { free_or_abort(&self.0, address) }
    }

    fn node(&self) -> Option<NodeId> {
        self.0.identity().node
    }

    fn outer(&self, _: Private) -> Option<&dyn Arena> {
        Some(&self.0)
    }
}

// SAFETY: an arena is a back end only over a host source, and lives as long as this value.
unsafe impl<A: Arena + Backend> HostSource for Within<A> {}
