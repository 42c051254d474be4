//! Changing a block's size where it lies.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::route::{self, Target};
use super::{start, watched};
use crate::cache::{SizeClass, Thread};
use crate::heap::{self, Extent, Role, Wish, system, table};
use crate::{reclaim, sys};

/// Up to this size a growing block is copied to a cached one, which takes no lock.
pub(super) const WORTH_ROOM: usize = 64 << 10;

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
            unsafe { heap.store().resize(start, entry.layout(), Extent::new(new, Wish::Growing)?) }
                .then_some(start)
        }
        None if old.align() != new.align() => None,
        // SAFETY: a block that is not on the map is the system's.
        None => unsafe { system::reallocate(heap.store().accounts, block, old, new.size()) },
    };
    sys::abort_on_panic(|| {
        let mut thread = Thread::enter()?;
        let wanted = route::heap_for(&mut thread, start::started()?, target, new.size())?;
        let is_home = wanted.id() == heap.id() || heap.key.role == Role::Sampled(wanted.id());
        (is_home || new.size() <= old.size()).then_some(())?;
        let resized =
            watched::resize(&thread, heap, block as usize, (old.size(), new.size()), resize);
        reclaim::after_allocation(heap);
        resized
    })
}
