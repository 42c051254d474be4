//! Everything that an arena holds at one moment, for finding out why a request failed.

use core::fmt;
use std::collections::BTreeMap;

use crate::base::debug::Name;
use crate::base::stats::Stats;
use crate::base::units::Bytes;

/// A live block, or a piece of free memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Piece {
    /// Where it starts.
    pub address: usize,
    /// Its size, after rounding.
    pub size: usize,
    /// For a live block, the size that was asked for; otherwise 0.
    pub requested: usize,
    /// For a live block, which of the arena's allocations made it, counting from 1; otherwise 0.
    pub id: u64,
}

impl Piece {
    /// Whether it is a live block.
    pub fn is_live(&self) -> bool {
        self.id != 0
    }
}

/// The pieces from one power of two up to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bin {
    /// The smallest size that belongs here.
    pub from: usize,
    /// The number of live blocks.
    pub live: usize,
    /// Their size.
    pub live_bytes: usize,
    /// What they asked for.
    pub requested_bytes: usize,
    /// The number of free pieces.
    pub free: usize,
    /// Their size.
    pub free_bytes: usize,
}

/// The full report of an arena. It prints its totals, an occupancy bar, its bins, its live sizes
/// and its pieces. The last two lists are cut short unless the format is `{:#}`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Inventory {
    /// The arena.
    pub name: Name,
    /// Its statistics.
    pub stats: Stats,
    /// All that it holds, in order of address. It is empty if there was no memory to list it.
    pub pieces: Vec<Piece>,
}

impl Inventory {
    /// Runs `list` under the arena's lock. The global allocator is called only after `guard` is dropped.
    pub(crate) fn take<G>(
        name: Name,
        guard: G,
        list: impl FnOnce(&G, &mut dyn FnMut(Piece)) -> Stats,
    ) -> Self {
        let mut listed = allocator_api2::vec::Vec::new_in(crate::sys::Pages);
        let mut whole = true;
        let stats = list(&guard, &mut |piece| {
            whole = whole && listed.try_reserve(1).is_ok();
            if whole {
                listed.push(piece);
            }
        });
        drop(guard);
        listed.sort_unstable_by_key(|piece| piece.address);
        let mut pieces = Vec::new();
        if whole && pieces.try_reserve_exact(listed.len()).is_ok() {
            pieces.extend(listed);
        }
        Self { name, stats, pieces }
    }

    /// The bins that have a piece, smallest first.
    pub fn bins(&self) -> Vec<Bin> {
        let mut bins = BTreeMap::new();
        for piece in &self.pieces {
            let from = 1 << piece.size.max(1).ilog2();
            let bin = bins.entry(from).or_insert(Bin { from, ..Bin::default() });
            if piece.is_live() {
                bin.live += 1;
                bin.live_bytes += piece.size;
                bin.requested_bytes += piece.requested;
            } else {
                bin.free += 1;
                bin.free_bytes += piece.size;
            }
        }
        bins.into_values().collect()
    }

    /// Each size of live block and how many there are, those that take the most memory first.
    pub fn live_sizes(&self) -> Vec<(usize, usize)> {
        let mut counts = BTreeMap::new();
        for piece in self.pieces.iter().filter(|piece| piece.is_live()) {
            *counts.entry(piece.size).or_insert(0) += 1;
        }
        let mut sizes = Vec::from_iter(counts);
        sizes.sort_by_key(|&(size, count)| core::cmp::Reverse(size * count));
        sizes
    }

    /// The arena in `width` characters: `#` is all live, `.` is all free, and `+` is some of each.
    pub fn occupancy(&self, width: u16) -> String {
        let total: u128 = self.pieces.iter().map(|piece| piece.size as u128).sum();
        let mut cells = vec![None; width.into()];
        let mut offset = 0;
        for piece in self.pieces.iter().filter(|piece| piece.size > 0) {
            let first = offset * u128::from(width) / total;
            offset += piece.size as u128;
            let last = (offset * u128::from(width)).div_ceil(total);
            let mark = if piece.is_live() { '#' } else { '.' };
            for cell in &mut cells[first as usize..last as usize] {
                *cell = Some(if cell.is_none_or(|other| other == mark) { mark } else { '+' });
            }
        }
        cells.into_iter().flatten().collect()
    }
}

/// Writes a heading and its rows, or only the first few.
fn section<T>(
    f: &mut fmt::Formatter<'_>,
    heading: &str,
    rows: &[T],
    few: usize,
    row: impl Fn(&T) -> String,
) -> fmt::Result {
    writeln!(f, "{heading}")?;
    let shown = if f.alternate() { rows.len() } else { rows.len().min(few) };
    rows[..shown].iter().try_for_each(|item| writeln!(f, "  {}", row(item)))?;
    if shown < rows.len() { writeln!(f, "  and {} more", rows.len() - shown) } else { Ok(()) }
}

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}\n[{}]", self.name, self.stats, self.occupancy(78))?;
        section(f, "bins", &self.bins(), usize::MAX, |bin| {
            let [from, live, requested, free] =
                [bin.from, bin.live_bytes, bin.requested_bytes, bin.free_bytes].map(Bytes);
            let (used, unused) = (bin.live, bin.free);
            format!("from {from}: {used} live, {live} ({requested} asked); {unused} free, {free}")
        })?;
        section(f, "live sizes", &self.live_sizes(), 20, |&(size, count)| {
            format!("{count} x {} = {}", Bytes(size), Bytes(size * count))
        })?;
        section(f, "pieces", &self.pieces, 40, |&Piece { address, size, requested, id }| match id {
            0 => format!("{address:#x} {} free", Bytes(size)),
            _ => format!("{address:#x} {} live, id {id}, {requested} bytes asked", Bytes(size)),
        })
    }
}
