//! The global allocator's fast paths where there are no pages to cache: straight to the system's.
//!
//! Limits still hold, without a shared counter on each call. A thread's cache has credit, bytes
//! that the quotas have been charged and no block uses. Small blocks draw on it and return to it.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use std::alloc::System;

use super::route::Target;
use super::slow::{self, Request};
use super::start::Caller;
use crate::heap::{self, AllocHint, Role, table};
use crate::sys;
use crate::thread_cache::{self, OwnedCache, SMALL_MAX, Watchers};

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
    if let Some(heap) = table::get(cache.heap).filter(|heap| heap.key.role == Role::System) {
        let change = (cache.credit.load(Relaxed), CREDIT);
        if heap
            .store()
            .quotas
            .resize(change, crate::base::quota::Overdraft::Refused, || Some(()))
            .is_some()
        {
            cache.credit.store(CREDIT, Relaxed);
        }
    }
}

#[inline]
pub(crate) fn allocate(layout: Layout, zeroed: bool, caller: &Caller) -> Option<NonNull<u8>> {
    let cache = thread_cache::current();
    if settle(cache, 0, layout.size()) {
        // SAFETY: the global allocator's callers ask for no empty blocks.
        let block =
            unsafe { if zeroed { System.alloc_zeroed(layout) } else { System.alloc(layout) } };
        if !block.is_null() {
            return NonNull::new(block);
        }
        cache.credit.store(cache.credit.load(Relaxed) + layout.size(), Relaxed);
    }
    let request = Request { layout, hint: AllocHint::zeroed_if(zeroed), target: Target::Ambient };
    slow::allocate(request, caller).inspect(|_| restore_credit())
}

/// # Safety
/// `block` is a live block of ours with this layout, and is not used again.
#[inline]
pub(crate) unsafe fn free(block: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise; a block that is not on the map is the system's.
    unsafe {
        if heap::find(block.addr()).is_none() && settle(thread_cache::current(), layout.size(), 0) {
            return System.dealloc(block, layout);
        }
        slow::free(block, layout);
    }
    restore_credit();
}

/// Resizes a small block. Null means that it is unchanged, and needs the general path.
///
/// # Safety
/// As [`GlobalAlloc::realloc`].
#[inline]
pub(crate) unsafe fn resize(block: *mut u8, old: Layout, size: usize) -> *mut u8 {
    let cache = thread_cache::current();
    let credit = cache.credit.load(Relaxed);
    if heap::find(block.addr()).is_some() || !settle(cache, old.size(), size) {
        restore_credit();
        return ptr::null_mut();
    }
    // SAFETY: the caller's promise; a block that is not on the map is the system's.
    let resized = unsafe { System.realloc(block, old, size) };
    if resized.is_null() {
        cache.credit.store(credit, Relaxed);
    }
    resized
}
