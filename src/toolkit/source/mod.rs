//! Where an allocator's regions come from.
//!
//! A [`Source`] deals in plain addresses, so it can stand for memory that the CPU cannot touch: a
//! device, or offsets in a file. One whose addresses are ordinary memory says so with [`HostSource`].
//!
//! | Source | Regions |
//! |---|---|
//! | [`Mapped`] | anonymous mappings, optionally placed on NUMA nodes |
//! | [`System`] | blocks of the system allocator |
//! | [`Lent`] | a buffer that the caller lends |
//! | [`Handles`] | objects that have no address, such as Vulkan's device memory |
//! | [`Visited`] | another source's, shown to a [`Visitor`] that pins or registers them |

mod handles;
mod lent;
mod mapped;
mod system;
mod visited;

use core::any::TypeId;
use core::fmt;
use core::marker::PhantomData;
use std::sync::Arc;

pub use handles::{HandleAllocator, Handles};
pub use lent::Lent;
pub use mapped::Mapped;
pub use system::System;
pub use visited::{Region, Visited, Visitor};

use crate::base::debug::OneLine;
use crate::base::units::NodeId;
use crate::toolkit::arena::Arena;

mod private {
    /// No other crate can name this, so none can call or override a method that takes it.
    pub struct Private;
}

pub(crate) use private::Private;

/// Why a source or a visitor would not give a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    reason: &'static str,
    os_error: Option<i32>,
}

impl Refusal {
    /// A refusal for this reason.
    pub const fn new(reason: &'static str) -> Self {
        Self { reason, os_error: None }
    }

    /// Adds the operating system's error number.
    #[must_use]
    pub const fn with_os_error(self, number: i32) -> Self {
        Self { os_error: Some(number), ..self }
    }

    /// The reason.
    pub const fn reason(&self) -> &'static str {
        self.reason
    }

    /// The operating system's error number, if it gave one.
    pub const fn os_error(&self) -> Option<i32> {
        self.os_error
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        OneLine(self.reason).fmt(f)?;
        self.os_error.map_or(Ok(()), |number| write!(f, " (os error {number})"))
    }
}

impl core::error::Error for Refusal {}

/// What a source can do besides giving and taking regions. All are off by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// New regions and discarded pages read as zero.
    pub zeroed: bool,
    /// [`Source::discard`] releases pages.
    pub discards: bool,
    /// One block may span regions that touch.
    pub merges: bool,
    /// The source leaves it to [`Source::advise_huge`] to say where huge pages pay.
    pub huge_page_advice: bool,
}

/// Where regions come from. Allocators call it outside their locks, so it may allocate. If it
/// panics, the process aborts.
///
/// ```
/// use nodalloc::{Bfc, Source, source::Refusal};
///
/// /// The first gigabyte of a file. An arena never touches what it manages.
/// struct Offsets;
///
/// impl Source for Offsets {
///     fn acquire(&self, _size: usize, _align: usize) -> Result<usize, Refusal> {
///         Ok(0)
///     }
///     unsafe fn release(&self, _address: usize, _size: usize, _align: usize) {}
///     fn capacity(&self) -> Option<usize> {
///         Some(1 << 30)
///     }
/// }
///
/// let file = Bfc::builder().source(Offsets).build()?;
/// assert_eq!(file.stats().largest_free_block, 1 << 30);
/// # Ok::<(), nodalloc::AllocError>(())
/// ```
pub trait Source: Send + Sync {
    /// The address of a new region. `size` is not zero, and `align` is a power of two.
    fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal>;

    /// Takes a region back.
    ///
    /// # Safety
    /// The region was acquired from this source with this size and alignment, and is not used again.
    unsafe fn release(&self, address: usize, size: usize, align: usize);

    /// The power of two that regions are best a multiple of, and the unit of [`discard`](Self::discard).
    fn granularity(&self) -> usize {
        1
    }

    /// What else it can do. An allocator asks once.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Whether its regions are private anonymous mappings that nothing has pinned.
    fn is_anonymous(&self) -> bool {
        false
    }

    /// Whether an allocator over it counts towards the limits of the process and of its node. That
    /// is right for host memory that nothing else counts, as the global allocator counts its blocks.
    fn counts_towards_limits(&self) -> bool {
        self.is_anonymous()
    }

    /// For a source that is one piece of memory, its size. A [`Bfc`](crate::Bfc) takes it whole.
    fn capacity(&self) -> Option<usize> {
        None
    }

    /// The node that its regions are on.
    fn node(&self) -> Option<NodeId> {
        None
    }

    /// Releases the pages of a range, which stays usable. Returns false if they stay.
    ///
    /// # Safety
    /// The range is inside live regions and aligned to the granularity. Its contents are not needed.
    unsafe fn discard(&self, _address: usize, _size: usize) -> bool {
        false
    }

    /// Says whether huge pages pay in a range of live regions.
    fn advise_huge(&self, _address: usize, _size: usize, _huge: bool) {}

    /// Tells a source that merges regions that one arena will grow in it, up to `limit`. Returns
    /// the start of a stretch of addresses for [`acquire_at`](Self::acquire_at), if it has one.
    fn plan(&mut self, _limit: Option<usize>) -> Option<usize> {
        None
    }

    /// Makes a region at a given address. It counts as acquired with an alignment of 1. It must
    /// refuse addresses that [`acquire`](Self::acquire) has given out, or that others use.
    ///
    /// # Safety
    /// The caller got an address from [`plan`](Self::plan). `address` is aligned to the granularity,
    /// and the range overlaps no region from this method that is live or being acquired.
    unsafe fn acquire_at(&self, _address: usize, _size: usize) -> Result<(), Refusal> {
        Err(Refusal::new("the source chooses its own addresses"))
    }

    /// The arena whose blocks its regions are.
    #[doc(hidden)]
    fn outer(&self, _: Private) -> Option<&dyn Arena> {
        None
    }
}

/// Whether `S` is one of the sources that borrow nothing, and call only the system.
pub(crate) fn runs_no_users_code<S>() -> bool {
    trait Typed {
        fn id(&self) -> TypeId
        where
            Self: 'static;
    }
    impl<T> Typed for PhantomData<T> {
        fn id(&self) -> TypeId
        where
            Self: 'static,
        {
            TypeId::of::<T>()
        }
    }
    let typed: &dyn Typed = &PhantomData::<S>;
    // SAFETY: only the lifetime changes, of a value that has no data. The id that results ignores
    // lifetimes, and is compared only with those of types that have none.
    let typed: &(dyn Typed + 'static) = unsafe { core::mem::transmute(typed) };
    [TypeId::of::<Mapped>(), TypeId::of::<System>()].contains(&typed.id())
}

/// A source of ordinary memory. Allocators over one can back collections and the global allocator.
///
/// # Safety
/// A region is readable and writable through its exposed address, is aligned as asked, and is
/// used by nothing else until it is released or the source is dropped, even if the source moves.
/// The [`Capabilities`] and `is_anonymous` are true, and `discard` changes nothing outside its range.
pub unsafe trait HostSource: Source {}

/// Lets several allocators share a source. `plan` is left out, since it is for a sole user.
macro_rules! share_source {
    ($($pointer:ty),*) => {$(
        impl<S: Source + ?Sized> Source for $pointer {
            fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal> {
                S::acquire(self, size, align)
            }
            unsafe fn release(&self, address: usize, size: usize, align: usize) {
                // SAFETY: the region is one of `S`, and the caller gives it up.
                unsafe { S::release(self, address, size, align) }
            }
            fn granularity(&self) -> usize {
                S::granularity(self)
            }
            fn capabilities(&self) -> Capabilities {
                S::capabilities(self)
            }
            fn is_anonymous(&self) -> bool {
                S::is_anonymous(self)
            }
            fn counts_towards_limits(&self) -> bool {
                S::counts_towards_limits(self)
            }
            fn capacity(&self) -> Option<usize> {
                S::capacity(self)
            }
            fn node(&self) -> Option<NodeId> {
                S::node(self)
            }
            unsafe fn discard(&self, address: usize, size: usize) -> bool {
                // SAFETY: the range is inside regions of `S`, whose granularity is the same.
                unsafe { S::discard(self, address, size) }
            }
            fn advise_huge(&self, address: usize, size: usize, huge: bool) {
                S::advise_huge(self, address, size, huge);
            }
        }

        // SAFETY: the regions are those of `S`, which outlives the pointer.
        unsafe impl<S: HostSource + ?Sized> HostSource for $pointer {}
    )*};
}

share_source!(&S, Arc<S>);
