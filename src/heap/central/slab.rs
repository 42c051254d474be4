//! A run of equal small blocks. Which are free is kept in a bitmap outside the run, so a free block
//! is never touched, blocks go out in address order, and any free page can be released.
//!
//! A record belongs to one free list for life. Everything but `start` and `group` is read and
//! written only under that free list's lock.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use crate::heap::page_map;
use crate::thread_cache::{MetadataArena, SMALL_MAX, SizeClass};

const SMALLEST_SLAB: usize = 64 << 10;
const FEWEST_BLOCKS: usize = 4;
/// `released` has a bit for each of these, whatever the page size.
const PIECE: usize = 4096;
const LARGEST_SLAB: usize = PIECE * u64::BITS as usize;

/// The shape of a class's slabs.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) size: usize,
    pub(super) blocks: u32,
    pub(super) block_size: usize,
    /// Divides an offset by the block size, exactly for offsets of blocks.
    reciprocal: u64,
}

impl Shape {
    pub(super) fn of(class: SizeClass) -> &'static Self {
        static SHAPES: [Shape; SizeClass::SMALL_COUNT] = {
            let mut shapes = [Shape::fitting(SMALL_MAX); SizeClass::SMALL_COUNT];
            let mut at = 0;
            while at < shapes.len() {
                shapes[at] = Shape::fitting(SizeClass::from_index(at).unwrap().size());
                at += 1;
            }
            shapes
        };
        &SHAPES[class.index() % SizeClass::SMALL_COUNT]
    }

    /// The smallest slab that wastes no more than a 32nd, or else the one that wastes least.
    const fn fitting(block_size: usize) -> Self {
        let (mut size, mut candidate) = (LARGEST_SLAB, LARGEST_SLAB);
        while candidate >= SMALLEST_SLAB && candidate / block_size >= FEWEST_BLOCKS {
            let waste = candidate % block_size;
            let wastes_less =
                waste * (size / SMALL_MAX) <= size % block_size * (candidate / SMALL_MAX);
            if waste * 32 <= candidate || wastes_less {
                size = candidate;
            }
            candidate -= SMALL_MAX;
        }
        let reciprocal = (1u64 << 32).div_ceil(block_size as u64);
        Self { size, blocks: (size / block_size) as u32, block_size, reciprocal }
    }

    pub(super) fn layout(&self) -> Layout {
        // SAFETY: the size is small and the alignment a power of two.
        unsafe { Layout::from_size_align_unchecked(self.size, SMALL_MAX) }
    }

    #[inline(always)]
    fn index_of(&self, offset: usize) -> usize {
        ((offset as u64).wrapping_mul(self.reciprocal) >> 32) as usize
    }

    fn words(&self) -> usize {
        self.blocks.div_ceil(u64::BITS) as usize
    }

    fn record_size(&self) -> usize {
        size_of::<Header>() + self.words() * size_of::<u64>()
    }
}

/// Where a slab is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// In no list: it has no free block.
    Full,
    /// In the free list's list of slabs that have changed since they were last swept.
    Recent,
    /// In no list: its free pages are being released.
    Sweeping,
    /// In the free list's list of swept slabs.
    Swept,
}

#[repr(C)]
struct Header {
    start: usize,
    group: u8,
    state: State,
}

/// The part of a record that changes.
pub(super) struct State {
    pub(super) newer: Option<Slab>,
    pub(super) older: Option<Slab>,
    pub(super) place: Place,
    /// The free list's tick when a block last came or went.
    pub(super) touched: u16,
    pub(super) free: u32,
    /// The pieces whose pages have been released.
    released: u64,
}

/// A slab's record: a header, then the bitmap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Slab(NonNull<Header>);

// SAFETY: a record is reached only through its free list's lock, or for its constant fields.
unsafe impl Send for Slab {}

impl Slab {
    /// A record for a slab at `start` with every block free.
    pub(super) fn new(
        start: usize,
        shape: &Shape,
        group: usize,
        meta: &MetadataArena,
    ) -> Option<Self> {
        let slab = Self(meta.allocate(shape.record_size())?.cast());
        let (newer, older, place, free) = (None, None, Place::Full, shape.blocks);
        let state = State { newer, older, place, touched: 0, free, released: 0 };
        // SAFETY: the record is ours alone, and fits the header and the bitmap.
        let bitmap = unsafe {
            slab.0.write(Header { start, group: group as u8, state });
            slab.bitmap(shape)
        };
        bitmap.fill(u64::MAX);
        bitmap[shape.words() - 1] >>= shape.blocks.wrapping_neg() % u64::BITS;
        Some(slab)
    }

    /// # Safety
    /// `new` made the record with this shape and `meta`, and nothing refers to it any more.
    pub(super) unsafe fn destroy(self, shape: &Shape, meta: &MetadataArena) {
        // SAFETY: `new` took the record from `meta` with this size, and it is unused.
        unsafe { meta.deallocate(self.0.cast(), shape.record_size()) }
    }

    /// # Safety
    /// `block` is a small block of ours that is not free in its slab.
    #[inline(always)]
    pub(super) unsafe fn holding(block: usize) -> Self {
        // SAFETY: the slab is on the map for as long as the block is out.
        Self(unsafe { NonNull::new_unchecked(page_map::slab_record(block) as *mut Header) })
    }

    pub(super) fn record(self) -> usize {
        self.0.as_ptr() as usize
    }

    #[inline(always)]
    pub(super) fn start(self) -> usize {
        // SAFETY: a `Slab` is used only while its record lives, and this field never changes.
        unsafe { (*self.0.as_ptr()).start }
    }

    #[inline(always)]
    pub(super) fn group(self) -> usize {
        // SAFETY: as in `start`.
        unsafe { (*self.0.as_ptr()).group.into() }
    }

    /// # Safety
    /// The caller holds the free list's lock, and no other reference to this state.
    #[inline(always)]
    pub(super) unsafe fn state<'a>(self) -> &'a mut State {
        // SAFETY: the lock makes this the only reference.
        unsafe { &mut (*self.0.as_ptr()).state }
    }

    #[inline(always)]
    unsafe fn bitmap<'a>(self, shape: &Shape) -> &'a mut [u64] {
        // SAFETY: the bitmap follows the header; the caller holds the lock, as for `state`.
        unsafe { core::slice::from_raw_parts_mut(self.0.add(1).cast().as_ptr(), shape.words()) }
    }

    /// Takes the lowest free blocks, as many as fit, and writes them from the end of `blocks` down.
    /// Returns how many, and how many released bytes are in use again.
    ///
    /// # Safety
    /// As [`Self::state`], and `shape` is the slab's.
    #[inline]
    pub(super) unsafe fn allocate(self, shape: &Shape, blocks: &mut [usize]) -> (usize, usize) {
        // SAFETY: the caller holds the lock, and the shape gives the bitmap's length.
        let (state, bitmap) = unsafe { (self.state(), self.bitmap(shape)) };
        let count = blocks.len().min(state.free as usize);
        let skipped = blocks.len() - count;
        let mut unfilled = &mut blocks[skipped..];
        let mut first = self.start();
        for word in bitmap {
            if *word == u64::MAX
                && let Some((rest, run)) = unfilled.split_last_chunk_mut::<64>()
            {
                let addresses = (0..).map(|index| first + index * shape.block_size);
                run.iter_mut().rev().zip(addresses).for_each(|(slot, block)| *slot = block);
                let left = rest.len();
                (*word, unfilled) = (0, &mut unfilled[..left]);
            }
            let mut bits = *word;
            while bits != 0
                && let Some(slot) = unfilled.split_off_last_mut()
            {
                *slot = first + bits.trailing_zeros() as usize * shape.block_size;
                bits &= bits - 1;
            }
            *word = bits;
            if unfilled.is_empty() {
                break;
            }
            first += u64::BITS as usize * shape.block_size;
        }
        state.free -= count as u32;
        let mut reused = 0;
        if state.released != 0 && count > 0 {
            let end = blocks[skipped] + shape.block_size - self.start();
            reused = state.released & pieces(0..end.next_multiple_of(PIECE));
            state.released &= !reused;
        }
        (count, reused.count_ones() as usize * PIECE)
    }

    /// Marks free the first of `blocks` and those after it that are this slab's. Returns how many.
    ///
    /// # Safety
    /// As [`Self::allocate`]; the caller gives up the blocks, and the first is this slab's.
    #[inline(always)]
    pub(super) unsafe fn deallocate(self, shape: &Shape, blocks: &[usize]) -> usize {
        // SAFETY: the caller holds the lock, and the shape gives the bitmap's length.
        let (state, bitmap) = unsafe { (self.state(), self.bitmap(shape)) };
        let start = self.start();
        let offsets = blocks.iter().map(|block| block.wrapping_sub(start));
        let mut count = 0;
        for offset in offsets.take_while(|&offset| offset < shape.size) {
            let index = shape.index_of(offset);
            // SAFETY: the offset is that of one of the slab's blocks.
            let word = unsafe { bitmap.get_unchecked_mut(index / 64) };
            if *word >> (index % 64) & 1 == 1 {
                crate::sys::die(format_args!("double free: {:#x} is free already", start + offset));
            }
            *word |= 1 << (index % 64);
            count += 1;
        }
        state.free += count as u32;
        count
    }

    /// The pieces of those pages that hold only free blocks and have not been released.
    ///
    /// # Safety
    /// As [`Self::allocate`].
    pub(super) unsafe fn releasable(self, shape: &Shape, page: usize) -> Pieces {
        // SAFETY: the caller holds the lock, and the shape gives the bitmap's length.
        let (state, bitmap) = unsafe { (self.state(), self.bitmap(shape)) };
        let is_free = |bytes: &Range<usize>| {
            let end = bytes.end.div_ceil(shape.block_size).min(shape.blocks as usize);
            (bytes.start / shape.block_size..end).all(|at| bitmap[at / 64] >> (at % 64) & 1 == 1)
        };
        let first_page = self.start().next_multiple_of(page) - self.start();
        let pages = (first_page..).step_by(page).map(|offset| offset..offset + page);
        let free = pages.take_while(|bytes| bytes.end <= shape.size).filter(is_free).map(pieces);
        Pieces(free.filter(|page| page & !state.released != 0).fold(0, |all, page| all | page))
    }
}

impl State {
    /// Returns how many more bytes are now released.
    pub(super) fn mark_released(&mut self, bytes: Range<usize>) -> usize {
        let before = self.released_bytes();
        self.released |= pieces(bytes);
        self.released_bytes() - before
    }

    pub(super) fn released_bytes(&self) -> usize {
        self.released.count_ones() as usize * PIECE
    }
}

/// The mask of a range of whole pieces that is not empty.
fn pieces(bytes: Range<usize>) -> u64 {
    u64::MAX >> (u64::BITS as usize - bytes.len() / PIECE) << (bytes.start / PIECE)
}

/// Parts of a slab. It yields each run of them as a range of offsets.
pub(super) struct Pieces(u64);

impl Iterator for Pieces {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        let first = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
        let run = first * PIECE..(first + (self.0 >> first).trailing_ones() as usize) * PIECE;
        self.0 &= !pieces(run.clone());
        Some(run)
    }
}
