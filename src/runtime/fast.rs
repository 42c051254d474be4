//! The paths that callers inline. They take no lock and make no atomic read-modify-write.
//! What they call out of line is `extern "C"`, which tells the compiler that it cannot unwind.

use core::alloc::Layout;
use core::ptr::{self, NonNull};

use super::resize;
use super::route::Target;
use super::slow::{self, Request};
use super::start::Caller;
use crate::heap::{self, AllocHint};
use crate::thread_cache::{self, OwnedCache, SMALL_MAX, SizeClass};

/// A medium request also takes a cached block of one of so many larger classes. That keeps far fewer
/// blocks idle than a bin deep enough for each class would.
const BORROWED_CLASSES: usize = 3;

#[inline(always)]
pub(crate) fn pop_small(layout: Layout) -> Option<NonNull<u8>> {
    thread_cache::current().pop(SizeClass::small(layout)?, layout.size())
}

/// What else a cache can give without a slow path: a medium block, or a small one for a caller that
/// could not see the cache.
#[inline(always)]
pub(crate) fn pop_other(cache: OwnedCache, layout: Layout) -> Option<NonNull<u8>> {
    let class = SizeClass::of(layout)?;
    let borrowed = if class.is_small() { 0 } else { BORROWED_CLASSES };
    (class.index()..class.index() + borrowed + 1)
        .find_map(|index| cache.pop(SizeClass::from_index(index)?, layout.size()))
}

#[inline(always)]
pub(crate) fn allocate(layout: Layout, caller: &Caller) -> *mut u8 {
    #[inline(never)]
    extern "C" fn otherwise(size: usize, align: usize, caller: &Caller) -> *mut u8 {
        // SAFETY: these come from a layout.
        let layout = unsafe { Layout::from_size_align_unchecked(size, align) };
        let request = Request { layout, hint: AllocHint::None, target: Target::Ambient };
        let block =
            pop_other(thread_cache::current(), layout).or_else(|| slow::allocate(request, caller));
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }
    match pop_small(layout) {
        Some(block) => block.as_ptr(),
        None => otherwise(layout.size(), layout.align(), caller),
    }
}

#[inline]
pub(crate) fn allocate_zeroed(layout: Layout, caller: &Caller) -> *mut u8 {
    let Some(block) = pop_small(layout).or_else(|| pop_other(thread_cache::current(), layout))
    else {
        let request = Request { layout, hint: AllocHint::Zeroed, target: Target::Ambient };
        return slow::allocate(request, caller).map_or(ptr::null_mut(), NonNull::as_ptr);
    };
    // SAFETY: the block has just been taken for this layout.
    unsafe { cleared_if(true, block, layout) }.as_ptr()
}

/// # Safety
/// `block` is the caller's, and fits `layout`.
#[inline(always)]
pub(crate) unsafe fn cleared_if(zeroed: bool, block: NonNull<u8>, layout: Layout) -> NonNull<u8> {
    if zeroed {
        // SAFETY: the caller's promise.
        unsafe { block.write_bytes(0, layout.size()) };
    }
    block
}

/// Keeps a small block in `cache`, if its address shows that it belongs there.
///
/// # Safety
/// As [`free`], if it returns true.
#[inline(always)]
pub(crate) unsafe fn push_small(cache: OwnedCache, block: *mut u8, layout: Layout) -> bool {
    let Some(class) = SizeClass::small(layout) else { return false };
    // SAFETY: the window says whose block it is, and the layout its class.
    cache.covers(block) && unsafe { cache.push(class, block) }
}

/// # Safety
/// `block` is a live block of ours with this layout, and is not used again.
#[inline(always)]
pub(crate) unsafe fn free(block: *mut u8, layout: Layout) {
    // SAFETY: the caller's promise.
    unsafe {
        if !push_small(thread_cache::current(), block, layout) {
            free_otherwise(block, layout.size(), layout.align());
        }
    }
}

/// # Safety
/// As [`free`].
#[inline(never)]
pub(crate) unsafe extern "C" fn free_otherwise(block: *mut u8, size: usize, align: usize) {
    // SAFETY: these come from a layout.
    let layout = unsafe { Layout::from_size_align_unchecked(size, align) };
    let cache = thread_cache::current();
    // A medium block can be larger than its layout, so only the map knows its class.
    let medium = if size > SMALL_MAX && cache.covers(block) {
        heap::class_in(cache, block as usize)
    } else {
        None
    };
    // SAFETY: the window says that the block is ours, the map whose; the rest is the caller's promise.
    unsafe {
        if !medium.is_some_and(|class| cache.push(class, block)) {
            slow::free(block, layout);
        }
    }
}

/// Gives a block a new layout, moving it to one from `allocate` if need be. Returns null, and
/// leaves the block alone, if there is no room.
///
/// # Safety
/// `block` is a live block of ours with the layout `old`, and `new` has a size that is not zero.
#[inline(always)]
pub(crate) unsafe fn reallocate(
    block: *mut u8,
    (old, new): (Layout, Layout),
    target: Target,
    allocate: impl FnOnce(Layout) -> *mut u8,
) -> *mut u8 {
    let small = SizeClass::small(old).filter(|_| thread_cache::current().covers(block));
    let resized = match small {
        Some(_) if small == SizeClass::small(new) => NonNull::new(block),
        Some(_) => None,
        // SAFETY: the caller's promise.
        None => unsafe { resize::without_copying(block, old, new, target) },
    };
    if let Some(resized) = resized {
        return resized.as_ptr();
    }
    let moved = if new.size() > old.size().max(resize::WORTH_ROOM) {
        // SAFETY: the caller's promise.
        unsafe { resize::roomy_copy(block, old.size(), (new, target), Caller::DEFAULT) }
    } else {
        // SAFETY: both blocks are live and hold this much.
        NonNull::new(allocate(new)).inspect(|moved| unsafe {
            block.copy_to_nonoverlapping(moved.as_ptr(), old.size().min(new.size()));
        })
    };
    let Some(moved) = moved else {
        let stays = new.size() <= old.size() && resize::may_stay(block, new);
        return if stays { block } else { ptr::null_mut() };
    };
    // SAFETY: the old block is not used again.
    unsafe { free(block, old) };
    moved.as_ptr()
}
