//! Who is charged for a block, for the few blocks that anybody is.
//!
//! 1. A granule that has had such a block has an array of slots, one for each block that can start
//!    in it. The array is replaced only when the granule has become a slab of a smaller class, so
//!    none of its slots is in use then.
//! 2. Only a block's holder writes its slot.
//! 3. A granule with a slot in use is marked in its tag, which sends frees to the slow path. The
//!    mark outlasts the block, so a cached block that is charged again writes no shared cache line.

use core::alloc::Layout;
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::*};
use std::alloc;

use super::{Entry, GRANULE_SHIFT, Leaf, MARKED, NO_CLASS, locate};
use crate::sys::{ForkPhase, Lock};
use crate::thread_cache::{SMALL_MAX, SizeClass, with_reentry_guard};

/// Arrays are on cache lines of their own. The low bits of a link are the logarithm of the length.
const ARRAY_ALIGN: usize = 64;

/// The granules that have an array. It is held while one is replaced.
static GRANULES: Lock<Vec<usize>> = Lock::new(Vec::new());

#[derive(Clone, Copy)]
pub(crate) struct Owner {
    /// Not zero.
    pub(crate) id: usize,
    /// What the block counts for.
    pub(crate) bytes: usize,
    /// The size that was asked for.
    pub(crate) size: usize,
}

/// The block's address is 0 in a slot that is not in use.
struct Slot {
    block: AtomicUsize,
    owner: [AtomicUsize; 3],
}

impl Slot {
    #[inline]
    fn owner(&self) -> Owner {
        let [id, bytes, size] = self.owner.each_ref().map(|it| it.load(Relaxed));
        Owner { id, bytes, size }
    }
}

/// The logarithm of how many slots a granule needs, and the slot of the block at `address`.
#[inline]
fn position(address: usize, class: Option<SizeClass>) -> (usize, usize) {
    let shift = class.map_or(GRANULE_SHIFT, |class| class.size().ilog2().min(GRANULE_SHIFT));
    ((GRANULE_SHIFT - shift) as usize, (address % SMALL_MAX) >> shift)
}

/// # Safety
/// `link` is a granule's, and its array is not replaced while the result is used.
#[inline]
unsafe fn array<'a>(link: usize) -> &'a [Slot] {
    let start = ptr::with_exposed_provenance(link - link % ARRAY_ALIGN);
    match link {
        0 => &[],
        // SAFETY: `grow` made the link from an array of this length.
        _ => unsafe { core::slice::from_raw_parts(start, 1 << (link % ARRAY_ALIGN)) },
    }
}

#[inline]
fn fits(link: usize, order: usize) -> bool {
    link != 0 && link % ARRAY_ALIGN >= order
}

fn layout(order: usize) -> Option<Layout> {
    Some(Layout::array::<Slot>(1 << order).ok()?.align_to(ARRAY_ALIGN).ok()?.pad_to_align())
}

#[cold]
fn grow(leaf: &Leaf, at: usize, address: usize, order: usize) -> Option<usize> {
    with_reentry_guard(|| {
        let mut granules = GRANULES.lock();
        let old = leaf.owners[at].load(Acquire);
        if fits(old, order) {
            return Some(old);
        }
        granules.try_reserve(1).ok()?;
        // SAFETY: the layout is not empty. Zeroes are slots that are not in use.
        let start = ptr::NonNull::new(unsafe { alloc::alloc_zeroed(layout(order)?) })?;
        let link = start.as_ptr().expose_provenance() | order;
        leaf.owners[at].store(link, Release);
        match old {
            0 => granules.push(address),
            // SAFETY: it was allocated above with this layout, and by rule 1 nobody is using it.
            _ => unsafe {
                let start = ptr::with_exposed_provenance_mut(old - old % ARRAY_ALIGN);
                alloc::dealloc(start, layout(old % ARRAY_ALIGN)?);
            },
        }
        Some(link)
    })
}

/// Notes the owner of a block on the map, which the caller holds. It fails without memory.
#[inline]
pub(crate) fn set(address: usize, owner: Owner) -> Option<()> {
    let (leaf, at) = locate(address)?;
    let tag = Some(leaf.tags[at].load(Relaxed)).filter(|&tag| tag != 0)?;
    let (order, index) = position(address, SizeClass::from_index((tag & NO_CLASS) as usize));
    let link = Some(leaf.owners[at].load(Acquire)).filter(|&link| fits(link, order));
    let link = link.or_else(|| grow(leaf, at, address, order))?;
    // SAFETY: by rule 1 an array that fits is not replaced while the caller holds its block.
    let slot = unsafe { array(link) }.get(index)?;
    let values = [owner.id, owner.bytes, owner.size];
    slot.owner.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
    slot.block.store(address, Relaxed);
    if tag & MARKED == 0 {
        leaf.tags[at].store(tag | MARKED, Release);
    }
    Some(())
}

/// Removes the owner of a block that the caller holds, and whose entry this is.
#[inline]
pub(crate) fn take(address: usize, entry: Entry) -> Option<Owner> {
    let (leaf, at) = locate(address).filter(|_| entry.is_marked)?;
    let (order, index) = position(address, entry.class);
    let link = Some(leaf.owners[at].load(Acquire)).filter(|&link| fits(link, order))?;
    // SAFETY: by rule 1 an array that fits is not replaced while the caller holds its block.
    let slot = unsafe { array(link) }.get(index)?;
    if slot.block.load(Relaxed) == address {
        slot.block.store(0, Relaxed);
        return Some(slot.owner());
    }
    // An extent has its tag to itself, and is back in use without an owner.
    if !entry.class.is_some_and(SizeClass::is_small) {
        leaf.tags[at].fetch_and(!MARKED, Relaxed);
    }
    None
}

/// Visits each block that has an owner. One that changes hands meanwhile may have mixed figures.
/// The caller is behind the re-entry guard.
pub(crate) fn for_each(mut visit: impl FnMut(usize, Owner)) {
    let granules = GRANULES.lock();
    for (leaf, at) in granules.iter().copied().filter_map(locate) {
        // SAFETY: arrays are replaced only under the lock that we hold.
        for slot in unsafe { array(leaf.owners[at].load(Acquire)) } {
            if let block @ 1.. = slot.block.load(Relaxed) {
                visit(block, slot.owner());
            }
        }
    }
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe { phase.apply(&GRANULES) }
}
