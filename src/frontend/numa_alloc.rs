//! The global allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::ptr::{self, NonNull};

use crate::process::Config;
use crate::runtime::calls;
use crate::runtime::route::Target;
use crate::runtime::start::Caller;
use crate::thread_cache;

/// The global allocator.
///
/// ```
/// #[global_allocator]
/// static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
///
/// let squares: Vec<u64> = (0..1000).map(|n| n * n).collect();
/// assert!(nodalloc::stats().total.memory.in_use >= size_of_val(&squares[..]));
/// ```
///
/// All values of this type share one heap, with the settings of the first that allocates.
pub struct NumaAlloc(Caller);

impl NumaAlloc {
    /// The allocator with its default settings.
    pub const fn new() -> Self {
        Self::with(Config::new())
    }

    /// The allocator with other settings. `NODALLOC_` variables override them.
    ///
    /// ```
    /// use nodalloc::{Config, Limit, NumaAlloc};
    ///
    /// #[global_allocator]
    /// static ALLOC: NumaAlloc = NumaAlloc::with(Config::new().limit(Limit::Bytes(64 << 20)));
    ///
    /// assert!(Vec::<u8>::new().try_reserve(100 << 20).is_err());
    /// ```
    pub const fn with(config: Config) -> Self {
        Self(Caller { config, is_c: false })
    }

    #[inline(always)]
    fn allocate(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        calls::pop(thread_cache::current(), layout, zeroed)
            .or_else(|| calls::allocate(layout.into(), zeroed, Target::Ambient, &self.0))
            .map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}

impl Default for NumaAlloc {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for NumaAlloc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NumaAlloc").field(&self.0.config).finish()
    }
}

// SAFETY: the paths in `calls` hand each block to one caller at a time, and never unwind.
unsafe impl GlobalAlloc for NumaAlloc {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.allocate(layout, false)
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.allocate(layout, true)
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up a live block of ours with this layout.
        unsafe {
            if !calls::push(thread_cache::current(), block, layout) {
                calls::deallocate(block, layout.into(), Target::Ambient);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller gives a live block, and a size that makes a layout and is not zero.
        unsafe {
            let (block, new) = (
                NonNull::new_unchecked(block),
                Layout::from_size_align_unchecked(size, old.align()),
            );
            calls::reallocate(block, old.into(), new.into(), Target::Ambient, &self.0)
                .map_or(ptr::null_mut(), NonNull::as_ptr)
        }
    }
}
