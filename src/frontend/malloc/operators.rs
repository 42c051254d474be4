//! C++'s `new` and `delete`.
//!
//! A program may replace the basic forms, and the others must then reach its versions. So those
//! forward through [`operators`]. Every form is defined, or a program that is linked with another
//! allocator would get that one's blocks from some and give them to ours.
//!
//! Exceptions pass through these functions, which therefore hold nothing that has a destructor.

use core::ptr;

use super::{MIN_ALIGN, check_size, memalign, pop};
use crate::base::units::Bytes;
use crate::runtime::hardened;
pub use crate::sys::c::{CATCHING_NEW, operators};
use crate::sys::{self, c};
use crate::thread_cache::with_reentry_guard;

#[inline(always)]
pub fn new(size: usize) -> *mut u8 {
    match pop(size, false) {
        Some(block) => block.as_ptr(),
        None => new_aligned(size, MIN_ALIGN),
    }
}

/// Calls the new-handler until there is room. Without a handler it throws `std::bad_alloc`.
#[inline(never)]
pub fn new_aligned(size: usize, align: usize) -> *mut u8 {
    loop {
        let block = memalign(align, size);
        if !block.is_null() {
            return block;
        }
        match find_handler() {
            // SAFETY: neither a new-handler nor the function that throws has preconditions.
            Some(handler) => unsafe { handler() },
            None => sys::die(format_args!("new has no {}, and no C++ runtime", Bytes(size))),
        }
    }
}

#[inline(never)]
extern "C" fn find_handler() -> Option<c::NewHandler> {
    with_reentry_guard(c::new_handler)
}

/// A `nothrow` form. Only C++ can catch what a new-handler or the program's own `new` throws, so
/// wherever one of those is called, `catching` does it.
#[inline(always)]
pub fn new_nothrow(
    size: usize,
    align: usize,
    catching: &c::CatchingNew,
    throwing: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    let is_ours = c::operators_are_ours();
    let block = if is_ours { memalign(align, size) } else { ptr::null_mut() };
    if !block.is_null() || is_ours && c::has_no_new_handler() {
        return block;
    }
    match with_reentry_guard(|| catching.find()) {
        Some(catching) => catching(size, align),
        None if is_ours => block,
        None => throwing(),
    }
}

/// Runs at load. Later, the loader's lock may be held by a thread that waits for the caller of `new`.
pub(super) fn look_up_catching_forms() {
    if !c::operators_are_ours() {
        with_reentry_guard(|| CATCHING_NEW.iter().for_each(|form| _ = form.find()));
        c::forget_loader_error();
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
