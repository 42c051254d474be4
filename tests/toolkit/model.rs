//! One list of operations that drives any allocator here beside a plain model of it.
//!
//! It needs only `nodalloc` and `std`, so fuzz targets can include it with `#[path]`.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ptr::NonNull;

use nodalloc::source::HostSource;
use nodalloc::{Arena, Backend, Bfc, Inventory, Misuse, Pool, Rounder, Span, SpanState};

/// A step. Numbers that pick a block count from the lowest, and wrap around.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Allocate { size: usize, align: usize },
    Free(usize),
    FreeTwice(usize),
    FreeInside(usize),
    Resize { block: usize, size: usize },
    Release(usize),
    ReleaseRegions,
}

impl Op {
    /// Any bytes are a list of steps, with sizes up to 4 MiB and alignments up to 2 MiB.
    pub fn decode(bytes: &[u8]) -> Vec<Self> {
        let step = |&[kind, scale, high, low, pick]: &[u8; 5]| {
            let size = (usize::from(u16::from_le_bytes([low, high])) << 6 >> (scale % 20)).max(1);
            let pick = usize::from(pick);
            match kind % 16 {
                0..4 => Self::Allocate { size, align: 1 << (pick % 8) },
                4 | 5 => Self::Allocate { size, align: 1 << (pick % 22) },
                6 => Self::Allocate { size: size.next_power_of_two(), align: 4096 },
                7..11 => Self::Free(pick),
                11 if pick % 2 == 0 => Self::FreeTwice(pick / 2),
                11 => Self::FreeInside(pick / 2),
                12 | 13 => Self::Resize { block: pick, size },
                14 => Self::Release(size),
                _ => Self::ReleaseRegions,
            }
        };
        bytes.as_chunks().0.iter().map(step).collect()
    }
}

pub trait Subject: Arena + Backend {
    /// Whether a request must succeed if a free piece has room for it.
    const DIVIDES: bool;
    fn check(&self) -> Inventory;
}

impl<S: HostSource, R: Rounder> Subject for Bfc<S, R> {
    const DIVIDES: bool = true;
    fn check(&self) -> Inventory {
        self.check_invariants();
        self.inventory()
    }
}

impl<S: HostSource, R: Rounder> Subject for Pool<S, R> {
    const DIVIDES: bool = false;
    fn check(&self) -> Inventory {
        self.check_invariants();
        self.inventory()
    }
}

#[derive(Clone, Copy)]
struct Live {
    start: NonNull<u8>,
    layout: Layout,
    mark: u8,
}

impl Live {
    /// The first and last of some bytes, and one in each page.
    fn samples(&self, bytes: std::ops::Range<usize>) -> impl Iterator<Item = NonNull<u8>> {
        assert!(bytes.is_empty() || bytes.end <= self.layout.size());
        // SAFETY: the offsets are inside the block.
        bytes.clone().step_by(4096).chain(bytes.last()).map(|at| unsafe { self.start.add(at) })
    }

    fn assert_reads(&self, bytes: std::ops::Range<usize>, value: u8) {
        // SAFETY: the block is live, and these bytes have been written or are fresh.
        assert!(self.samples(bytes).all(|byte| unsafe { byte.read() } == value), "wrong contents");
    }

    /// Writes every byte, so that any that is later called fresh by mistake is not zero.
    fn fill(&self) {
        // SAFETY: the block is live.
        unsafe { self.start.write_bytes(self.mark, self.layout.size()) };
    }
}

struct Model<'a, A> {
    subject: &'a A,
    rounder: &'a dyn Rounder,
    live: BTreeMap<usize, Live>,
    allocations: u64,
    failures: usize,
}

/// Runs `ops`, frees what is left, and panics at the first wrong result. Returns how many requests
/// failed. `rounder` is the subject's own.
pub fn run(subject: &impl Subject, rounder: &dyn Rounder, ops: &[Op]) -> usize {
    let mut model = Model { subject, rounder, live: BTreeMap::new(), allocations: 0, failures: 0 };
    for &op in ops {
        model.step(op);
        model.compare();
    }
    while !model.live.is_empty() {
        model.free(0);
    }
    model.compare();
    model.failures
}

impl<A: Subject> Model<'_, A> {
    fn step(&mut self, op: Op) {
        match op {
            Op::Allocate { size, align } => self.allocate(size, align),
            Op::Free(block) => drop(self.free(block)),
            Op::FreeTwice(block) => {
                let Some(address) = self.free(block) else { return };
                // SAFETY: no live block starts there.
                let again = unsafe { self.subject.free(address) };
                assert!(matches!(again, Err(Misuse::DoubleFree(_) | Misuse::Foreign(_))));
            }
            Op::FreeInside(block) => {
                let Some((address, _)) = self.pick(block).filter(|it| it.1.layout.size() > 1)
                else {
                    return;
                };
                // SAFETY: no live block starts there.
                let outcome = unsafe { self.subject.free(address + 1) };
                assert_eq!(outcome, Err(Misuse::Interior(address + 1)));
            }
            Op::Resize { block, size } => self.resize(block, size),
            Op::Release(goal) => {
                let before = self.subject.retained();
                assert_eq!(self.subject.release(goal), before - self.subject.retained());
            }
            Op::ReleaseRegions => {
                let before = self.subject.stats().reserved;
                assert_eq!(self.subject.release_regions(), before - self.subject.stats().reserved);
            }
        }
    }

    fn pick(&self, block: usize) -> Option<(usize, Live)> {
        let (&address, &live) = self.live.iter().nth(block.checked_rem(self.live.len())?)?;
        Some((address, live))
    }

    fn allocate(&mut self, size: usize, align: usize) {
        let layout = Layout::from_size_align(size, align).unwrap();
        let rounded = self.rounder.round(size).unwrap();
        let mut free = self.subject.check().pieces.into_iter().filter(|piece| !piece.is_live());
        let fits =
            free.any(|it| it.address.next_multiple_of(align) + rounded <= it.address + it.size);
        let reserved = self.subject.stats().reserved;
        let growing = size.is_multiple_of(5);
        let block =
            if growing { self.subject.supply_growing(layout) } else { self.subject.supply(layout) };
        if A::DIVIDES && fits {
            assert!(block.is_some() && self.subject.stats().reserved == reserved, "a chunk fits");
        }
        let Some(block) = block else { return self.failures += 1 };
        self.allocations += 1;
        let live = Live { start: block.start, layout, mark: self.allocations as u8 | 1 };
        let address = block.start.addr().get();
        assert!(address.is_multiple_of(align));
        live.assert_reads(block.fresh, 0);
        live.fill();
        assert!(self.live.insert(address, live).is_none(), "one address twice");
    }

    fn free(&mut self, block: usize) -> Option<usize> {
        let (address, live) = self.pick(block)?;
        live.assert_reads(0..live.layout.size(), live.mark);
        self.live.remove(&address);
        // SAFETY: the block is live, and the model has forgotten it.
        unsafe { self.subject.take_back(live.start, live.layout) };
        Some(address)
    }

    fn resize(&mut self, block: usize, size: usize) {
        let Some((address, mut live)) = self.pick(block) else { return };
        // SAFETY: the block is live.
        let resized = unsafe { self.subject.resize(live.start, live.layout, size) }.is_some();
        assert!(resized || !A::DIVIDES || size > live.layout.size(), "shrinking cannot fail");
        if resized {
            live.assert_reads(0..size.min(live.layout.size()), live.mark);
            live.layout = Layout::from_size_align(size, live.layout.align()).unwrap();
            live.fill();
            self.live.insert(address, live);
        }
    }

    fn compare(&self) {
        let Inventory { stats, pieces, .. } = self.subject.check();
        assert!(pieces.is_sorted_by(|lower, upper| lower.address + lower.size <= upper.address));
        let (live, free): (Vec<_>, Vec<_>) = pieces.into_iter().partition(|piece| piece.is_live());
        assert_eq!(live.len(), self.live.len());
        for (piece, (&address, block)) in live.iter().zip(&self.live) {
            let rounded = self.rounder.round(block.layout.size()).unwrap();
            assert_eq!(piece.address, address);
            assert!(if A::DIVIDES { piece.size == rounded } else { piece.size >= rounded });
        }
        assert_eq!(stats.allocations, self.allocations);
        assert_eq!(stats.in_use, live.iter().map(|piece| piece.size).sum::<usize>());
        assert_eq!(
            stats.reserved - stats.in_use,
            free.iter().map(|piece| piece.size).sum::<usize>()
        );
        assert_eq!(stats.largest_free_block, free.iter().map(|it| it.size).max().unwrap_or(0));
        assert_eq!(stats.resident, stats.in_use + stats.cached);
        assert!(stats.in_use <= stats.peak_in_use && stats.reserved <= stats.peak_reserved);
        assert!(stats.peak_reserved <= stats.limit.unwrap_or(usize::MAX));
        assert_eq!(self.mapped(), [stats.in_use, stats.cached, stats.reserved - stats.resident]);
    }

    /// The memory map's totals, read a few spans at a time.
    fn mapped(&self) -> [usize; 3] {
        let mut spans = [Span { address: 0, size: 0, state: SpanState::InUse }; 7];
        let (mut from, mut totals) = (0, [0; 3]);
        while let filled @ 1.. = self.subject.memory_map(from, &mut spans) {
            for span in &spans[..filled] {
                assert!(span.address >= from);
                from = span.address + span.size;
                totals[span.state as usize] += span.size;
            }
        }
        totals
    }
}
