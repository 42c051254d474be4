//! The heads of one stream's free lists, with a bitmap of those that are not empty.

use super::extents::ExtentId;

const STEP_BITS: u32 = 5;
const WORDS: usize = 32;
const BINS: usize = WORDS * 64;

/// A range of sizes. Each doubling has 32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Bin(u16);

impl Bin {
    /// For extents that no request may take yet. None is empty, so the bin of size 0 is spare.
    pub(super) const BLOCKED: Self = Self(0);

    #[inline]
    pub(super) fn of(size: usize) -> Self {
        let shift = (size >> STEP_BITS | 1).ilog2();
        Self(((shift << STEP_BITS) as usize + (size >> shift)) as u16)
    }

    #[inline]
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    #[inline]
    fn index(self) -> usize {
        usize::from(self.0) % BINS
    }
}

pub(super) struct Bins {
    /// A bit for each word of `occupied` that is not zero.
    summary: u64,
    occupied: [u64; WORDS],
    heads: [ExtentId; BINS],
}

impl Bins {
    pub(super) const EMPTY: Self =
        Self { summary: 0, occupied: [0; _], heads: [ExtentId::NONE; _] };

    #[inline]
    pub(super) fn head(&self, bin: Bin) -> ExtentId {
        self.heads[bin.index()]
    }

    #[inline]
    pub(super) fn set_head(&mut self, bin: Bin, head: ExtentId) {
        let (word, bit) = (bin.index() / 64, bin.index() % 64);
        self.heads[bin.index()] = head;
        let occupied = &mut self.occupied[word];
        *occupied = *occupied & !(1 << bit) | u64::from(head.is_some()) << bit;
        self.summary = self.summary & !(1 << word) | u64::from(*occupied != 0) << word;
    }

    /// The first bin from `from` up that is not empty.
    #[inline]
    pub(super) fn first_from(&self, from: Bin) -> Option<Bin> {
        let (word, bit) = (from.index() / 64, from.index() % 64);
        let here = self.occupied[word] >> bit;
        if here != 0 {
            return Some(Bin(from.0 + here.trailing_zeros() as u16));
        }
        let word = (self.summary & !1 << word).trailing_zeros() as usize;
        Some(Bin((word * 64) as u16 + self.occupied.get(word)?.trailing_zeros() as u16))
    }
}
