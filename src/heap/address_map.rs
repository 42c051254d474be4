//! From an address to the heap that supplied it. A miss means the system allocator.
//!
//! There is an entry per 32 KiB. A slab covers its granules whole. Any other block is larger than
//! a granule, so at most one starts in each, and only that granule has an entry. Whoever holds a
//! block got it after its entry was written.

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::*;

use allocator_api2::alloc::Allocator;

use super::slab::{Shape, Slab};
use crate::sys::Pages;
use crate::sys::sync::{AtomicPtr, AtomicU32, AtomicUsize};
use crate::thread_cache::{EXTENT_ALIGN, HeapId, OwnedCache, SMALL_MAX, SizeClass};

const GRANULE_SHIFT: u32 = SMALL_MAX.ilog2();
const LEAF_SHIFT: u32 = ADDRESS_BITS * 2 / 3;
const LEAF_LEN: usize = 1 << (LEAF_SHIFT - GRANULE_SHIFT);
/// The kernel gives out no higher address unless it is asked for one.
pub(crate) const ADDRESS_BITS: u32 = if usize::BITS < 48 { usize::BITS } else { 48 };
pub(crate) const LAST_ADDRESS: usize = usize::MAX >> (usize::BITS - ADDRESS_BITS);

const CLASS_BITS: u32 = 8;
const NO_CLASS: u32 = (1 << CLASS_BITS) - 1;
/// An extent's word is its size, above its offset in the granule, above the log of its alignment.
const ALIGN_BITS: u32 = 6;

struct Leaf {
    /// The heap above the class. They are apart from `words` because C's `free` reads only them.
    tags: [AtomicU32; LEAF_LEN],
    words: [AtomicUsize; LEAF_LEN],
}

static ROOT: [AtomicPtr<Leaf>; 1 << (ADDRESS_BITS - LEAF_SHIFT)] =
    [const { AtomicPtr::new(ptr::null_mut()) }; _];

/// What is known about a block.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) heap: HeapId,
    /// None for a large block.
    pub(crate) class: Option<SizeClass>,
    word: usize,
}

impl Entry {
    /// Whether a block starts at `address`, for which [`find`] has given this entry.
    #[inline]
    pub(crate) fn starts_at(self, address: usize) -> bool {
        let Some(class) = self.class.filter(|class| class.is_small()) else { return true };
        // SAFETY: a slab is on the map.
        Shape::of(class)
            .has_block_at(address.wrapping_sub(unsafe { Slab::holding(address) }.start()))
    }

    /// The block's whole size, with the alignment that its back end was asked for.
    pub(crate) fn layout(self) -> Layout {
        let (size, align) = match self.class {
            Some(class) if class.is_small() => (class.size(), 1),
            _ => (self.word & !(EXTENT_ALIGN - 1), 1 << (self.word % (1 << ALIGN_BITS))),
        };
        // SAFETY: `record_extent` took these from a layout, and class sizes are small.
        unsafe { Layout::from_size_align_unchecked(size, align) }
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
    (address % SMALL_MAX / EXTENT_ALIGN) << ALIGN_BITS
}

/// The entry of the block that starts at `address`, or of the slab that holds it.
#[inline]
pub(crate) fn find(address: usize) -> Option<Entry> {
    let (leaf, at) = locate(address)?;
    // The order keeps a new tag from pairing with an old word.
    let (tag, word) = (leaf.tags[at].load(Acquire), leaf.words[at].load(Relaxed));
    let class = SizeClass::from_index((tag & NO_CLASS) as usize);
    // A block of the system allocator can share a granule with the start of one of ours.
    let starts_here = address.is_multiple_of(EXTENT_ALIGN)
        && (word % EXTENT_ALIGN) >> ALIGN_BITS << ALIGN_BITS == offset_bits(address);
    let is_ours = tag != 0 && (class.is_some_and(SizeClass::is_small) || starts_here);
    is_ours.then_some(Entry { heap: HeapId((tag >> CLASS_BITS) as u16), class, word })
}

/// The class of one of our blocks, if it has one and is of the heap of `cache`.
#[inline(always)]
pub(crate) fn class_in(cache: OwnedCache, address: usize) -> Option<SizeClass> {
    // A predicted branch takes the root's load out of the chain from one free to the next allocation.
    let (leaf, at) = if address >> LEAF_SHIFT == cache.leaf.number.load(Relaxed) {
        // SAFETY: `teach_leaf` wrote the two words together, and leaves are never freed.
        (unsafe { &*(cache.leaf.address.load(Relaxed) as *const Leaf) }, index_in_leaf(address))
    } else {
        core::hint::cold_path();
        locate(address)?
    };
    let tag = leaf.tags[at].load(Relaxed) ^ (u32::from(cache.heap.0) << CLASS_BITS);
    SizeClass::from_index(tag as usize)
}

/// Tells a real cache where the entries near `address` are.
#[inline]
pub(crate) fn teach_leaf(cache: OwnedCache, address: usize) {
    let is_known = address >> LEAF_SHIFT == cache.leaf.number.load(Relaxed);
    if !is_known && let Some((leaf, _)) = locate(address) {
        cache.leaf.number.store(address >> LEAF_SHIFT, Relaxed);
        cache.leaf.address.store(ptr::from_ref(leaf) as usize, Relaxed);
    }
}

/// The record of the slab that holds a small block.
#[inline(always)]
pub(super) fn slab_record(address: usize) -> usize {
    locate(address).map_or(0, |(leaf, at)| leaf.words[at].load(Relaxed))
}

/// Makes sure that `address` can have an entry.
pub(super) fn prepare(address: usize) -> Option<()> {
    let link = ROOT.get(address >> LEAF_SHIFT)?;
    if link.load(Acquire).is_null() {
        let leaf: NonNull<u8> = Pages.allocate_zeroed(Layout::new::<Leaf>()).ok()?.cast();
        if link.compare_exchange(ptr::null_mut(), leaf.as_ptr().cast(), AcqRel, Acquire).is_err() {
            // SAFETY: another thread's leaf won, and nobody has seen this one.
            unsafe { Pages.deallocate(leaf, Layout::new::<Leaf>()) };
        }
    }
    Some(())
}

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

pub(super) fn record_extent(start: usize, layout: Layout, heap: HeapId, class: Option<SizeClass>) {
    let word = layout.size() | offset_bits(start) | layout.align().ilog2() as usize;
    write(start, tag(heap, class), word);
}

/// Removes the entries of the granules that start in a range, before the memory can be reused.
pub(super) fn erase(start: usize, size: usize) {
    for (leaf, at) in (start..start + size).step_by(SMALL_MAX).filter_map(locate) {
        leaf.tags[at].store(0, Relaxed);
    }
}
