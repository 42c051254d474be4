//! Blocks of the allocator under test.
//!
//! Without a global allocator of its own, Rust passes these calls straight to `malloc`, `calloc`,
//! `realloc` and `free`.

use std::alloc::{self, Layout};
use std::hint::black_box;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::time::Duration;
use std::{mem, slice, thread};

use memmap2::MmapMut;

use crate::PAGE;

pub static TRIM: OnceLock<fn()> = OnceLock::new();

/// `malloc_trim(0)` or `nodalloc::trim()`.
pub fn trim() {
    TRIM.get().unwrap()();
}

/// How long an allocator has to give back what was freed.
pub const GRACE: Duration = Duration::from_secs(3);

/// Allocates a little every 10 ms, as a server does between bursts.
pub fn light_load(time: Duration) {
    for tick in 0..time.as_millis() as usize / 10 {
        drop(Block::filled(48 + tick % 40 * 72));
        thread::sleep(Duration::from_millis(10));
    }
}

/// An allocation whose calls and writes the compiler cannot remove.
pub struct Block {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: a block owns its bytes, and any thread may free them.
unsafe impl Send for Block {}

fn layout(size: usize) -> Layout {
    assert!(size > 0);
    Layout::array::<u8>(size).unwrap()
}

impl Block {
    fn own(start: *mut u8, size: usize) -> Option<Self> {
        NonNull::new(black_box(start)).map(|start| Self { start, size })
    }

    pub fn try_new(size: usize) -> Option<Self> {
        // SAFETY: `layout` refuses a size of zero.
        Self::own(unsafe { alloc::alloc(layout(size)) }, size)
    }

    pub fn new(size: usize) -> Self {
        Self::try_new(size).unwrap_or_else(|| panic!("no block of {size} bytes"))
    }

    pub fn zeroed(size: usize) -> Self {
        // SAFETY: `layout` refuses a size of zero.
        let block = Self::own(unsafe { alloc::alloc_zeroed(layout(size)) }, size);
        block.unwrap_or_else(|| panic!("no zeroed block of {size} bytes"))
    }

    /// A block with every page written.
    pub fn filled(size: usize) -> Self {
        Self::new(size).written(0..size)
    }

    pub fn written(mut self, range: Range<usize>) -> Self {
        self.touch(range);
        self
    }

    #[must_use]
    pub fn try_resize(&mut self, size: usize) -> bool {
        // SAFETY: the block has this layout, and `layout` has checked the new size.
        let start =
            unsafe { alloc::realloc(self.start.as_ptr(), layout(self.size), layout(size).size()) };
        Self::own(start, size).map(|moved| mem::replace(self, moved).keep()).is_some()
    }

    pub fn resize(&mut self, size: usize) {
        assert!(self.try_resize(size), "a block of {} bytes cannot become {size}", self.size);
    }

    /// Leaves the block allocated for good.
    pub fn keep(self) {
        mem::forget(self);
    }

    pub fn address(&self) -> usize {
        self.start.as_ptr() as usize
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn write(&mut self, at: usize, byte: u8) {
        assert!(at < self.size);
        // SAFETY: the byte is inside the block.
        unsafe { self.start.add(at).write_volatile(byte) }
    }

    /// # Safety
    /// The byte has been written or zeroed.
    pub unsafe fn read(&self, at: usize) -> u8 {
        assert!(at < self.size);
        // SAFETY: the byte is inside the block, and initialised.
        unsafe { self.start.add(at).read_volatile() }
    }

    /// Writes to every page of the range.
    pub fn touch(&mut self, range: Range<usize>) {
        range.clone().step_by(PAGE).chain(range.last()).for_each(|at| self.write(at, 1));
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), layout(self.size)) }
    }
}

/// A list of blocks that lives outside the heap, so that it does not change what is measured.
pub struct Blocks {
    slots: MmapMut,
    len: usize,
}

impl Blocks {
    pub fn from_fn(len: usize, mut make: impl FnMut(usize) -> Block) -> Self {
        let mut slots = MmapMut::map_anon(len.max(1) * size_of::<Block>()).unwrap();
        let first = slots.as_mut_ptr().cast::<Block>();
        // SAFETY: the mapping is aligned to a page, and has room for `len` blocks.
        (0..len).for_each(|at| unsafe { first.add(at).write(make(at)) });
        Self { slots, len }
    }

    /// Filled blocks of `size` bytes, `total` bytes in all.
    pub fn filled(total: usize, size: usize) -> Self {
        Self::from_fn(total / size, |_| Block::filled(size))
    }

    /// Frees the blocks in order, but leaves every `period`th allocated for good.
    pub fn keep_one_in(mut self, period: usize) {
        self.free_where(|at| (at + 1) % period != 0);
    }

    fn free_where(&mut self, is_freed: impl Fn(usize) -> bool) {
        let first = self.as_mut_ptr();
        for at in (0..mem::take(&mut self.len)).filter(|&at| is_freed(at)) {
            // SAFETY: the slot holds a block, which the emptied list no longer shows.
            unsafe { first.add(at).drop_in_place() }
        }
    }
}

impl Deref for Blocks {
    type Target = [Block];

    fn deref(&self) -> &[Block] {
        // SAFETY: the first `len` slots hold blocks.
        unsafe { slice::from_raw_parts(self.slots.as_ptr().cast(), self.len) }
    }
}

impl DerefMut for Blocks {
    fn deref_mut(&mut self) -> &mut [Block] {
        // SAFETY: the first `len` slots hold blocks, and the list is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.slots.as_mut_ptr().cast(), self.len) }
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        self.free_where(|_| true);
    }
}
