//! Giving a block a new layout: from cache to cache, in place, or by a copy, and with its scope.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::{HAS_FAST_PATHS, Shape, allocate_plain, deallocate, push};
use crate::heap::{self, AllocHint, zeroing};
use crate::observe::profile;
use crate::observe::profile::charge::{self, Charge, Strictness};
use crate::runtime::route::Target;
use crate::runtime::start::Caller;
use crate::runtime::watched::{Payer, Request};
use crate::runtime::{direct, free_mark, hardened, resize};
use crate::sys;
use crate::thread_cache::{self, MEDIUM_MAX, ReentryGuard, SizeClass};

/// Gives a block a new layout. If there is no room, it leaves the block alone.
///
/// # Safety
/// `block` is a live block of ours with the shape `old`, and `new` is not empty.
#[inline(never)]
pub(crate) unsafe extern "C" fn reallocate(
    block: NonNull<u8>,
    old: Shape,
    new: Shape,
    target: Target,
    caller: &Caller,
) -> Option<NonNull<u8>> {
    let (start, cache) = (block.as_ptr(), thread_cache::current());
    // A small block that the window covers has no owner and no sample.
    if let Some(class) = SizeClass::small(old.layout())
        && let Some(new_class) = SizeClass::small(new.layout())
        && HAS_FAST_PATHS
        && cache.covers(start)
    {
        if class == new_class {
            return Some(block);
        }
        if let Some(moved) = target.cache().and_then(|cache| cache.pop(new_class, new.size)) {
            // SAFETY: the block is live with the shape `old`, and `moved` is new, for the shape `new`.
            unsafe {
                if free_mark::IS_ON && caller.is_c {
                    free_mark::clear(moved);
                }
                copy_and_free(block, moved, (old.layout(), new.size), target, caller);
            }
            return Some(moved);
        }
    }
    // SAFETY: the block is live with the shape `old`.
    unsafe { reallocate_slowly(block, old, new, target, caller) }
}

/// # Safety
/// As [`reallocate`].
#[inline(never)]
unsafe extern "C" fn reallocate_slowly(
    block: NonNull<u8>,
    old: Shape,
    new: Shape,
    target: Target,
    caller: &Caller,
) -> Option<NonNull<u8>> {
    let (layouts, payer) = ((old.layout(), new.layout()), Payer::Thread(Strictness::Lenient));
    // SAFETY: the block is live with the shape `old`.
    unsafe {
        match profile::has_scopes() {
            true => reallocate_scoped(block, layouts, target, caller),
            false => reallocate_for(payer, block, layouts, target, caller),
        }
    }
}

/// Keeps the block's charge with its scope. One without a charge counts as new if it grows.
///
/// # Safety
/// As [`reallocate`].
#[inline(never)]
unsafe fn reallocate_scoped(
    block: NonNull<u8>,
    (old, new): (Layout, Layout),
    target: Target,
    caller: &Caller,
) -> Option<NonNull<u8>> {
    let (address, grows) = (block.addr().get(), new.size() > old.size());
    // SAFETY: the block is live with the layout `old`, and this is called once.
    let resize = |payer| unsafe { reallocate_for(payer, block, (old, new), target, caller) };
    let entry = heap::find(address);
    let charge = entry.and_then(|entry| Charge::detach(address, entry));
    let as_new = Payer::Thread(if grows { Strictness::Strict } else { Strictness::Lenient });
    let adopts = || grows && charge::adopts(new.size()) && ReentryGuard::enter().is_some();
    sys::abort_on_panic(|| match charge {
        Some(charge) if !charge.outlasts(new.size()) => {
            let moved = resize(as_new);
            if moved.is_none_or(|moved| moved == block) {
                charge.attach(block);
            }
            moved
        }
        None if !adopts() => resize(as_new),
        charge => {
            // Only an extent or a block of a heap for samples can stay where it is and have an owner.
            let is_small = |entry: heap::Entry| entry.class.is_some_and(SizeClass::is_small);
            let must_move = charge.is_none() && entry.is_none_or(is_small);
            charge::reallocate(block, charge, new.size(), &mut || match must_move {
                // SAFETY: the block is live with the layout `old`, and is not resized otherwise.
                true => unsafe { move_block(Payer::Caller, block, (old, new), target, caller) },
                false => resize(Payer::Caller),
            })
        }
    })
}

/// # Safety
/// As [`reallocate`].
unsafe fn reallocate_for(
    payer: Payer,
    block: NonNull<u8>,
    (old, new): (Layout, Layout),
    target: Target,
    caller: &Caller,
) -> Option<NonNull<u8>> {
    let start = block.as_ptr();
    // SAFETY: the block is live with the layout `old`, and is unchanged where a resize fails.
    unsafe {
        let resize = || {
            direct::resize(start, old, new)
                .or_else(|| resize::without_copying(start, old, new, target))
        };
        let resized = (!hardened::IS_ON).then(resize).flatten();
        resized.or_else(|| move_block(payer, block, (old, new), target, caller))
    }
}

/// # Safety
/// As [`reallocate`].
unsafe fn move_block(
    payer: Payer,
    block: NonNull<u8>,
    (old, new): (Layout, Layout),
    target: Target,
    caller: &Caller,
) -> Option<NonNull<u8>> {
    let start = block.as_ptr();
    let plain = |layout: Layout, hint| {
        let size = if hint == AllocHint::Growing { new.size() } else { layout.size() };
        allocate_plain(Request { layout, size, hint, target, payer }, caller)
    };
    // SAFETY: the block is live with the layout `old`. It is freed once, after it has been copied
    // to a new block, which holds as much and does not overlap it.
    unsafe {
        if hardened::IS_ON {
            let allocate = |layout, zeroed| plain(layout, AllocHint::zeroed_if(zeroed));
            return hardened::reallocate(start, (old, new), allocate, || {
                deallocate(start, known_shape(old, caller), target)
            });
        }
        let moved = match new.size() > old.size().max(resize::WORTH_ROOM) {
            true => resize::with_headroom(old.size(), new, |new| plain(new, AllocHint::Growing)),
            false => plain(new, AllocHint::None),
        };
        let Some(moved) = moved else {
            return (new.size() <= old.size() && (caller.is_c || resize::may_stay(start, new)))
                .then_some(block);
        };
        copy_and_free(block, moved, (old, new.size()), target, caller);
        Some(moved)
    }
}

/// # Safety
/// `block` is a live block of ours with the layout `old`, and is not used again. `moved` is another
/// of `size` bytes.
#[inline(always)]
unsafe fn copy_and_free(
    block: NonNull<u8>,
    moved: NonNull<u8>,
    (old, size): (Layout, usize),
    target: Target,
    caller: &Caller,
) {
    let (start, cache) = (block.as_ptr(), thread_cache::current());
    // SAFETY: both blocks hold what is copied, and the old one is freed once.
    unsafe {
        match old.size().min(size) {
            len @ ..=MEDIUM_MAX => block.copy_to_nonoverlapping(moved, len),
            len => zeroing::copy(start as usize, moved.as_ptr() as usize, len),
        }
        let has_class = || heap::class_in(cache, start.addr()).is_some();
        if free_mark::IS_ON && caller.is_c && has_class() && !free_mark::set(start) {
            return;
        }
        if !push(cache, start, old) {
            deallocate(start, known_shape(old, caller), target);
        }
    }
}

/// C's blocks are freed by the page map, whatever size they were last given.
#[inline(always)]
fn known_shape(layout: Layout, caller: &Caller) -> Shape {
    if caller.is_c { Shape::UNKNOWN } else { layout.into() }
}
