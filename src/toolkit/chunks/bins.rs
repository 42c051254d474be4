//! The heads of the free lists, and a two-level bitmap of those that are not empty.
//!
//! Each doubling of size has 32 bins, and each bin has two lists: warm chunks, then cold ones,
//! which have no pages left to release. So a search finds resident memory first, and a release
//! passes over what it has already seen.

use allocator_api2::boxed::Box;

use super::ChunkId;
use crate::sys::Pages;

const STEP_BITS: u32 = 5;
const ROWS: usize = 64;
const WARM_LISTS: u64 = 0x5555_5555_5555_5555;

/// One of the lists, in order of size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct List(u16);

impl List {
    /// The list of gaps. No free chunk is empty, so its place is spare.
    pub(super) const GAPS: Self = Self(0);

    /// The warm list for chunks of `size`.
    #[inline(always)]
    pub(super) fn of(size: usize) -> Self {
        let shift = (size | 1 << STEP_BITS).ilog2() - STEP_BITS;
        Self((((shift as usize) << STEP_BITS) + (size >> shift)) as u16 * 2)
    }

    /// This bin's list that is as cold as `other`.
    #[inline(always)]
    pub(super) fn as_cold_as(self, other: Self) -> Self {
        Self(self.0 | other.0 & 1)
    }

    pub(super) fn cold(self) -> Self {
        Self(self.0 | 1)
    }

    pub(super) fn warm(self) -> Self {
        Self(self.0 & !1)
    }

    #[inline(always)]
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Whether this list is in the bin of `lower` or the next one up.
    #[inline(always)]
    pub(super) fn adjoins(self, lower: Self) -> bool {
        self.0 / 2 - lower.0 / 2 <= 1
    }

    #[inline(always)]
    fn row(self) -> usize {
        usize::from(self.0) / 64 % ROWS
    }

    #[inline(always)]
    fn column(self) -> u32 {
        u32::from(self.0) % 64
    }

    #[inline(always)]
    fn at(row: usize, column: u32) -> Self {
        Self(row as u16 * 64 + column as u16)
    }
}

/// The arrays are out of line, because an arena may be built on a thread with a very small stack.
pub(super) struct Bins {
    rows: u64,
    columns: Box<[u64; ROWS], Pages>,
    heads: Box<[ChunkId; ROWS * 64], Pages>,
}

/// # Safety
/// All zeroes is a valid `T`.
unsafe fn zeroed<T>() -> Option<Box<T, Pages>> {
    // SAFETY: the box is zeroed, which the caller says is a value.
    Box::try_new_zeroed_in(Pages).ok().map(|boxed| unsafe { boxed.assume_init() })
}

impl Bins {
    pub(super) const BYTES: usize = size_of::<([u64; ROWS], [ChunkId; ROWS * 64])>();

    pub(super) fn new() -> Option<Self> {
        // SAFETY: both are arrays of numbers, and chunk 0 is none. Unused lists then cost no page.
        unsafe { Some(Self { rows: 0, columns: zeroed()?, heads: zeroed()? }) }
    }

    #[inline(always)]
    pub(super) fn head(&self, list: List) -> ChunkId {
        self.heads[usize::from(list.0) % (ROWS * 64)]
    }

    /// Makes `id` the head, and returns the one before.
    #[inline(always)]
    pub(super) fn push(&mut self, list: List, id: ChunkId) -> ChunkId {
        self.columns[list.row()] |= 1 << list.column();
        self.rows |= 1 << list.row();
        core::mem::replace(&mut self.heads[usize::from(list.0) % (ROWS * 64)], id)
    }

    /// Drops the head in favour of `next`, which may be none.
    #[inline(always)]
    pub(super) fn pop(&mut self, list: List, next: ChunkId) {
        self.heads[usize::from(list.0) % (ROWS * 64)] = next;
        if !next.is_some() {
            let columns = &mut self.columns[list.row()];
            *columns &= !(1 << list.column());
            if *columns == 0 {
                self.rows &= !(1 << list.row());
            }
        }
    }

    /// The first list from `from` up that is not empty.
    #[inline(always)]
    pub(super) fn first_from(&self, from: List) -> Option<List> {
        let here = self.columns[from.row()] >> from.column();
        if here != 0 {
            return Some(List(from.0 + here.trailing_zeros() as u16));
        }
        let above = self.rows & !1 << from.row();
        let row = (above != 0).then(|| above.trailing_zeros())? as usize;
        Some(List::at(row, self.columns[row].trailing_zeros()))
    }

    pub(super) fn last(&self) -> Option<List> {
        self.last_of(u64::MAX)
    }

    pub(super) fn last_warm(&self) -> Option<List> {
        self.last_of(WARM_LISTS)
    }

    fn last_of(&self, wanted: u64) -> Option<List> {
        let last_in =
            |row: usize| Some(List::at(row, (self.columns[row] & wanted).checked_ilog2()?));
        (0..=self.rows.checked_ilog2()? as usize)
            .rev()
            .find_map(last_in)
            .filter(|&list| list != List::GAPS)
    }
}
