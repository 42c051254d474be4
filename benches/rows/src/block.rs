//! An owned block of any size, with as little around the allocator's calls as safety allows.
//!
//! The first word of a block always holds its tag. The rest is written only by `touch`, one word
//! per page: that pays for every page fault without timing the memory bus.

use std::alloc::{Layout, handle_alloc_error};
use std::ptr::NonNull;

use allocator_api2::alloc::{Allocator, Global};
use fastrand::Rng;

use crate::Checksum;
use crate::sizes::Sizes;

/// The stride of `touch`: the smallest page size in use.
pub const PAGE: usize = 4096;
pub const CACHE_LINE: usize = 64;
const WORD: usize = size_of::<u64>();

pub struct Block<A: Allocator = Global, const ALIGN: usize = WORD> {
    start: NonNull<u64>,
    size: u32,
    heap: A,
}

// SAFETY: a block owns its memory, like a `Box`.
unsafe impl<A: Allocator + Send, const ALIGN: usize> Send for Block<A, ALIGN> {}

impl<const ALIGN: usize> Block<Global, ALIGN> {
    /// A block with every page written.
    pub fn touched(size: usize, tag: u64) -> Self {
        let mut block = Self::new_in(size, tag, Global);
        block.touch(tag);
        block
    }
}

impl<A: Allocator, const ALIGN: usize> Block<A, ALIGN> {
    #[inline(always)]
    pub fn new_in(size: usize, tag: u64, heap: A) -> Self {
        let size = size as u32;
        assert!(size as usize >= WORD);
        let layout = Self::layout(size);
        let Ok(memory) = heap.allocate(layout) else { handle_alloc_error(layout) };
        let start = memory.cast::<u64>();
        // SAFETY: the block is at least a word long and aligned. The write is volatile so that the
        // compiler cannot remove the allocation.
        unsafe { start.write_volatile(tag) };
        Self { start, size, heap }
    }

    #[inline(always)]
    fn layout(size: u32) -> Layout {
        const { assert!(ALIGN >= WORD) };
        Layout::from_size_align(size as usize, ALIGN).expect("a valid alignment")
    }

    pub fn size(&self) -> usize {
        self.size as usize
    }

    pub fn address(&self) -> *const u64 {
        self.start.as_ptr()
    }

    #[inline(always)]
    pub fn tag(&self) -> u64 {
        // SAFETY: the first word was written when the block was made.
        unsafe { self.start.read_volatile() }
    }

    /// Writes `tag` to one word of each page, the first word included.
    pub fn touch(&mut self, tag: u64) {
        for offset in page_offsets(self.size() - WORD + 1) {
            // SAFETY: the offset is a multiple of a word and at least a word short of the end.
            unsafe { self.start.byte_add(offset).write_volatile(tag) };
        }
    }
}

impl<A: Allocator, const ALIGN: usize> Drop for Block<A, ALIGN> {
    #[inline(always)]
    fn drop(&mut self) {
        let layout = Self::layout(self.size);
        // SAFETY: this heap gave out the block, with this layout.
        unsafe { self.heap.deallocate(self.start.cast(), layout) };
    }
}

/// One offset in each page below `end`. Each is on another cache line of its page: at a plain
/// stride all would compete for one cache set.
pub fn page_offsets(end: usize) -> impl Iterator<Item = usize> {
    (0..).map(|page| page * PAGE + page * CACHE_LINE % PAGE).take_while(move |&offset| offset < end)
}

/// The checksum of the blocks' tags.
pub fn tags<'a, A: Allocator + 'a, const ALIGN: usize>(
    blocks: impl IntoIterator<Item = &'a Block<A, ALIGN>>,
) -> Checksum {
    let mut sum = Checksum::default();
    blocks.into_iter().for_each(|block| sum.add(block.tag()));
    sum
}

/// Written blocks of random sizes, `bytes` in all.
pub fn blocks_of(sizes: &Sizes, bytes: usize) -> Vec<Block> {
    let (mut rng, mut blocks, mut total) = (Rng::with_seed(1), Vec::new(), 0);
    while total < bytes {
        let random = rng.u64(..);
        total += sizes.pick(random);
        blocks.push(Block::touched(sizes.pick(random), random));
    }
    blocks
}
