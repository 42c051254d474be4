//! Stopping C's double frees, as glibc does.
//!
//! A freed block that has a class can lie in a cache, where no record says that it is free. So
//! `free` marks its second word, and `malloc` clears that. The mark is never needed to reuse the
//! block, so its page can still be released. Any other block leaves the page map when it is freed.

use core::ptr::NonNull;

use super::hardened;
use crate::sys;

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
pub(crate) unsafe fn check(block: *mut u8) {
    #[cold]
    extern "C" fn stop(block: *mut u8) -> ! {
        sys::die(format_args!("double free: {block:p} is free already"))
    }
    // SAFETY: such a block is mapped, and has two aligned words.
    if IS_ON && unsafe { block.cast::<u64>().add(1).read_volatile() } == mark_of(block) {
        stop(block);
    }
}

/// # Safety
/// As [`check`], and the caller gives the block up.
#[inline(always)]
pub(crate) unsafe fn set(block: *mut u8) {
    if IS_ON {
        // SAFETY: the block has two aligned words, which its owner no longer needs.
        unsafe {
            check(block);
            block.cast::<u64>().add(1).write(mark_of(block));
        }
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
