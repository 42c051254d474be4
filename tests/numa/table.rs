//! The situations in which an allocator that reuses memory hands out remote blocks.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;

use crate::guest::*;
use crate::support::MIB;

const TOTAL: usize = 64 * MIB;

type Heap = &'static (dyn GlobalAlloc + Sync);

/// Blocks of one size. Their list comes from the global allocator, whichever `heap` is.
struct Blocks {
    heap: Heap,
    layout: Layout,
    addresses: Vec<usize>,
}

impl Blocks {
    fn new(heap: Heap, size: usize, total: usize) -> Self {
        let layout = Layout::from_size_align(size, 8).unwrap();
        // SAFETY: the size is not zero.
        let allocate = |_| unsafe { heap.alloc(layout) }.expose_provenance();
        let addresses: Vec<_> = (0..total / size).map(allocate).collect();
        assert!(!addresses.contains(&0));
        Self { heap, layout, addresses }
    }

    fn write(self) -> Self {
        let size = self.layout.size();
        for &start in &self.addresses {
            for address in (start..start + size).step_by(PAGE).chain([start + size - 1]) {
                // SAFETY: the byte is inside a live block.
                unsafe { ptr::with_exposed_provenance_mut::<u8>(address).write_volatile(1) };
            }
        }
        self
    }

    /// Frees all but one in 64.
    fn thin_out(mut self) -> Self {
        let addresses = self.addresses.iter().copied().step_by(64).collect();
        self.addresses.iter_mut().step_by(64).for_each(|kept| *kept = 0);
        Self { addresses, ..self }
    }

    fn percent_on(&self, node: usize) -> f64 {
        Spread::of_ranges(self.addresses.iter().map(|&it| (it, self.layout.size())))
            .percent_on(node)
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        for &start in self.addresses.iter().filter(|&&start| start != 0) {
            // SAFETY: the block is live, with this layout.
            unsafe { self.heap.dealloc(ptr::with_exposed_provenance_mut(start), self.layout) };
        }
    }
}

/// Gives the share of bytes on the allocating thread's node, for an old node and a new one.
type Scenario = fn(Heap, usize, [usize; 2]) -> f64;

fn filled(heap: Heap, size: usize) -> Blocks {
    Blocks::new(heap, size, TOTAL).write()
}

const SCENARIOS: [(&str, Scenario); 5] = [
    ("a pinned thread per node", |heap, size, nodes| {
        let all = on_each(&nodes, |node| (Blocks::new(heap, size, TOTAL / 2).write(), node));
        all.iter().map(|(blocks, node)| blocks.percent_on(*node)).fold(100.0, f64::min)
    }),
    ("frees another node's blocks, then allocates", |heap, size, [old, new]| {
        let theirs = on(old, || filled(heap, size));
        on(new, || (drop(theirs), filled(heap, size).percent_on(new)).1)
    }),
    ("follows a thread that left 1 in 64", |heap, size, [old, new]| {
        let _left = on(old, || filled(heap, size).thin_out());
        on(new, || filled(heap, size).percent_on(new))
    }),
    ("leaves 1 in 64 and moves", |heap, size, [old, new]| {
        on(old, || {
            let _left = filled(heap, size).thin_out();
            pin(new);
            filled(heap, size).percent_on(new)
        })
    }),
    ("another node writes first", |heap, size, [old, new]| {
        let blocks = on(new, || Blocks::new(heap, size, TOTAL));
        on(old, || blocks.write().percent_on(new))
    }),
];

/// Prints the table to stderr, and returns the lowest share in each row.
pub fn measure(title: &str, heap: Heap, sizes: &[usize], nodes: [usize; 2]) -> [f64; 5] {
    eprintln!("\n{title}: percent local for blocks of {sizes:?} bytes");
    SCENARIOS.map(|(name, scenario)| {
        let cell = |&size| {
            // Pages left by the cell before would be in place already.
            nodalloc::trim();
            // SAFETY: the call has no preconditions.
            unsafe { libc::malloc_trim(0) };
            scenario(heap, size, nodes)
        };
        let shares: Vec<f64> = sizes.iter().map(cell).collect();
        eprintln!("  {name:<45} {shares:5.1?}");
        shares.into_iter().fold(100.0, f64::min)
    })
}

#[track_caller]
pub fn assert_local(title: &str, sizes: &[usize], nodes: [usize; 2]) {
    let lowest = measure(title, &crate::ALLOC, sizes, nodes);
    assert!(lowest.iter().all(|&share| share >= 98.0), "{lowest:?}");
}
