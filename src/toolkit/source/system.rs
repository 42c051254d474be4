//! Regions from the system allocator, whatever the program's global allocator is.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use super::{HostSource, Refusal, Source};

/// A source of blocks from [`std::alloc::System`]. It suits a [`Pool`](crate::Pool) of buffers
/// that are smaller than a page.
#[derive(Clone, Copy, Debug, Default)]
pub struct System;

impl Source for System {
    fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal> {
        let refusal = Refusal::new("the system allocator is out of memory");
        let layout = Layout::from_size_align(size.max(1), align).map_err(|_| refusal)?;
        // SAFETY: the size is not zero.
        let start = unsafe { std::alloc::System.alloc(layout) };
        if start.is_null() { Err(refusal) } else { Ok(start.expose_provenance()) }
    }

    unsafe fn release(&self, address: usize, size: usize, align: usize) {
        // SAFETY: `acquire` checked this layout.
        let layout = unsafe { Layout::from_size_align_unchecked(size.max(1), align) };
        // SAFETY: `acquire` allocated the block with it.
        unsafe { std::alloc::System.dealloc(ptr::with_exposed_provenance_mut(address), layout) }
    }

    /// Where nodalloc is `malloc`, the heap counts these blocks.
    fn counts_towards_limits(&self) -> bool {
        !crate::sys::OVERRIDES_MALLOC
    }
}

// SAFETY: each region is a block of the system allocator.
unsafe impl HostSource for System {}
