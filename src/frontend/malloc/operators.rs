//! C++'s `new` and `delete`.
//!
//! A program may replace the basic forms, and the others must then reach its versions. So those
//! forward through [`operators`]. The `nothrow` forms have to catch what a new-handler throws,
//! which only C++ can: the C++ runtime's own do that, around a call to ours.

use core::ptr::NonNull;

use super::{MIN_ALIGN, check_size, memalign, pop};
use crate::base::units::Bytes;
use crate::runtime::hardened;
pub use crate::sys::c::operators;
use crate::sys::{self, c};

#[inline(always)]
pub fn new(size: usize) -> *mut u8 {
    pop(size, false).map_or_else(|| new_aligned(size, MIN_ALIGN), NonNull::as_ptr)
}

/// Calls the new-handler until there is room. Without a handler it throws `std::bad_alloc`.
#[inline(never)]
pub fn new_aligned(size: usize, align: usize) -> *mut u8 {
    loop {
        let block = memalign(align, size);
        if !block.is_null() {
            return block;
        }
        match crate::thread_cache::with_reentry_guard(c::new_handler) {
            // SAFETY: neither a new-handler nor the function that throws has preconditions.
            Some(handler) => unsafe { handler() },
            None => sys::die(format_args!("new has no {}, and no C++ runtime", Bytes(size))),
        }
    }
}

/// The operators, for a `delete` that knows its size. That is checked if the block came from ours.
#[inline(always)]
pub unsafe fn sized(block: *mut u8, size: usize) -> &'static c::Operators {
    if hardened::IS_ON && c::operators_are_ours() {
        // SAFETY: the caller is about to delete the block.
        unsafe { check_size(block, size) };
    }
    operators()
}
