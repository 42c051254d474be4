//! What every front end is made of: a pop and a push to inline, which take no lock and make no
//! atomic read-modify-write, and the three calls that do the rest.
//!
//! Those are `extern "C"`, which tells the compiler that they cannot unwind.

mod realloc;

use core::alloc::Layout;
use core::ptr::NonNull;

pub(crate) use realloc::reallocate;

use super::route::Target;
use super::start::Caller;
use super::watched::{self, Payer, Request};
use super::{direct, hardened, slow};
use crate::heap::{self, AllocHint, zeroing};
use crate::observe::profile::charge::Strictness;
use crate::thread_cache::{OwnedCache, SizeClass};
use crate::toolkit::backend::Block;

/// Whether front ends may pop and push by themselves.
pub(crate) const HAS_FAST_PATHS: bool = !hardened::IS_ON && !direct::IS_ON;

/// A layout as two arguments in registers.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Shape {
    size: usize,
    align: usize,
}

impl Shape {
    /// For C's `free`, which is not told one.
    #[allow(dead_code, reason = "only the C library uses it")]
    pub(crate) const UNKNOWN: Self = Self { size: 0, align: 1 };

    #[inline(always)]
    fn layout(self) -> Layout {
        // SAFETY: a shape is made from a layout, or is the valid `UNKNOWN`.
        unsafe { Layout::from_size_align_unchecked(self.size, self.align) }
    }
}

impl From<Layout> for Shape {
    #[inline(always)]
    fn from(layout: Layout) -> Self {
        Self { size: layout.size(), align: layout.align() }
    }
}

/// A small block from `cache`, zeroed if asked.
#[inline(always)]
pub(crate) fn pop(cache: OwnedCache, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
    let is_quick = HAS_FAST_PATHS && !(zeroed && layout.size() > zeroing::CLEARED_WHOLE);
    let block = cache.pop(SizeClass::small(layout).filter(|_| is_quick)?, layout.size())?;
    if zeroed {
        // SAFETY: the block has just been taken for this layout.
        unsafe { block.write_bytes(0, layout.size()) };
    }
    Some(block)
}

/// Keeps a small block in `cache`, if its address shows that it belongs there.
///
/// # Safety
/// As [`deallocate`], if it returns true.
#[inline(always)]
pub(crate) unsafe fn push(cache: OwnedCache, block: *mut u8, layout: Layout) -> bool {
    let Some(class) = SizeClass::small(layout).filter(|_| HAS_FAST_PATHS) else { return false };
    // SAFETY: the window says whose block it is, and the layout its class.
    cache.covers(block) && unsafe { cache.push(class, block) }
}

/// A block for a shape that is not empty.
#[inline(never)]
pub(crate) extern "C" fn allocate(
    shape: Shape,
    zeroed: bool,
    target: Target,
    caller: &Caller,
) -> Option<NonNull<u8>> {
    let plain = |layout, zeroed| {
        let (hint, payer) = (AllocHint::zeroed_if(zeroed), Payer::Thread(Strictness::Strict));
        allocate_plain(Request { layout, size: layout.size(), hint, target, payer }, caller)
    };
    if hardened::IS_ON {
        hardened::allocate(shape.layout(), zeroed, plain)
    } else {
        plain(shape.layout(), zeroed)
    }
}

#[inline(always)]
fn allocate_plain(request: Request, caller: &Caller) -> Option<NonNull<u8>> {
    let Request { layout, hint, target, payer, .. } = request;
    if direct::IS_ON && target == Target::Ambient {
        return direct::allocate(request, caller);
    }
    let class =
        SizeClass::of(layout).filter(|_| hint != AllocHint::Growing && payer != Payer::Caller);
    let cached = target.cache().zip(class).and_then(|(cache, class)| {
        watched::serving(class).find_map(|class| cache.pop(class, layout.size()))
    });
    let Some(start) = cached else { return slow::allocate(request, caller) };
    // SAFETY: the block has just been taken for this request.
    Some(unsafe { slow::hand_over(&Block { start, fresh: 0..0 }, &request, caller) })
}

/// # Safety
/// `block` is a live block of ours, and is not used again. The shape is its own, or unknown.
#[inline(never)]
pub(crate) unsafe extern "C" fn deallocate(block: *mut u8, shape: Shape, target: Target) {
    let layout = (shape.size > 0).then(|| shape.layout());
    // SAFETY: the caller gives up the block, and `hardened` passes on its whole layout.
    unsafe {
        match hardened::IS_ON {
            true => {
                hardened::deallocate(block, layout, |whole| deallocate_plain(block, whole, target))
            }
            false => deallocate_plain(block, layout, target),
        }
    }
}

/// # Safety
/// As [`deallocate`].
#[inline(always)]
unsafe fn deallocate_plain(block: *mut u8, layout: Option<Layout>, target: Target) {
    // A medium block can be larger than its layout, so only the map knows its class.
    let cache = target.cache().filter(|cache| layout.is_some() && cache.covers(block));
    let cached = cache.and_then(|cache| Some((cache, heap::class_in(cache, block.addr())?)));
    // SAFETY: the window says that the block is ours and the map whose; the caller gives it up.
    unsafe {
        match layout {
            Some(layout) if direct::IS_ON => direct::deallocate(block, layout),
            _ if cached.is_some_and(|(cache, class)| cache.push(class, block)) => {}
            _ => slow::deallocate(block, layout),
        }
    }
}
