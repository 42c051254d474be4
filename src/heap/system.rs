//! The `base` choice: the system allocator, counted against the limits and otherwise untouched.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use std::alloc::System;

use crate::base::quota::{Overdraft, Quotas};
use crate::base::stats::Stats;
use crate::thread_cache::SMALL_MAX;
use crate::toolkit::backend::{Backend, Block};

fn overdraft(size: usize) -> Overdraft {
    if size <= SMALL_MAX { Overdraft::Allowed } else { Overdraft::Refused }
}

pub(super) fn allocate(quotas: Quotas<'static>, layout: Layout, zeroed: bool) -> Option<Block> {
    let layout = (layout.size() > 0).then_some(layout)?;
    // SAFETY: the size is not zero.
    let allocate =
        || unsafe { if zeroed { System.alloc_zeroed(layout) } else { System.alloc(layout) } };
    let start =
        quotas.charge(layout.size(), overdraft(layout.size()), || NonNull::new(allocate()))?;
    Some(Block { start, fresh: 0..if zeroed { layout.size() } else { 0 } })
}

/// # Safety
/// As [`GlobalAlloc::dealloc`], for a block from [`allocate`] with these quotas.
pub(crate) unsafe fn free(quotas: Quotas<'static>, block: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise.
    unsafe { System.dealloc(block, layout) };
    quotas.refund(layout.size());
}

/// # Safety
/// As [`GlobalAlloc::realloc`], for a block from [`allocate`] with these quotas.
pub(crate) unsafe fn reallocate(
    quotas: Quotas<'static>,
    block: *mut u8,
    layout: Layout,
    size: usize,
) -> Option<NonNull<u8>> {
    // SAFETY: the caller's promise.
    let reallocate = || NonNull::new(unsafe { System.realloc(block, layout, size) });
    quotas.resize((layout.size(), size), overdraft(size), reallocate)
}

/// The back end of the heap that stands for the system allocator: it has no slabs and no extents.
pub(super) struct NoBackend;

// SAFETY: it supplies nothing.
unsafe impl Backend for NoBackend {
    fn supply(&self, _: Layout) -> Option<Block> {
        None
    }

    unsafe fn take_back(&self, _: NonNull<u8>, _: Layout) {}

    fn stats(&self) -> Stats {
        Stats::default()
    }
}
