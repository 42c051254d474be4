//! From the size of a request to the size of its block. Coarser sizes waste more, and are reused
//! more often.

/// Chooses block sizes. Closures are rounders too. An allocator calls it outside its locks, and
/// treats a result below the request as an error.
///
/// ```
/// use nodalloc::{Rounder, rounder::*};
///
/// assert_eq!(Exact.round(1000), Some(1000));
/// assert_eq!(MultipleOf::new(256).round(1000), Some(1024));
/// assert_eq!(Geometric::new(4).round(1100), Some(1280));
/// assert_eq!(PowerOfTwo.round(1100), Some(2048));
/// assert_eq!(PowerOfTwo.round(usize::MAX), None);
/// ```
pub trait Rounder: Send + Sync {
    /// The size of the block for a request of at least one byte, or `None` if that overflows.
    fn round(&self, size: usize) -> Option<usize>;
}

impl<F: Fn(usize) -> Option<usize> + Send + Sync> Rounder for F {
    fn round(&self, size: usize) -> Option<usize> {
        self(size)
    }
}

/// Leaves sizes as they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exact;

impl Rounder for Exact {
    #[inline]
    fn round(&self, size: usize) -> Option<usize> {
        Some(size)
    }
}

/// Rounds up to a power of two.
#[derive(Clone, Copy, Debug, Default)]
pub struct PowerOfTwo;

impl Rounder for PowerOfTwo {
    #[inline]
    fn round(&self, size: usize) -> Option<usize> {
        size.checked_next_power_of_two()
    }
}

/// Rounds up to a multiple of a unit: by default, of 256 bytes.
#[derive(Clone, Copy, Debug)]
pub struct MultipleOf(usize);

impl MultipleOf {
    /// Rounds to multiples of `unit`.
    ///
    /// # Panics
    /// If `unit` is zero.
    pub const fn new(unit: usize) -> Self {
        assert!(unit > 0, "sizes cannot be rounded to a multiple of zero");
        Self(unit)
    }
}

impl Default for MultipleOf {
    fn default() -> Self {
        Self(256)
    }
}

impl Rounder for MultipleOf {
    #[inline]
    fn round(&self, size: usize) -> Option<usize> {
        let mask = self.0 - 1;
        if self.0 & mask == 0 {
            round_with_mask(size, mask)
        } else {
            size.checked_next_multiple_of(self.0)
        }
    }
}

/// Rounds up to one of a few sizes in each doubling: by default eight, which wastes under 12.5%.
#[derive(Clone, Copy, Debug)]
pub struct Geometric {
    shift: u32,
}

impl Geometric {
    /// At least `steps` sizes in each doubling, so that less than `1 / steps` of a request is wasted.
    ///
    /// # Panics
    /// If `steps` is zero.
    pub const fn new(steps: u16) -> Self {
        assert!(steps > 0, "each doubling needs at least one size");
        Self { shift: (steps as u32).next_power_of_two().ilog2() + 1 }
    }
}

impl Default for Geometric {
    fn default() -> Self {
        Self::new(8)
    }
}

impl Rounder for Geometric {
    #[inline]
    fn round(&self, size: usize) -> Option<usize> {
        round_with_mask(size, usize::MAX >> (size | 1).leading_zeros() >> self.shift)
    }
}

#[inline]
fn round_with_mask(size: usize, mask: usize) -> Option<usize> {
    Some(size.checked_add(mask)? & !mask)
}
