//! Memory for a heap's own records: slab bitmaps, thread caches and their arrays.
//!
//! It is reused but never unmapped, so a stale pointer to a cache is always safe to follow.

use core::alloc::Layout;
use core::ptr::NonNull;

use allocator_api2::alloc::Allocator;

use crate::sys::{ForkPhase, Lock, Pages};

/// Records start on cache lines of their own.
const LINE: usize = 64;
/// Sizes up to this are rounded to lines, larger ones to powers of two.
const FINE_MAX: usize = 2048;
const LISTS: usize = FINE_MAX / LINE + usize::BITS as usize;
const SMALLEST_CHUNK: usize = 256 << 10;
const LARGEST_CHUNK: usize = 16 << 20;

pub(crate) struct MetadataArena(Lock<Unused>);

struct Unused {
    /// Free records of each size, linked through their first word.
    lists: [usize; LISTS],
    next: usize,
    end: usize,
    carved: usize,
}

/// The list for `size`, and the size of its records.
fn list_for(size: usize) -> (usize, usize) {
    if size <= FINE_MAX {
        (size.div_ceil(LINE), size.next_multiple_of(LINE))
    } else {
        let size = size.next_power_of_two();
        (FINE_MAX / LINE + size.ilog2() as usize, size)
    }
}

impl MetadataArena {
    pub(crate) const fn new() -> Self {
        Self(Lock::new(Unused { lists: [0; LISTS], next: 0, end: 0, carved: 0 }))
    }

    /// A record of `size` bytes, which is not zero. Its contents are initialised but arbitrary.
    pub(crate) fn take(&self, size: usize) -> Option<NonNull<u8>> {
        let (list, size) = list_for(size);
        let mut unused = self.0.lock();
        let Some(record) = NonNull::new(unused.lists[list] as *mut usize) else {
            return unused.carve(size);
        };
        // SAFETY: `give` linked this record, and nobody else has it.
        unused.lists[list] = unsafe { record.read() };
        Some(record.cast())
    }

    /// A record that is never given back, and so needs no rounding.
    pub(crate) fn take_for_good(&self, size: usize) -> Option<NonNull<u8>> {
        self.0.lock().carve(size.next_multiple_of(LINE))
    }

    /// # Safety
    /// `record` came from `take(size)` on this `MetadataArena`, and is not used again.
    pub(crate) unsafe fn give(&self, record: NonNull<u8>, size: usize) {
        let list = &mut self.0.lock().lists[list_for(size).0];
        // SAFETY: the record is ours again, and at least a line long.
        unsafe { record.cast::<usize>().write(*list) };
        *list = record.as_ptr() as usize;
    }

    /// The bytes that records have ever occupied.
    pub(crate) fn size(&self) -> usize {
        self.0.lock().carved
    }

    /// # Safety
    /// As [`ForkPhase::apply`].
    pub(crate) unsafe fn on_fork(&self, phase: ForkPhase) {
        // SAFETY: the caller's promise.
        unsafe { phase.apply(&self.0) }
    }
}

impl Unused {
    fn carve(&mut self, size: usize) -> Option<NonNull<u8>> {
        if self.end - self.next < size {
            let chunk = self.carved.clamp(SMALLEST_CHUNK, LARGEST_CHUNK).max(size);
            let chunk = Pages.allocate(Layout::from_size_align(chunk, LINE).ok()?).ok()?;
            self.next = chunk.cast::<u8>().as_ptr() as usize;
            self.end = self.next + chunk.len();
        }
        self.next += size;
        self.carved += size;
        NonNull::new((self.next - size) as *mut u8)
    }
}

/// An array of block addresses in a [`MetadataArena`]'s memory. All zeroes is an empty one. It is packed
/// because every thread has one for each class.
#[repr(C, packed(4))]
pub(crate) struct Slots {
    start: usize,
    len: u32,
}

impl Slots {
    pub(crate) const EMPTY: Self = Self { start: 0, len: 0 };

    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// The address of slot `index`.
    pub(crate) fn address(&self, index: usize) -> usize {
        self.start + index * size_of::<usize>()
    }

    pub(crate) fn as_mut_slice(&mut self) -> &mut [usize] {
        match NonNull::new(self.start as *mut usize) {
            // SAFETY: `reserve` took this record for us alone.
            Some(start) => unsafe { core::slice::from_raw_parts_mut(start.as_ptr(), self.len()) },
            None => &mut [],
        }
    }

    /// Makes room for `wanted` slots, keeping the first `kept`. Returns false if there is no memory.
    /// Every call on one array passes the same `meta`.
    pub(crate) fn reserve(&mut self, wanted: usize, kept: usize, meta: &MetadataArena) -> bool {
        wanted <= self.len() || self.replace(wanted, kept, meta)
    }

    /// As [`Self::reserve`], and gives back an array that is several times too large.
    pub(crate) fn fit(&mut self, wanted: usize, kept: usize, meta: &MetadataArena) -> bool {
        let wanted = wanted.max(kept);
        if self.len() > 4 * wanted.max(LINE / size_of::<usize>()) {
            self.replace(wanted, kept, meta);
        }
        self.reserve(wanted, kept, meta)
    }

    fn replace(&mut self, wanted: usize, kept: usize, meta: &MetadataArena) -> bool {
        let len = wanted.next_power_of_two().max(LINE / size_of::<usize>());
        let Some(start) = meta.take(len * size_of::<usize>()) else { return false };
        let mut old =
            core::mem::replace(self, Self { start: start.as_ptr() as usize, len: len as u32 });
        self.as_mut_slice()[..kept].copy_from_slice(&old.as_mut_slice()[..kept]);
        if let Some(record) = NonNull::new(old.start as *mut u8) {
            // SAFETY: an earlier call took this record with this size.
            unsafe { meta.give(record, old.len() * size_of::<usize>()) };
        }
        true
    }
}

#[cfg(all(test, not(nodalloc_loom)))]
mod tests {
    use super::*;

    #[test]
    fn an_array_that_is_far_too_large_shrinks_keeps_its_blocks_and_is_reused() {
        let (meta, mut first, mut second) = (MetadataArena::new(), Slots::EMPTY, Slots::EMPTY);
        assert!(first.fit(2048, 0, &meta));
        let large = first.address(0);
        first.as_mut_slice()[..20].fill(7);
        assert!(first.fit(600, 20, &meta) && first.len() == 2048);
        assert!(first.fit(4, 20, &meta) && first.len() == 32);
        assert_eq!(first.as_mut_slice()[..20], [7; 20]);
        assert!(second.fit(2000, 0, &meta) && second.address(0) == large);
    }
}
