//! Changing a block's size: where it lies, or by moving it to where it can go on growing.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::route::{self, Target};
use super::slow::{self, Request};
use super::start::{self, Caller};
use super::watched;
use crate::heap::{self, AllocHint, Extent, PROCESS, Role, system, table};
use crate::reclaim;
use crate::sys::{self, HUGE_PAGE};
use crate::thread_cache::{self, ReentryGuard, SMALL_MAX, SizeClass};

/// Up to this size a growing block is copied to a cached one, which takes no lock.
pub(crate) const WORTH_ROOM: usize = 64 << 10;

/// From this size on, a block that moves and makes the heap grow gives up its old pages as it goes.
const WORTH_SHEDDING: usize = 16 << 20;

/// Gives a block the layout `new` if that takes no copy by us. A block grows only in the heap that
/// a new one would come from, so that growing obeys the placement too.
///
/// # Safety
/// `block` is a live block of ours with the layout `old`, and `new` has a size that is not zero.
#[inline(never)]
pub(crate) unsafe fn without_copying(
    block: *mut u8,
    old: Layout,
    new: Layout,
    target: Target,
) -> Option<NonNull<u8>> {
    let start = NonNull::new(block).filter(|_| block.addr().is_multiple_of(new.align()))?;
    let entry = heap::find(block as usize);
    let heap = entry.map_or_else(table::system, |entry| table::get(entry.heap))?;
    if let Some(entry) = entry {
        let (class, room) = (SizeClass::small(new), entry.layout().size());
        if class.is_some() || entry.class.is_some_and(SizeClass::is_small) {
            return (class == entry.class && heap.is_cached()).then_some(start);
        }
        if (room - room / 8..=room).contains(&new.size()) && heap.is_cached() {
            return Some(start);
        }
        if (room..=WORTH_ROOM).contains(&new.size()) {
            return None;
        }
    }
    let resize = || match entry {
        Some(entry) => {
            // SAFETY: the block is not small, so it is an extent, and this is its entry.
            unsafe {
                heap.store().resize(start, entry.layout(), Extent::new(new, AllocHint::Growing)?)
            }
            .then_some(start)
        }
        None if old.align() != new.align() => None,
        // SAFETY: a block that is not on the map is the system's.
        None => unsafe { system::reallocate(heap.store().quotas, block, old, new.size()) },
    };
    sys::abort_on_panic(|| {
        let mut thread = ReentryGuard::enter()?;
        let wanted = route::heap_for(&mut thread, start::started()?, target, new.size())?;
        let is_home = wanted.id() == heap.id() || heap.key.role == Role::Sampled(wanted.id());
        (is_home || new.size() <= old.size()).then_some(())?;
        let resized =
            watched::resize(&thread, heap, block as usize, (old.size(), new.size()), resize);
        reclaim::after_allocation(heap, new.size().saturating_sub(old.size()));
        resized
    })
}

/// A larger block with room to grow, and the first `size` bytes of `block` in it.
///
/// # Safety
/// `block` is a live block of ours, and it and `new` hold `size` bytes. After a success its
/// contents are not used again.
#[inline(never)]
pub(crate) unsafe fn roomy_copy(
    block: *mut u8,
    size: usize,
    (new, target): (Layout, Target),
    caller: &Caller,
) -> Option<NonNull<u8>> {
    let peak = PROCESS.peak();
    let moved = slow::supply(Request { layout: new, hint: AllocHint::Growing, target }, caller)?;
    let copy = |from: usize, to: usize| {
        // SAFETY: the offsets are up to `size`, and the blocks are apart.
        unsafe { block.add(from).copy_to_nonoverlapping(moved.start.as_ptr().add(from), to - from) }
    };
    let mut copied = 0;
    // Pages that were shed count as resident, so a loop that reuses them sheds only once.
    let sheds = size >= WORTH_SHEDDING && (PROCESS.peak() > peak || moved.fresh.len() >= size);
    let source = sheds.then(|| table::get(heap::find(block.addr())?.heap));
    if let Some(source) = source.flatten() {
        let first = block.addr().next_multiple_of(HUGE_PAGE) - block.addr();
        for page in (first..=size - HUGE_PAGE).step_by(HUGE_PAGE) {
            copy(copied, page + HUGE_PAGE);
            copied = page + HUGE_PAGE;
            // SAFETY: these are whole pages of the block, and have been copied.
            let discard = || unsafe {
                source.store().backend.discard(NonNull::new_unchecked(block.add(page)), HUGE_PAGE)
            };
            thread_cache::with_reentry_guard(|| sys::abort_on_panic(discard));
        }
    }
    copy(copied, size);
    Some(moved.start)
}

/// Whether a block that cannot move may stay as it is under the layout `new`, which is no larger.
/// A free goes by the address map unless its layout is small.
#[cold]
pub(crate) fn may_stay(block: *mut u8, new: Layout) -> bool {
    let is_aligned = block.addr().is_multiple_of(new.align());
    is_aligned && new.size() > SMALL_MAX && heap::find(block.addr()).is_some()
}
