//! The page map: from an address to the heap that supplied it. A miss means the system allocator.
//!
//! There is an entry per 32 KiB. A slab covers its granules whole. Any other block is larger than
//! a granule, so at most one starts in each, and only that granule has an entry. Whoever holds a
//! block got it after its entry was written.

pub(crate) mod owners;

use core::alloc::Layout;
use core::cell::UnsafeCell;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::*;

use allocator_api2::alloc::Allocator;

use crate::sys::Pages;
use crate::sys::sync::{AtomicPtr, AtomicU32, AtomicUsize};
use crate::thread_cache::{EXTENT_ALIGN, EXTENT_UNIT, HeapId, OwnedCache, SMALL_MAX, SizeClass};
use crate::toolkit::chunks::ChunkId;

const GRANULE_SHIFT: u32 = SMALL_MAX.ilog2();
const LEAF_SHIFT: u32 = ADDRESS_BITS * 2 / 3;
const LEAF_LEN: usize = 1 << (LEAF_SHIFT - GRANULE_SHIFT);
/// The kernel gives out no higher address unless it is asked for one.
pub(crate) const ADDRESS_BITS: u32 = if usize::BITS < 48 { usize::BITS } else { 48 };
pub(crate) const LAST_ADDRESS: usize = usize::MAX >> (usize::BITS - ADDRESS_BITS);

const CLASS_BITS: u32 = 8;
const NO_CLASS: u32 = (1 << CLASS_BITS) - 1;
/// In a tag, above the heap: a block here may have an owner. [`class_in`] then finds no class.
const MARKED: u32 = 1 << (CLASS_BITS + u16::BITS);

struct Leaf {
    /// The heap above the class. They are apart from `words` because C's `free` reads only them.
    tags: [AtomicU32; LEAF_LEN],
    /// A slab's record, or an extent's size plus its offset in the granule in [`EXTENT_ALIGN`]s.
    words: [AtomicUsize; LEAF_LEN],
    /// Only the holder of the slab or extent that starts in the granule uses this.
    homes: [UnsafeCell<Home>; LEAF_LEN],
    /// The links to the arrays of [`owners`].
    owners: [AtomicUsize; LEAF_LEN],
}

/// Where a slab or an extent goes when it is freed.
#[derive(Clone, Copy)]
pub(super) struct Home {
    pub(super) shard: u8,
    pub(super) chunk: ChunkId,
}

static ROOT: [AtomicPtr<Leaf>; 1 << (ADDRESS_BITS - LEAF_SHIFT)] =
    [const { AtomicPtr::new(ptr::null_mut()) }; _];

/// What is known about a block.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) heap: HeapId,
    /// None for a large block.
    pub(crate) class: Option<SizeClass>,
    /// Whether it may have an owner.
    pub(crate) is_marked: bool,
    word: usize,
}

impl Entry {
    /// The block's whole size.
    #[inline]
    pub(crate) fn size(self) -> usize {
        match self.class {
            Some(class) if class.is_small() => class.size(),
            _ => self.word / EXTENT_UNIT * EXTENT_UNIT,
        }
    }
}

#[inline(always)]
fn locate(address: usize) -> Option<(&'static Leaf, usize)> {
    let leaf = ROOT.get(address >> LEAF_SHIFT)?.load(Acquire);
    // SAFETY: leaves are never freed.
    Some((unsafe { leaf.as_ref() }?, index_in_leaf(address)))
}

#[inline(always)]
fn index_in_leaf(address: usize) -> usize {
    (address >> GRANULE_SHIFT) % LEAF_LEN
}

fn offset_bits(address: usize) -> usize {
    address % SMALL_MAX / EXTENT_ALIGN
}

/// The entry of the block that starts at `address`, or of the slab that holds it.
#[inline(always)]
pub(crate) fn find(address: usize) -> Option<Entry> {
    let (leaf, at) = locate(address)?;
    // The order keeps a new tag from pairing with an old word.
    let (tag, word) = (leaf.tags[at].load(Acquire), leaf.words[at].load(Relaxed));
    let class = SizeClass::from_index((tag & NO_CLASS) as usize);
    // A block of the system allocator can share a granule with the start of one of ours.
    let starts_here =
        address.is_multiple_of(EXTENT_ALIGN) && word % EXTENT_UNIT == offset_bits(address);
    let is_ours = tag != 0 && (class.is_some_and(SizeClass::is_small) || starts_here);
    let (heap, is_marked) = (HeapId((tag >> CLASS_BITS) as u16), tag & MARKED != 0);
    is_ours.then_some(Entry { heap, class, is_marked, word })
}

/// The class of one of our blocks, if it has one, is of the heap of `cache` and is not marked.
#[inline(always)]
pub(crate) fn class_in(cache: OwnedCache, address: usize) -> Option<SizeClass> {
    // A predicted branch takes the root's load out of the chain from one free to the next allocation.
    let (leaf, at) = if address >> LEAF_SHIFT == cache.lookup_hint.number.load(Relaxed) {
        // SAFETY: `set_lookup_hint` wrote the two words together, and leaves are never freed.
        (
            unsafe { &*(cache.lookup_hint.address.load(Relaxed) as *const Leaf) },
            index_in_leaf(address),
        )
    } else {
        core::hint::cold_path();
        locate(address)?
    };
    let tag = leaf.tags[at].load(Relaxed) ^ (u32::from(cache.heap.0) << CLASS_BITS);
    SizeClass::from_index(tag as usize)
}

/// Tells a real cache where the entries near `address` are.
#[inline]
pub(crate) fn set_lookup_hint(cache: OwnedCache, address: usize) {
    let is_known = address >> LEAF_SHIFT == cache.lookup_hint.number.load(Relaxed);
    if !is_known && let Some((leaf, _)) = locate(address) {
        cache.lookup_hint.number.store(address >> LEAF_SHIFT, Relaxed);
        cache.lookup_hint.address.store(ptr::from_ref(leaf) as usize, Relaxed);
    }
}

/// The record of the slab that holds a small block.
#[inline(always)]
pub(super) fn slab_record(address: usize) -> usize {
    locate(address).map_or(0, |(leaf, at)| leaf.words[at].load(Relaxed))
}

/// A leaf that is not in the map yet.
pub(super) struct SpareLeaf(NonNull<u8>);

// SAFETY: it owns its pages.
unsafe impl Send for SpareLeaf {}

impl SpareLeaf {
    pub(super) fn new() -> Option<Self> {
        Some(Self(Pages.allocate_zeroed(Layout::new::<Leaf>()).ok()?.cast()))
    }
}

impl Drop for SpareLeaf {
    fn drop(&mut self) {
        // SAFETY: `new` allocated the pages like this, and nobody has seen them.
        unsafe { Pages.deallocate(self.0, Layout::new::<Leaf>()) };
    }
}

/// Makes sure that `address` can have an entry, with a leaf from `spare` if it needs one.
#[inline]
pub(super) fn prepare(address: usize, spare: impl FnOnce() -> Option<SpareLeaf>) -> Option<()> {
    let link = ROOT.get(address >> LEAF_SHIFT)?;
    if link.load(Acquire).is_null() {
        let leaf = spare()?;
        if link.compare_exchange(ptr::null_mut(), leaf.0.as_ptr().cast(), AcqRel, Acquire).is_ok() {
            core::mem::forget(leaf);
        }
    }
    Some(())
}

/// # Safety
/// The caller holds the slab or extent that starts at `address`, which has been prepared.
#[inline]
pub(super) unsafe fn set_home(address: usize, home: Home) {
    // SAFETY: no other slab or extent starts in this granule, so the cell is the caller's.
    locate(address).inspect(|(leaf, at)| unsafe { leaf.homes[*at].get().write(home) });
}

/// # Safety
/// As [`set_home`], which has been called for it.
#[inline]
pub(super) unsafe fn home(address: usize) -> Option<Home> {
    // SAFETY: no other slab or extent starts in this granule, so the cell is the caller's.
    locate(address).map(|(leaf, at)| unsafe { leaf.homes[at].get().read() })
}

#[inline]
fn write(address: usize, tag: u32, word: usize) {
    if let Some((leaf, at)) = locate(address) {
        leaf.words[at].store(word, Relaxed);
        leaf.tags[at].store(tag, Release);
    }
}

fn tag(heap: HeapId, class: Option<SizeClass>) -> u32 {
    u32::from(heap.0) << CLASS_BITS | class.map_or(NO_CLASS, |class| class.index() as u32)
}

pub(super) fn record_slab(
    start: usize,
    size: usize,
    heap: HeapId,
    class: SizeClass,
    record: usize,
) {
    (start..start + size)
        .step_by(SMALL_MAX)
        .for_each(|at| write(at, tag(heap, Some(class)), record));
}

#[inline]
pub(super) fn record_extent(start: usize, size: usize, heap: HeapId, class: Option<SizeClass>) {
    write(start, tag(heap, class), size | offset_bits(start));
}

/// Removes the entries of the granules that start in a range, before the memory can be reused.
#[inline]
pub(super) fn erase(start: usize, size: usize) {
    for (leaf, at) in (start..start + size).step_by(SMALL_MAX).filter_map(locate) {
        leaf.tags[at].store(0, Relaxed);
    }
}

/// Removes an extent's entry, and gives its size and home. `None` if it has no entry.
///
/// # Safety
/// The caller holds the extent that starts at `address`, if there is one.
#[inline(always)]
pub(super) unsafe fn take_extent(address: usize) -> Option<(usize, Home)> {
    let (leaf, at) = locate(address).filter(|(leaf, at)| leaf.tags[*at].load(Relaxed) != 0)?;
    leaf.tags[at].store(0, Relaxed);
    let size = leaf.words[at].load(Relaxed) / EXTENT_UNIT * EXTENT_UNIT;
    // SAFETY: no other slab or extent starts in this granule, so the cell is the caller's.
    Some((size, unsafe { leaf.homes[at].get().read() }))
}

/// The start of the extent that starts in the granule of `address`, if the granule has no slab.
pub(super) fn extent_in_granule(address: usize) -> Option<usize> {
    let (leaf, at) = locate(address)?;
    let start =
        address / SMALL_MAX * SMALL_MAX + leaf.words[at].load(Relaxed) % EXTENT_UNIT * EXTENT_ALIGN;
    find(start).filter(|entry| !entry.class.is_some_and(SizeClass::is_small)).map(|_| start)
}
