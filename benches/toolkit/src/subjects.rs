//! Every allocator behind one interface. Each is freed in its own cheapest way.

use std::alloc::Layout;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use allocator_api2::alloc::Allocator;
use nodalloc::bfc::{Core, Slot};

pub trait Subject {
    type Block;
    fn allocate(&mut self, size: usize) -> Option<Self::Block>;
    fn free(&mut self, block: Self::Block);
}

/// A thread-safe arena as collections call it, at the alignment that TensorFlow's benchmark asks for.
pub struct Locked<A>(pub A);

impl<A: Allocator> Subject for Locked<A> {
    type Block = (NonNull<u8>, usize);

    #[inline]
    fn allocate(&mut self, size: usize) -> Option<Self::Block> {
        Some((self.0.allocate(Layout::from_size_align(size, 64).ok()?).ok()?.cast(), size))
    }

    #[inline]
    fn free(&mut self, (start, size): Self::Block) {
        // SAFETY: workloads free each block once, and `allocate` has checked its layout.
        unsafe { self.0.deallocate(start, Layout::from_size_align_unchecked(size, 64)) }
    }
}

/// The single-threaded allocators all get sizes in multiples of this, and align to it. It is the
/// most that needs no padding in any of them.
pub const UNIT: usize = 8;

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size.next_multiple_of(UNIT), UNIT).unwrap()
}

impl Subject for Core {
    type Block = Slot;

    #[inline]
    fn allocate(&mut self, size: usize) -> Option<Slot> {
        Core::allocate(self, size.next_multiple_of(UNIT), UNIT)
    }

    #[inline]
    fn free(&mut self, block: Slot) {
        Core::free(self, block).unwrap();
    }
}

/// It counts in `u32`, so it is given units, not bytes.
pub struct Offsets(offset_allocator::Allocator);

impl Offsets {
    pub fn new(size: usize, most_blocks: usize) -> Self {
        let units = (size / UNIT).try_into().unwrap();
        Self(offset_allocator::Allocator::with_max_allocs(units, 2 * most_blocks as u32 + 16))
    }
}

impl Subject for Offsets {
    type Block = offset_allocator::Allocation;

    #[inline]
    fn allocate(&mut self, size: usize) -> Option<Self::Block> {
        self.0.allocate(size.div_ceil(UNIT) as u32)
    }

    #[inline]
    fn free(&mut self, block: Self::Block) {
        self.0.free(block);
    }
}

/// An allocator that keeps headers inside its memory, with that memory.
pub struct InBand<A> {
    allocator: Box<A>,
    _memory: Box<[MaybeUninit<u8>]>,
}

/// With 32 bins for each doubling, as the BFC has.
pub type Rlsf = InBand<rlsf::Tlsf<'static, u32, u32, 32, 32>>;
pub type Talc = InBand<talc::base::Talc<talc::source::Manual, talc::DefaultBinning>>;

impl Rlsf {
    pub fn new(size: usize) -> Self {
        let mut memory = Box::new_uninit_slice(size);
        let mut allocator = Box::new(rlsf::Tlsf::new());
        let block = NonNull::slice_from_raw_parts(NonNull::from(&mut *memory).cast(), size);
        // SAFETY: the memory lives as long as the allocator, and nothing else uses it.
        unsafe { allocator.insert_free_block_ptr(block) }.unwrap();
        Self { allocator, _memory: memory }
    }
}

impl Subject for Rlsf {
    type Block = NonNull<u8>;

    #[inline]
    fn allocate(&mut self, size: usize) -> Option<Self::Block> {
        self.allocator.allocate(layout(size))
    }

    #[inline]
    fn free(&mut self, block: Self::Block) {
        // SAFETY: workloads free each block once.
        unsafe { self.allocator.deallocate(block, UNIT) }
    }
}

impl Talc {
    pub fn new(size: usize) -> Self {
        let mut memory = Box::<[u8]>::new_uninit_slice(size);
        let mut allocator = Box::new(talc::base::Talc::new(talc::source::Manual));
        // SAFETY: the memory lives as long as the allocator, and nothing else uses it.
        unsafe { allocator.claim(memory.as_mut_ptr().cast(), size) }.unwrap();
        Self { allocator, _memory: memory }
    }
}

impl Subject for Talc {
    type Block = (NonNull<u8>, usize);

    #[inline]
    fn allocate(&mut self, size: usize) -> Option<Self::Block> {
        // SAFETY: workloads ask for at least one byte.
        Some((unsafe { self.allocator.allocate(layout(size)) }?, size))
    }

    #[inline]
    fn free(&mut self, (start, size): Self::Block) {
        // SAFETY: workloads free each block once.
        unsafe { self.allocator.deallocate(start.as_ptr(), layout(size)) }
    }
}
