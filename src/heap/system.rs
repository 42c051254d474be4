//! The `base` choice: the system allocator, counted against the limits and otherwise untouched.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::alloc::System;

use crate::base::quota::{Overdraft, Quotas};
use crate::base::units::NodeId;
use crate::sys::sync::OnceLock;
use crate::thread_cache::SMALL_MAX;
use crate::toolkit::backend::Block;

/// The first node to use it. Its blocks have no records, so all count for that one.
static NODE: OnceLock<NodeId> = OnceLock::new();
static CHARGED: AtomicUsize = AtomicUsize::new(0);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

pub(super) fn serve(node: NodeId) {
    NODE.get_or_init(|| node);
}

/// The node that its memory counts for, once any has used it.
pub(crate) fn node() -> Option<NodeId> {
    NODE.get().copied()
}

pub(super) fn quotas() -> Quotas<'static> {
    Quotas::of(node())
}

pub(super) fn charged() -> usize {
    CHARGED.load(Relaxed)
}

/// How many blocks [`allocate`] has been asked for.
pub(crate) fn allocations() -> u64 {
    ALLOCATIONS.load(Relaxed)
}

/// Runs `work`, which takes a block from `old` bytes to `new`, if the limits allow that.
pub(crate) fn charge<T>(old: usize, new: usize, work: impl FnOnce() -> Option<T>) -> Option<T> {
    let overdraft = if new <= SMALL_MAX { Overdraft::Allowed } else { Overdraft::Refused };
    let done = quotas().resize((old, new), overdraft, work)?;
    CHARGED.fetch_add(new.wrapping_sub(old), Relaxed);
    Some(done)
}

pub(super) fn allocate(layout: Layout, zeroed: bool) -> Option<Block> {
    let layout = (layout.size() > 0).then_some(layout)?;
    ALLOCATIONS.fetch_add(1, Relaxed);
    // SAFETY: the size is not zero.
    let allocate =
        || unsafe { if zeroed { System.alloc_zeroed(layout) } else { System.alloc(layout) } };
    let start = charge(0, layout.size(), || NonNull::new(allocate()))?;
    Some(Block { start, fresh: 0..if zeroed { layout.size() } else { 0 } })
}

/// # Safety
/// As [`GlobalAlloc::dealloc`], for a block of the system allocator that has been charged.
pub(crate) unsafe fn deallocate(block: *mut u8, layout: Layout) {
    // SAFETY: the block is the system's, with this layout.
    charge(layout.size(), 0, || unsafe {
        System.dealloc(block, layout);
        Some(())
    });
}

/// # Safety
/// As [`GlobalAlloc::realloc`], for a block of the system allocator that has been charged.
pub(crate) unsafe fn reallocate(
    block: *mut u8,
    layout: Layout,
    size: usize,
) -> Option<NonNull<u8>> {
    // SAFETY: the block is the system's, with this layout.
    charge(layout.size(), size, || NonNull::new(unsafe { System.realloc(block, layout, size) }))
}
