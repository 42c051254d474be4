//! Changing a block's size without a copy, and the room that a growing block is given.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::route::{self, Target};
use super::{slow, start, watched};
use crate::base::quota::PROCESS;
use crate::heap::{self, Entry, HUGE_BLOCK, Origin, system};
use crate::observe::profile;
use crate::sys;
use crate::thread_cache::{ReentryGuard, SMALL_MAX, SizeClass};

/// Up to this size a growing block is copied to a cached one, which takes no lock.
pub(super) const WORTH_ROOM: usize = 64 << 10;

/// Runs `attempt` with room to spare, and then without. A block that grows in small steps is so
/// resized a logarithmic number of times; one that doubles needs no help.
pub(super) fn with_headroom<T>(
    old: usize,
    new: Layout,
    mut attempt: impl FnMut(Layout) -> Option<T>,
) -> Option<T> {
    // The system allocator has to be told the very size that it gave.
    let is_creeping = start::is_all_ours() && new.size() > old && new.size() - old < old / 2;
    // Remapping costs far less than copying.
    let headroom = new.size() / if new.size() >= HUGE_BLOCK { 32 } else { 4 };
    let roomy = Layout::from_size_align(new.size() + headroom, new.align()).ok();
    // Near a limit the room would be taken from other blocks.
    let is_affordable = |roomy: &Layout| !PROCESS.refuses(roomy.size().saturating_mul(2));
    roomy
        .filter(|_| is_creeping)
        .filter(is_affordable)
        .and_then(&mut attempt)
        .or_else(|| attempt(new))
}

/// Gives a block the layout `new` if that takes no copy by us. A block grows only in the heap that
/// a new one would come from, so that growing obeys the placement too.
///
/// # Safety
/// `block` is a live block of ours with the layout `old`, and `new` has a size that is not zero.
#[inline(never)]
pub(super) unsafe fn without_copying(
    block: *mut u8,
    old: Layout,
    new: Layout,
    target: Target,
) -> Option<NonNull<u8>> {
    let start = NonNull::new(block).filter(|_| block.addr().is_multiple_of(new.align()))?;
    let entry = heap::find(block as usize);
    let origin = Origin::of(entry)?;
    let fits =
        entry.map(Entry::size).is_some_and(|room| (room - room / 4..=room).contains(&new.size()));
    if let Some(entry) = entry {
        let (class, room, is_plain) = (SizeClass::small(new), entry.size(), !origin.has_stacks());
        if class.is_some() || entry.class.is_some_and(SizeClass::is_small) {
            return (class == entry.class && is_plain).then_some(start);
        }
        // The profiler counts a block that grows as a new one, even where it has the room.
        if fits && is_plain && !(new.size() > old.size() && profile::is_running()) {
            return Some(start);
        }
        if !fits && (room..=WORTH_ROOM).contains(&new.size()) {
            return None;
        }
    }
    let resize = || match origin.heap().zip(entry) {
        _ if fits => Some(start),
        Some((heap, entry)) => with_headroom(entry.size(), new, |new| {
            let (size, may_move) = (new.size().max(SMALL_MAX + 1), new.align() <= sys::page_size());
            // SAFETY: the block is not small, so it is an extent, and this is its entry.
            NonNull::new(unsafe { heap.pages.resize(block.addr(), entry.size(), size, may_move) }?
                as *mut u8)
        }),
        None if old.align() != new.align() => None,
        // SAFETY: a block that is not on the map is the system's.
        None => unsafe { system::reallocate(block, old, new.size()) },
    };
    sys::abort_on_panic(|| {
        let mut thread = ReentryGuard::enter()?;
        // Only what it grows by can need new pages, but a huge block has a heap of its own.
        let more = Layout::array::<u8>(new.size().saturating_sub(old.size())).ok()?;
        let request = if new.size() < HUGE_BLOCK { more } else { new };
        let wanted = route::origin_for(&mut thread, start::started()?, target, request)?.id();
        let is_home = wanted == origin.id() || origin.samples() == Some(wanted);
        (is_home || new.size() <= old.size()).then_some(())?;
        let resized =
            watched::resize(&thread, origin, block as usize, (old.size(), new.size()), resize);
        slow::after_allocation(&thread, new.size().saturating_sub(old.size()));
        resized
    })
}

/// Whether a block that cannot move may stay as it is under the layout `new`, which is no larger.
/// A free goes by the page map unless its layout is small.
#[cold]
pub(super) fn may_stay(block: *mut u8, new: Layout) -> bool {
    let is_aligned = block.addr().is_multiple_of(new.align());
    is_aligned && new.size() > SMALL_MAX && heap::find(block.addr()).is_some()
}
