//! The C library's allocation functions by glibc's rules, over the same heap as the Rust ones.
//!
//! A block is freed by what the address map says of it. A size from the caller is never relied on,
//! since programs that pass a wrong one work on glibc.
//!
//! # Safety
//! Each function asks of its caller what its C namesake does.
#![allow(clippy::missing_safety_doc, missing_docs)]

pub mod extensions;
mod interposed;
mod operators;
mod symbols;
mod tuning;

use core::alloc::Layout;
use core::ffi::c_int;
use core::ptr::{self, NonNull};

pub use interposed::*;
pub use operators::*;
pub use tuning::*;

use crate::heap;
use crate::process::Config;
use crate::runtime::calls::{self, HAS_FAST_PATHS, Shape};
use crate::runtime::route::Target;
use crate::runtime::start::{self, Caller};
use crate::runtime::{free_mark, hardened};
use crate::sys::{self, c};
use crate::thread_cache::{self, SMALL_MAX, SizeClass};

const CALLER: &Caller = &Caller { config: Config::new(), is_c: true };

/// The alignment of `max_align_t`.
const MIN_ALIGN: usize = 16;

/// Starts the heap, unless this call comes from its start-up.
pub extern "C" fn start_heap() {
    start::ensure_if_outside(CALLER);
}

pub extern "C" fn at_load() {
    start_heap();
    operators::look_up_catching_forms();
}

/// Even an empty block has an address of its own.
#[inline(always)]
fn layout_of(size: usize, align: usize) -> Option<Layout> {
    Layout::from_size_align(size.max(1), align).ok()
}

#[inline(always)]
fn pop(size: usize, zeroed: bool) -> Option<NonNull<u8>> {
    (size.wrapping_sub(1) < SMALL_MAX).then_some(())?;
    // SAFETY: the size is small, and the block has just been allocated.
    unsafe {
        let layout = Layout::from_size_align_unchecked(size, MIN_ALIGN);
        calls::pop(thread_cache::current(), layout, zeroed)
            .inspect(|&block| free_mark::clear(block))
    }
}

#[cold]
fn fail(error: c_int) -> *mut u8 {
    c::set_errno(error);
    ptr::null_mut()
}

/// Any request. `align` is a power of two, and at least [`MIN_ALIGN`].
#[inline(never)]
extern "C" fn allocate(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    let block = layout_of(size, align)
        .and_then(|it| calls::allocate(it.into(), zeroed, Target::Ambient, CALLER));
    block.map_or_else(|| fail(c::ENOMEM), NonNull::as_ptr)
}

#[inline(always)]
pub fn malloc(size: usize) -> *mut u8 {
    pop(size, false).map_or_else(|| allocate(size, MIN_ALIGN, false), NonNull::as_ptr)
}

#[inline(always)]
pub fn calloc(count: usize, size: usize) -> *mut u8 {
    let size = count.saturating_mul(size);
    pop(size, true).map_or_else(|| allocate(size, MIN_ALIGN, true), NonNull::as_ptr)
}

#[inline(always)]
pub unsafe fn free(block: *mut u8) {
    /// For a block that is not of the heap of this thread's cache, or has no class.
    #[inline(never)]
    unsafe extern "C" fn free_other(block: *mut u8) {
        // SAFETY: the map says that the block has a class, and the caller gives it up.
        unsafe {
            let has_class = heap::find(block.addr()).is_some_and(|entry| entry.class.is_some());
            if !block.is_null() && (!has_class || free_mark::set(block)) {
                calls::deallocate(block, Shape::UNKNOWN, Target::Ambient);
            }
        }
    }

    let cache = thread_cache::current();
    // SAFETY: the map says whose block it is, and its class; the caller gives it up.
    unsafe {
        let Some(class) = heap::class_in(cache, block.addr()).filter(|_| HAS_FAST_PATHS) else {
            return free_other(block);
        };
        if free_mark::set(block) && !cache.push(class, block) {
            calls::deallocate(block, Shape::UNKNOWN, Target::Ambient);
        }
    }
}

#[inline(always)]
pub unsafe fn free_sized(block: *mut u8, size: usize) {
    // SAFETY: the caller gives up the block, if it is not null.
    unsafe {
        check_size(block, size);
        (operators().free)(block);
    }
}

#[inline(always)]
unsafe fn check_size(block: *mut u8, size: usize) {
    if hardened::IS_ON && !block.is_null() {
        // SAFETY: the caller is about to free the block, so nobody else is using it.
        unsafe { hardened::size_of_block(block, Some(size.max(1))) };
    }
}

/// The page map's entry for a live block.
fn entry_of(block: *mut u8) -> heap::Entry {
    heap::find(block.addr())
        .unwrap_or_else(|| sys::die(format_args!("{block:p} is not a block of this heap")))
}

pub unsafe fn malloc_usable_size(block: *mut u8) -> usize {
    match block.is_null() {
        true => 0,
        // SAFETY: the block is the caller's.
        false if hardened::IS_ON => unsafe { hardened::size_of_block(block, None) },
        false => entry_of(block).size(),
    }
}

/// Whether a small block of `held` bytes serves for `size` without wasting most of itself.
#[inline(always)]
fn suits(held: usize, size: usize) -> bool {
    size.wrapping_sub(1) < held && size + MIN_ALIGN >= held / 2
}

#[inline(always)]
pub unsafe fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    let class = heap::class_in(thread_cache::current(), block.addr()).filter(|_| HAS_FAST_PATHS);
    let Some(start) = NonNull::new(block) else { return malloc(size) };
    // SAFETY: the block is the caller's. The map says whether it has a class, and how large it is.
    unsafe {
        let is_suspect = class.is_some() && free_mark::is_set(block);
        if is_suspect {
            free_mark::stop_if_cached(block);
        }
        let held = match class.filter(|class| class.is_small()).map(SizeClass::size) {
            Some(held) if suits(held, size) && !is_suspect => return block,
            Some(held) => held,
            None => malloc_usable_size(block),
        };
        if size == 0 {
            free(block);
            return ptr::null_mut();
        }
        let old = Layout::from_size_align_unchecked(held, MIN_ALIGN).into();
        let resize =
            |new: Layout| calls::reallocate(start, old, new.into(), Target::Ambient, CALLER);
        layout_of(size, MIN_ALIGN).and_then(resize).map_or_else(|| fail(c::ENOMEM), NonNull::as_ptr)
    }
}

/// Rounds an alignment that is not a power of two up to one.
#[inline]
pub fn memalign(align: usize, size: usize) -> *mut u8 {
    match align.max(MIN_ALIGN).checked_next_power_of_two() {
        Some(align) => allocate(size, align, false),
        None => fail(c::EINVAL),
    }
}

#[inline]
pub fn aligned_alloc(align: usize, size: usize) -> *mut u8 {
    if align.is_power_of_two() { memalign(align, size) } else { fail(c::EINVAL) }
}

#[inline]
pub unsafe fn posix_memalign(result: *mut *mut u8, align: usize, size: usize) -> c_int {
    if !align.is_power_of_two() || align < size_of::<usize>() {
        return c::EINVAL;
    }
    let Some(block) = NonNull::new(memalign(align, size)) else { return c::ENOMEM };
    // SAFETY: the caller gives a place for the result.
    unsafe { result.write(block.as_ptr()) };
    0
}

pub fn valloc(size: usize) -> *mut u8 {
    memalign(sys::page_size(), size)
}

pub fn pvalloc(size: usize) -> *mut u8 {
    valloc(size.checked_next_multiple_of(sys::page_size()).unwrap_or(usize::MAX))
}
