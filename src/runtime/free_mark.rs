//! Stopping C's double frees, as glibc does.
//!
//! A freed block that has a class can lie in a cache, where no record says that it is free. So
//! `free` marks its second word, and `malloc` clears that. The mark is never needed to reuse the
//! block, so its page can still be released. Any other block leaves the page map when it is freed.

use core::ptr::NonNull;

use super::hardened;
use crate::heap::{self, Entry};
use crate::sys;
use crate::thread_cache::{self, ReentryGuard};

pub(super) const IS_ON: bool =
    cfg!(any(feature = "preload", feature = "override-malloc")) && !hardened::IS_ON;

/// It depends on the address, so a copy of a freed block's bytes marks no other block.
#[inline(always)]
fn mark_of(block: *mut u8) -> u64 {
    block.addr() as u64 ^ 0xa5c3_96f0_5a3c_690f
}

/// # Safety
/// `block` is or has been one of `malloc`'s, and has a class.
#[inline(always)]
pub(crate) unsafe fn is_set(block: *mut u8) -> bool {
    // SAFETY: such a block is mapped, and has two aligned words.
    IS_ON && unsafe { block.cast::<u64>().add(1).read_volatile() } == mark_of(block)
}

/// Marks a block. If this returns false, the block may be free already and must be left alone.
///
/// # Safety
/// As [`is_set`], and the caller gives the block up.
#[inline(always)]
#[must_use]
pub(crate) unsafe fn set(block: *mut u8) -> bool {
    // SAFETY: the block has two aligned words, which its owner no longer needs.
    unsafe {
        if is_set(block) {
            stop_if_cached(block);
            return false;
        }
        if IS_ON {
            block.cast::<u64>().add(1).write(mark_of(block));
        }
    }
    true
}

/// A live block's data can equal its mark, so only finding the block in a cache proves the fault.
#[cold]
pub(crate) extern "C" fn stop_if_cached(block: *mut u8) {
    if let Some(Entry { heap, class: Some(class), .. }) = heap::find(block.addr())
        && let Some(_thread) = ReentryGuard::enter()
        && let Some(cache) = thread_cache::current().sibling_for(heap)
        && cache.holds(class, block.addr())
    {
        sys::die(format_args!("double free: {block:p} is free already"))
    }
}

/// # Safety
/// `block` has just been allocated for `malloc`.
#[inline(always)]
pub(crate) unsafe fn clear(block: NonNull<u8>) {
    if IS_ON {
        // SAFETY: the block is ours, and has two aligned words.
        unsafe { block.cast::<u64>().add(1).write(0) };
    }
}
