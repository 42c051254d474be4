//! The global allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::ptr::{self, NonNull};

use crate::process::Config;
use crate::runtime::route::Target;
use crate::runtime::start::Caller;
use crate::runtime::{direct, fast, hardened};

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
        Self(Caller { config, is_system_allocator: false })
    }

    #[inline(always)]
    fn obtain(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        if direct::IS_ON {
            return direct::allocate(layout, zeroed, &self.0);
        }
        NonNull::new(match zeroed {
            true => fast::allocate_zeroed(layout, &self.0),
            false => fast::allocate(layout, &self.0),
        })
    }

    #[inline(always)]
    fn allocate(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        let obtain = |layout, zeroed| self.obtain(layout, zeroed);
        let block = match hardened::IS_ON {
            true => hardened::allocate(layout, zeroed, obtain),
            false => self.obtain(layout, zeroed),
        };
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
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

// SAFETY: the paths in `fast` hand each block to one caller at a time, and never unwind.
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
        // SAFETY: the caller's promise.
        unsafe {
            if hardened::IS_ON {
                hardened::free(block, Some(layout))
            } else if direct::IS_ON {
                direct::free(block, layout)
            } else {
                fast::free(block, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live block, and a size that makes a layout.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, old.align());
            if hardened::IS_ON {
                let obtain = |layout, zeroed| self.obtain(layout, zeroed);
                let resized = hardened::reallocate(block, (old, new), obtain);
                return resized.map_or(ptr::null_mut(), NonNull::as_ptr);
            }
            if direct::IS_ON
                && let Some(resized) = NonNull::new(direct::resize(block, old, size))
            {
                return resized.as_ptr();
            }
            fast::reallocate(block, (old, new), Target::Ambient, |new| fast::allocate(new, &self.0))
        }
    }
}
