//! Device memory: regions that do not merge, and that are known by their handles.
#![cfg(target_pointer_width = "64")]

use std::collections::BTreeMap;
use std::sync::Mutex;

use nodalloc::source::{HandleAllocator, Handles, Refusal};
use nodalloc::{Bfc, Lease, Misuse, Pool};

use crate::fakes::lease;
use crate::{GIB, KIB, MIB};

const DEVICE: usize = 24 * GIB;

/// Like `cudaMalloc`, it takes whole pages of 2 MiB for each object, whatever it declares.
#[derive(Default)]
struct Gpu {
    declared_page: usize,
    /// The size of each object, by its handle.
    objects: Mutex<BTreeMap<u32, usize>>,
}

impl HandleAllocator for &Gpu {
    type Handle = u32;

    fn allocate(&self, size: usize) -> Result<u32, Refusal> {
        let mut objects = self.objects.lock().unwrap();
        let pages = objects.values().chain([&size]).map(|size| size.next_multiple_of(2 * MIB));
        if pages.sum::<usize>() > DEVICE {
            return Err(Refusal::new("the device is full"));
        }
        let handle = objects.last_key_value().map_or(0, |(last, _)| last + 1);
        objects.insert(handle, size);
        Ok(handle)
    }

    fn deallocate(&self, handle: u32, size: usize) {
        assert_eq!(self.objects.lock().unwrap().remove(&handle), Some(size));
    }

    fn granularity(&self) -> usize {
        self.declared_page
    }
}

/// The percentage of the device that is live when a request first fails.
fn fill(declared_page: usize, mut size: impl FnMut() -> usize) -> usize {
    let gpu = Gpu { declared_page, ..Gpu::default() };
    let arena = Bfc::builder().source(Handles::new(&gpu)).build().unwrap();
    while arena.alloc(size(), 512).is_ok() {}
    arena.stats().in_use * 100 / DEVICE
}

#[test]
fn equal_blocks_of_any_size_fill_the_device() {
    let odd = [MIB + 1, 5 * MIB / 2, 32 * MIB + 256, 64 * MIB + 1, 129 * MIB - 7];
    for size in (1..=256).map(|mib| mib * MIB).chain(odd) {
        for page in [1, 2 * MIB] {
            let full = fill(page, || size);
            assert!(full >= 95, "{size} bytes fill {full}%");
        }
    }
}

#[test]
fn mixed_blocks_fill_the_device() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let full = fill(2 * MIB, || random.usize(MIB..=256 * MIB));
        assert!(full >= 95, "seed {seed} fills {full}%");
    }
}

#[test]
fn blocks_are_aligned_and_disjoint_inside_their_objects() {
    let (gpu, mut random) = (Gpu::default(), fastrand::Rng::with_seed(1));
    let arena = Bfc::builder().source(Handles::new(&gpu)).build().unwrap();
    let mut blocks = Vec::new();
    for round in 0..3000 {
        let align = 1 << random.u32(..24);
        let block = Lease::new(&arena, random.usize(1..4 * MIB), align).unwrap();
        assert!(block.locate().offset.is_multiple_of(align));
        blocks.push(block);
        if round % 500 == 250 {
            blocks.retain(|_| random.u8(..8) == 0);
            arena.trim();
        }
    }
    let mut extents = Vec::from_iter(blocks.iter().map(|block| {
        let place = block.locate();
        let (handle, end) = (arena.source().handle(place).unwrap(), place.offset + block.size());
        assert!(
            end <= place.region_size && gpu.objects.lock().unwrap()[&handle] == place.region_size
        );
        ((handle, place.offset), (handle, end))
    }));
    extents.sort_unstable();
    assert!(extents.is_sorted_by(|(_, end), (start, _)| end <= start));
    drop(blocks);
    drop(arena);
    assert!(gpu.objects.lock().unwrap().is_empty());
}

#[test]
fn only_a_live_block_has_a_location() {
    let gpu = Gpu::default();
    let pool = Pool::builder().source(Handles::new(&gpu)).build().unwrap();
    let [_first, second] = [KIB; 2].map(|size| lease(&pool, size));
    let (place, address) = (second.locate(), second.address());
    assert_eq!((pool.source().handle(place), place.offset, place.region_size), (Some(1), 0, KIB));
    drop(second);
    assert_eq!(pool.locate(address), Err(Misuse::DoubleFree(address)));

    let arena = Bfc::builder().build().unwrap();
    let inside = arena.alloc(KIB, 1).unwrap() + 1;
    assert_eq!(arena.locate(inside), Err(Misuse::Interior(inside)));
}
