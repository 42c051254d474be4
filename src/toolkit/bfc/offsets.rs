//! The algorithm alone, for a single owner: no lock, source, rounder or statistics.

use core::fmt;

use crate::toolkit::chunks::{ChunkId, Chunks, Kind};
use crate::toolkit::error::Misuse;

/// The core of a [`Bfc`](super::Bfc): best fit with coalescing over the numbers below a size. It
/// suits offsets in a GPU buffer or a file that one thread manages.
///
/// ```
/// let mut core = nodalloc::bfc::Core::new(1 << 20).unwrap();
/// let first = core.allocate(100, 1).unwrap();
/// let second = core.allocate(100, 64).unwrap();
/// assert_eq!((first.offset(), second.offset()), (0, 128));
/// core.free(first)?;
/// assert_eq!(core.in_use(), 100);
/// # Ok::<(), nodalloc::Misuse>(())
/// ```
pub struct Core(Chunks);

/// A block of a [`Core`]. It leads straight to the block's record, so freeing looks nothing up.
#[derive(Debug)]
#[must_use = "the block stays allocated until it is freed"]
pub struct Slot {
    offset: usize,
    id: ChunkId,
}

impl Slot {
    /// Where the block starts.
    pub fn offset(&self) -> usize {
        self.offset
    }
}

impl Core {
    /// Manages `0..size`. `None` if `size` is above `isize::MAX`, or there is no memory for tables.
    pub fn new(size: usize) -> Option<Self> {
        let mut chunks = Chunks::new()?;
        if isize::try_from(size).ok()? > 0 {
            chunks.add(0..size, true, false)?;
        }
        Some(Self(chunks))
    }

    /// A block of at least one unit. `None` if none fits, or `align` is not a power of two.
    #[inline]
    pub fn allocate(&mut self, size: usize, align: usize) -> Option<Slot> {
        if size > isize::MAX as usize || !align.is_power_of_two() {
            return None;
        }
        let (id, grant) = self.0.allocate(size.max(1), align)?;
        Some(Slot { offset: grant.address, id })
    }

    /// Frees a block. One from another core is refused, unless this one has a block just like it.
    #[inline]
    pub fn free(&mut self, Slot { offset, id }: Slot) -> Result<(), Misuse> {
        let chunk = self.0.table.get(id);
        if !chunk.is_some_and(|chunk| chunk.kind == Kind::Used && chunk.address == offset) {
            return Err(Misuse::Foreign(offset));
        }
        self.0.free(id);
        Ok(())
    }

    /// The size of all live blocks.
    pub fn in_use(&self) -> usize {
        self.0.used
    }

    /// The largest block that fits.
    pub fn largest_free_block(&self) -> usize {
        self.0.largest_free()
    }

    /// Panics unless the tables agree with each other. It takes time for every chunk.
    pub fn check_invariants(&self) {
        self.0.check_invariants();
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core")
            .field("size", &self.0.capacity)
            .field("in_use", &self.0.used)
            .finish()
    }
}
