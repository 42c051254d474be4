//! The global allocator's fast paths where there are no pages to cache: straight to the system's.
//!
//! Limits still hold, without a shared counter on each call. A thread's cache has credit, bytes
//! that the quotas have been charged and no block uses. Small blocks draw on it and return to it.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use std::alloc::System;

use super::slow;
use super::start::Caller;
use super::watched::Request;
use crate::heap::{self, AllocHint, system};
use crate::sys;
use crate::thread_cache::{self, HeapId, OwnedCache, SMALL_MAX, Watchers};

pub(crate) const IS_ON: bool = !sys::MAPS_PAGES;

/// What a slow path leaves a thread. It may have up to twice as much.
const CREDIT: usize = 64 << 10;

/// Settles the change of a small block from `old` bytes to `new`, if the credit allows.
#[inline(always)]
fn settle(cache: OwnedCache, old: usize, new: usize) -> bool {
    let before = cache.credit.load(Relaxed);
    let after = before.wrapping_add(old).wrapping_sub(new);
    // Placeholders and other heaps' caches have no credit, and so never get any.
    let fits = before > 0 && (1..=2 * CREDIT).contains(&after) && old.max(new) <= SMALL_MAX;
    fits && !Watchers::now().any() && {
        cache.credit.store(after, Relaxed);
        true
    }
}

/// Follows a slow path.
fn restore_credit() {
    let cache = thread_cache::current();
    if cache.heap == HeapId::SYSTEM
        && system::charge(cache.credit.load(Relaxed), CREDIT, || Some(())).is_some()
    {
        cache.credit.store(CREDIT, Relaxed);
    }
}

#[inline]
pub(super) fn allocate(request: Request, caller: &Caller) -> Option<NonNull<u8>> {
    let (cache, layout, zeroed) =
        (thread_cache::current(), request.layout, request.hint == AllocHint::Zeroed);
    if settle(cache, 0, layout.size()) {
        // SAFETY: the global allocator's callers ask for no empty blocks.
        let block =
            unsafe { if zeroed { System.alloc_zeroed(layout) } else { System.alloc(layout) } };
        if let Some(start) = NonNull::new(block) {
            return Some(start);
        }
        cache.credit.store(cache.credit.load(Relaxed) + layout.size(), Relaxed);
    }
    slow::allocate(request, caller).inspect(|_| restore_credit())
}

/// # Safety
/// `block` is a live block of ours with this layout, and is not used again.
#[inline]
pub(super) unsafe fn deallocate(block: *mut u8, layout: Layout) {
    // SAFETY: the caller gives up the block; one that is not on the map is the system's.
    unsafe {
        if heap::find(block.addr()).is_none() && settle(thread_cache::current(), layout.size(), 0) {
            return System.dealloc(block, layout);
        }
        slow::deallocate(block, Some(layout));
    }
    restore_credit();
}

/// Resizes a small block. `None` means that it is unchanged, and needs the general path.
///
/// # Safety
/// As [`GlobalAlloc::realloc`].
#[inline(always)]
pub(super) unsafe fn resize(block: *mut u8, old: Layout, new: Layout) -> Option<NonNull<u8>> {
    (IS_ON && old.align() == new.align()).then_some(())?;
    let cache = thread_cache::current();
    let credit = cache.credit.load(Relaxed);
    if heap::find(block.addr()).is_some() || !settle(cache, old.size(), new.size()) {
        restore_credit();
        return None;
    }
    // SAFETY: the block is live with this layout, and being off the map it is the system's.
    let resized = NonNull::new(unsafe { System.realloc(block, old, new.size()) });
    if resized.is_none() {
        cache.credit.store(credit, Relaxed);
    }
    resized
}
