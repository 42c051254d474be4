//! Size classes: steps of 8 bytes up to 64, then four per doubling up to 1 KiB, then eight.
//!
//! Steps are powers of two. So the class of a size that is a multiple of an alignment is a
//! multiple of it too, and rounding the size up is all that an aligned request needs.

use core::alloc::Layout;

/// Small blocks, up to this size, are cut from slabs. Slabs are aligned to it.
pub(crate) const SMALL_MAX: usize = 32 << 10;
/// Medium blocks, up to this size, come from the page heap one by one, and are cached as well.
pub(crate) const MEDIUM_MAX: usize = 1 << 20;
/// A block that is not small is an extent, and its size is a multiple of this.
pub(crate) const EXTENT_UNIT: usize = 4096;
/// Every extent is aligned to this. One that needs more has no class.
pub(crate) const EXTENT_ALIGN: usize = 64;

const fn next_size(size: usize) -> usize {
    match size {
        0..64 => size + 8,
        64..1024 => size + (1 << (size.ilog2() - 2)),
        _ => size + (1 << (size.ilog2() - 3)),
    }
}

/// How many classes are smaller than `size`.
const fn classes_below(size: usize) -> usize {
    let (mut count, mut class_size) = (0, next_size(0));
    while class_size < size {
        (count, class_size) = (count + 1, next_size(class_size));
    }
    count
}

/// Entry `i` is the class of the sizes above `i * step`, up to the next step.
const fn lookup_table<const N: usize>(step: usize) -> [u8; N] {
    let mut table = [0; N];
    let (mut at, mut class, mut size) = (0, 0, next_size(0));
    while at < N {
        while size < (at + 1) * step {
            (class, size) = (class + 1, next_size(size));
        }
        table[at] = class;
        at += 1;
    }
    table
}

// Constants, so that the class of a constant size folds away in other crates too.
const SMALL: &[u8; SMALL_MAX / 8] = &lookup_table(8);
const MEDIUM: &[u8; MEDIUM_MAX / EXTENT_UNIT] = &lookup_table(EXTENT_UNIT);
const SIZES: &[u32; SizeClass::COUNT] = &{
    let mut sizes = [next_size(0) as u32; SizeClass::COUNT];
    let mut at = 1;
    while at < sizes.len() {
        sizes[at] = next_size(sizes[at - 1] as usize) as u32;
        at += 1;
    }
    sizes
};

/// One of the block sizes that threads cache. Its index is always below [`Self::COUNT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SizeClass(u8);

impl SizeClass {
    pub(crate) const COUNT: usize = classes_below(MEDIUM_MAX) + 1;
    pub(crate) const SMALL_COUNT: usize = classes_below(SMALL_MAX) + 1;

    /// The class of a small layout. A size of zero has none.
    #[inline(always)]
    pub(crate) fn small(layout: Layout) -> Option<Self> {
        let last_byte = last_byte(layout);
        (last_byte < SMALL_MAX).then(|| Self(SMALL[last_byte / 8]))
    }

    /// The class of a small or medium layout.
    #[inline(always)]
    pub(crate) fn of(layout: Layout) -> Option<Self> {
        Self::small(layout).or_else(|| {
            let class = MEDIUM.get(last_byte(layout) / EXTENT_UNIT)?;
            (layout.align() <= EXTENT_ALIGN).then_some(Self(*class))
        })
    }

    #[inline(always)]
    pub(crate) const fn from_index(index: usize) -> Option<Self> {
        if index < Self::COUNT { Some(Self(index as u8)) } else { None }
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    pub(crate) fn all_small() -> impl Iterator<Item = Self> {
        Self::all().take(Self::SMALL_COUNT)
    }

    #[inline(always)]
    pub(crate) const fn index(self) -> usize {
        // SAFETY: every constructor keeps to the bound; a test checks the tables.
        unsafe { core::hint::assert_unchecked((self.0 as usize) < Self::COUNT) };
        self.0 as usize
    }

    #[inline(always)]
    pub(crate) const fn size(self) -> usize {
        SIZES[self.index()] as usize
    }

    #[inline(always)]
    pub(crate) fn is_small(self) -> bool {
        self.index() < Self::SMALL_COUNT
    }
}

/// The offset of the last byte, once the size is rounded up to the alignment.
#[inline(always)]
fn last_byte(layout: Layout) -> usize {
    layout.size().wrapping_sub(1) | (layout.align() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_gets_the_smallest_class_that_fits_and_aligns() {
        for align in (0..=18).map(|shift| 1 << shift) {
            for size in (1..=MEDIUM_MAX + 8).step_by(if align > 1 { 7 } else { 1 }) {
                let needed = size.next_multiple_of(align);
                let class = SizeClass::of(Layout::from_size_align(size, align).unwrap());
                let cached = needed <= SMALL_MAX || needed <= MEDIUM_MAX && align <= EXTENT_ALIGN;
                assert_eq!(class.is_some(), cached, "{size} aligned to {align}");
                let Some(class) = class else { continue };
                assert_eq!(class.0 as usize, SIZES.partition_point(|&s| (s as usize) < needed));
                assert!(class.size().is_multiple_of(align));
                assert_eq!(class.is_small(), needed <= SMALL_MAX);
            }
        }
    }
}
