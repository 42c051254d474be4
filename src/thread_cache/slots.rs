//! An array of block addresses in a [`MetadataArena`]. Every call on one array passes the same arena.

use core::ptr::NonNull;

use super::metadata::{LARGEST_RECORD, MetadataArena};

const SLOT: usize = size_of::<usize>();
const FEWEST_SLOTS: usize = 8;

/// All zeroes is an empty array. It is packed because every thread has one for each class.
#[repr(C, packed(4))]
pub(crate) struct Slots {
    start: usize,
    len: u32,
}

impl Slots {
    pub(crate) const EMPTY: Self = Self { start: 0, len: 0 };
    pub(crate) const MOST: usize = LARGEST_RECORD / size_of::<u64>();

    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// The address of slot `index`.
    pub(crate) fn address(&self, index: usize) -> usize {
        self.start + index * SLOT
    }

    pub(crate) fn as_mut_slice(&mut self) -> &mut [usize] {
        match NonNull::new(self.start as *mut usize) {
            // SAFETY: `replace` took this record for us alone.
            Some(start) => unsafe { core::slice::from_raw_parts_mut(start.as_ptr(), self.len()) },
            None => &mut [],
        }
    }

    /// Makes room for `wanted` slots, keeping the first `kept`. Returns false if there is no memory.
    pub(crate) fn reserve(&mut self, wanted: usize, kept: usize, arena: &MetadataArena) -> bool {
        wanted <= self.len() || self.replace(wanted, kept, arena)
    }

    /// As [`Self::reserve`], and gives back an array that is several times too large.
    pub(crate) fn fit(&mut self, wanted: usize, kept: usize, arena: &MetadataArena) -> bool {
        let wanted = wanted.max(kept);
        if self.len() > 4 * wanted.max(FEWEST_SLOTS) {
            self.replace(wanted, kept, arena);
        }
        self.reserve(wanted, kept, arena)
    }

    fn replace(&mut self, wanted: usize, kept: usize, arena: &MetadataArena) -> bool {
        let len = wanted.next_power_of_two().max(FEWEST_SLOTS);
        let Some(start) = arena.allocate(len * SLOT) else { return false };
        let mut old =
            core::mem::replace(self, Self { start: start.as_ptr() as usize, len: len as u32 });
        self.as_mut_slice()[..kept].copy_from_slice(&old.as_mut_slice()[..kept]);
        old.clear(arena);
        true
    }

    /// Gives the array back.
    pub(crate) fn clear(&mut self, arena: &MetadataArena) {
        let old = core::mem::replace(self, Self::EMPTY);
        if let Some(record) = NonNull::new(old.start as *mut u8) {
            // SAFETY: `replace` took this record from this arena with this size.
            unsafe { arena.deallocate(record, old.len() * SLOT) };
        }
    }
}

#[cfg(all(test, not(nodalloc_loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_array_that_is_far_too_large_shrinks_keeps_its_blocks_and_is_reused() {
        let (arena, mut first, mut second) = (MetadataArena::new(), Slots::EMPTY, Slots::EMPTY);
        assert!(first.fit(2048, 0, &arena));
        let large = first.address(0);
        first.as_mut_slice()[..20].fill(7);
        assert!(first.fit(600, 20, &arena) && first.len() == 2048);
        assert!(first.fit(4, 20, &arena) && first.len() == 32);
        assert_eq!(first.as_mut_slice()[..20], [7; 20]);
        assert!(second.fit(2000, 0, &arena) && second.address(0) == large);
    }
}
