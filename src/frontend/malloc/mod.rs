//! The C library's allocation functions by glibc's rules, over the same heap as the Rust ones.
//!
//! A block is freed by what the address map says of it. A size from the caller is never relied on,
//! since programs that pass a wrong one work on glibc.
//!
//! # Safety
//! Each function asks of its caller what its C namesake does.
#![allow(clippy::missing_safety_doc, missing_docs)]

pub mod extensions;
mod operators;
mod symbols;
mod tuning;

use core::alloc::Layout;
use core::ffi::c_int;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use operators::*;
pub use tuning::*;

use crate::heap::{self, AllocHint};
use crate::process::Config;
use crate::runtime::route::Target;
use crate::runtime::slow::{self, Request};
use crate::runtime::start::{self, Caller};
use crate::runtime::{fast, hardened, resize};
pub use crate::sys::c::{FIND_FRAME, ForkHandler, REGISTER_FRAME, REGISTER_FRAME_INFO};
use crate::sys::{self, c};
use crate::thread_cache::{self, ReentryGuard, SMALL_MAX, SizeClass};

const CALLER: &Caller = &Caller { config: Config::new(), is_system_allocator: true };
/// The alignment of `max_align_t`.
const MIN_ALIGN: usize = 16;

/// Starts the heap, unless this call comes from its start-up.
#[cold]
pub extern "C" fn start_heap() {
    static ASKED_RUST: AtomicBool = AtomicBool::new(false);
    // C allocates before Rust does, but a `NumaAlloc` has settings, and so gets to go first.
    if cfg!(feature = "override-malloc") && !ASKED_RUST.swap(true, Relaxed) {
        drop(core::hint::black_box(Box::new(0u8)));
    }
    if let Some(_guard) = ReentryGuard::enter() {
        sys::keeping_errno(|| _ = start::state(CALLER));
    }
}

/// Starts the heap first, so that its fork handlers are the oldest. Those run closest to the fork,
/// and so other handlers may allocate, or wait for a thread that does.
pub unsafe fn register_atfork(handlers: [ForkHandler; 3], object: *mut u8) -> c_int {
    start_heap();
    // SAFETY: the caller's promise.
    unsafe { c::next_register_atfork(handlers, object) }
}

/// The unwinder files a JIT compiler's frames under its lock, and allocates to do so. A sample there
/// would unwind, and wait for that lock for ever.
pub unsafe fn call_unwinder(function: &c::Next, arguments: [*mut u8; 2]) -> *mut u8 {
    // SAFETY: the caller's promise.
    thread_cache::with_reentry_guard(|| unsafe { function.call(arguments) })
}

/// Even an empty block has an address of its own.
#[inline(always)]
fn layout_of(size: usize, align: usize) -> Option<Layout> {
    Layout::from_size_align(size.max(1), align).ok()
}

#[inline(always)]
fn small_class(size: usize) -> Option<SizeClass> {
    (size.wrapping_sub(1) < SMALL_MAX).then_some(())?;
    // SAFETY: the size is small.
    SizeClass::small(unsafe { Layout::from_size_align_unchecked(size, MIN_ALIGN) })
}

#[inline(always)]
fn pop(size: usize) -> Option<NonNull<u8>> {
    let class = small_class(size).filter(|_| !hardened::IS_ON)?;
    thread_cache::current().pop(class, size)
}

#[cold]
fn fail(error: c_int) -> *mut u8 {
    c::set_errno(error);
    ptr::null_mut()
}

/// Any request. `align` is a power of two, and at least [`MIN_ALIGN`].
#[inline(never)]
extern "C" fn allocate(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    let block = layout_of(size, align).and_then(|layout| match hardened::IS_ON {
        true => hardened::allocate(layout, zeroed, obtain),
        false => obtain(layout, zeroed),
    });
    block.map_or_else(|| fail(c::ENOMEM), NonNull::as_ptr)
}

#[inline(always)]
fn obtain(layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
    let cached =
        fast::pop_small(layout).or_else(|| fast::pop_other(thread_cache::current(), layout));
    if let Some(block) = cached {
        // SAFETY: the block has just been taken for this layout.
        return Some(unsafe { fast::cleared_if(zeroed, block, layout) });
    }
    if start::started().is_none() {
        start_heap();
    }
    slow::allocate(
        Request { layout, hint: AllocHint::zeroed_if(zeroed), target: Target::Ambient },
        CALLER,
    )
}

#[inline(always)]
pub fn malloc(size: usize) -> *mut u8 {
    pop(size).map_or_else(|| allocate(size, MIN_ALIGN, false), NonNull::as_ptr)
}

#[inline(always)]
pub fn calloc(count: usize, size: usize) -> *mut u8 {
    let size = count.saturating_mul(size);
    let Some(block) = pop(size) else { return allocate(size, MIN_ALIGN, true) };
    // SAFETY: the block has just been taken for this size.
    unsafe { block.write_bytes(0, size) };
    block.as_ptr()
}

#[inline(always)]
pub unsafe fn free(block: *mut u8) {
    #[inline(never)]
    unsafe extern "C" fn otherwise(block: *mut u8) {
        if !block.is_null() {
            // SAFETY: the caller's promise; there is no system allocator to need the layout.
            unsafe { slow::free(block, Layout::new::<()>()) };
        }
    }
    if hardened::IS_ON && !block.is_null() {
        // SAFETY: the caller's promise.
        return unsafe { hardened::free(block, None) };
    }
    let cache = thread_cache::current();
    let class = heap::class_in(cache, block.addr());
    // SAFETY: the map says whose block it is, and its class; the rest is the caller's promise.
    unsafe {
        if !class.is_some_and(|class| cache.push(class, block)) {
            otherwise(block);
        }
    }
}

#[inline(always)]
pub unsafe fn free_sized(block: *mut u8, size: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        check_size(block, size);
        free(block);
    }
}

#[inline(always)]
unsafe fn check_size(block: *mut u8, size: usize) {
    if hardened::IS_ON && !block.is_null() {
        // SAFETY: the caller's promise.
        unsafe { hardened::size_of_block(block, Some(size.max(1))) };
    }
}

/// The whole of a live block.
fn extent_of(block: *mut u8) -> Layout {
    let entry = heap::find(block.addr());
    entry
        .unwrap_or_else(|| sys::die(format_args!("{block:p} is not a block of this heap")))
        .layout()
}

pub unsafe fn malloc_usable_size(block: *mut u8) -> usize {
    match block.is_null() {
        true => 0,
        // SAFETY: the caller's promise.
        false if hardened::IS_ON => unsafe { hardened::size_of_block(block, None) },
        false => extent_of(block).size(),
    }
}

/// Whether a small block of `held` bytes serves for `size` without wasting most of itself.
#[inline(always)]
fn suits(held: usize, size: usize) -> bool {
    size.wrapping_sub(1) < held && size + MIN_ALIGN >= held / 2
}

#[inline(always)]
pub unsafe fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    let class = heap::class_in(thread_cache::current(), block.addr());
    // SAFETY: the caller's promise.
    unsafe {
        match class.filter(|class| class.is_small() && !hardened::IS_ON).map(SizeClass::size) {
            Some(held) if suits(held, size) => block,
            Some(held) if size > 0 => relocate(block, size, held),
            _ => realloc_otherwise(block, size),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn realloc_otherwise(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        return malloc(size);
    }
    if size == 0 {
        // SAFETY: the caller's promise.
        unsafe { free(block) };
        return ptr::null_mut();
    }
    let Some(new) = layout_of(size, MIN_ALIGN) else { return fail(c::ENOMEM) };
    if hardened::IS_ON {
        // SAFETY: the caller's promise; the block was made with this layout or a stricter one.
        let resized = unsafe {
            let old = Layout::from_size_align_unchecked(malloc_usable_size(block), MIN_ALIGN);
            hardened::reallocate(block, (old, new), obtain)
        };
        return resized.map_or_else(|| fail(c::ENOMEM), NonNull::as_ptr);
    }
    let old = extent_of(block);
    // SAFETY: the caller's promise, and `old` is the block's layout.
    unsafe {
        let resized = resize::without_copying(block, old, new, Target::Ambient);
        resized.map_or_else(|| relocate(block, size, old.size()), NonNull::as_ptr)
    }
}

/// Moves a live block of `held` bytes to one of `size`. Shrinking never fails.
#[inline(never)]
unsafe extern "C" fn relocate(block: *mut u8, size: usize, held: usize) -> *mut u8 {
    let moved = match layout_of(size, MIN_ALIGN).filter(|_| size > held.max(resize::WORTH_ROOM)) {
        // SAFETY: the caller's promise.
        Some(new) => unsafe { resize::roomy_copy(block, held, (new, Target::Ambient), CALLER) },
        // SAFETY: both blocks are live and hold this much.
        None => NonNull::new(malloc(size)).inspect(|moved| unsafe {
            block.copy_to_nonoverlapping(moved.as_ptr(), held.min(size))
        }),
    };
    let Some(moved) = moved else { return if size <= held { block } else { fail(c::ENOMEM) } };
    // SAFETY: the old block is not used again.
    unsafe { free(block) };
    moved.as_ptr()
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
    // SAFETY: the caller's promise.
    unsafe { result.write(block.as_ptr()) };
    0
}

pub fn valloc(size: usize) -> *mut u8 {
    memalign(sys::page_size(), size)
}

pub fn pvalloc(size: usize) -> *mut u8 {
    valloc(size.checked_next_multiple_of(sys::page_size()).unwrap_or(usize::MAX))
}
