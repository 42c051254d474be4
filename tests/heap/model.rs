//! Random calls against a plain model: blocks are aligned, apart, and keep what was written.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeMap;
use std::slice;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::ALLOC;
use crate::support::{MIB, in_use, isolated, under_each_backend};

#[derive(Clone, Debug)]
enum Call {
    Allocate { size: usize, align: usize, zeroed: bool, count: usize },
    Free(usize),
    FreeElsewhere(usize),
    Resize(usize, usize),
    Trim,
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    // Powers of two and their neighbours are where classes and paths change.
    let edge = (0..21u32, -1..=1isize).prop_map(|(shift, by)| ((1 << shift) + by).max(1) as usize);
    let size = prop_oneof![1..200usize, 1..40_000usize, 1..600_000usize, edge];
    let align = prop_oneof![4 => 0..5u32, 1 => 0..22u32].prop_map(|shift| 1usize << shift);
    let allocate = (size.clone(), align, any::<bool>(), 1..40usize).prop_map(
        |(size, align, zeroed, count)| {
            let count = count.min(1 + MIB / size.max(align));
            Call::Allocate { size, align, zeroed, count }
        },
    );
    let call = prop_oneof![
        6 => allocate,
        16 => any::<usize>().prop_map(Call::Free),
        1 => any::<usize>().prop_map(Call::FreeElsewhere),
        12 => (any::<usize>(), size).prop_map(|(which, size)| Call::Resize(which, size)),
        1 => Just(Call::Trim),
    ];
    prop::collection::vec(call, 0..150)
}

/// Live blocks by address, each with the byte that fills it.
#[derive(Default)]
struct Model(BTreeMap<usize, (Layout, u8)>);

fn holds(address: usize, size: usize, byte: u8) -> bool {
    // SAFETY: callers pass the initialised start of a live block.
    let bytes = unsafe { slice::from_raw_parts(address as *const u8, size) };
    bytes[0] == byte && bytes[1..] == bytes[..size - 1]
}

impl Model {
    fn add(&mut self, block: *mut u8, layout: Layout) {
        let address = block as usize;
        assert!(address != 0 && address.is_multiple_of(layout.align()), "{block:p} {layout:?}");
        let before = self.0.range(..address + layout.size()).next_back();
        assert!(before.is_none_or(|(start, (other, _))| start + other.size() <= address));
        let byte = self.0.len() as u8 | 1;
        // SAFETY: the block is live and this long.
        unsafe { block.write_bytes(byte, layout.size()) };
        self.0.insert(address, (layout, byte));
    }

    fn remove(&mut self, which: usize) -> Option<(usize, Layout, u8)> {
        let address = *self.0.keys().nth(which.checked_rem(self.0.len())?)?;
        let (layout, byte) = self.0.remove(&address)?;
        assert!(holds(address, layout.size(), byte), "{layout:?} changed");
        Some((address, layout, byte))
    }

    fn apply(&mut self, call: &Call) -> Option<()> {
        // SAFETY: each block is freed once, with the layout that the model has for it.
        let free = |(address, layout, _)| unsafe { ALLOC.dealloc(address as *mut u8, layout) };
        match *call {
            Call::Allocate { size, align, zeroed, count } => {
                let layout = Layout::from_size_align(size, align).unwrap();
                for _ in 0..count {
                    // SAFETY: the size is not zero.
                    let block = unsafe {
                        if zeroed { ALLOC.alloc_zeroed(layout) } else { ALLOC.alloc(layout) }
                    };
                    assert!(!zeroed || holds(block as usize, size, 0), "{layout:?} is not zero");
                    self.add(block, layout);
                }
            }
            Call::Free(which) => free(self.remove(which)?),
            Call::FreeElsewhere(which) => {
                let blocks: Vec<_> = (0..100).filter_map(|_| self.remove(which)).collect();
                std::thread::spawn(move || blocks.into_iter().for_each(free)).join().unwrap();
            }
            Call::Resize(which, size) => {
                let (address, old, byte) = self.remove(which)?;
                // SAFETY: the block is live, and the size is not zero.
                let block = unsafe { ALLOC.realloc(address as *mut u8, old, size) };
                assert!(holds(block as usize, size.min(old.size()), byte), "{old:?} to {size}");
                self.add(block, Layout::from_size_align(size, old.align()).unwrap());
            }
            Call::Trim => drop(nodalloc::trim()),
        }
        Some(())
    }
}

fn check_random_calls() {
    let config = Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&calls(), |calls| {
        let before = in_use();
        let mut model = Model::default();
        calls.iter().for_each(|call| _ = model.apply(call));
        let live: usize = model.0.values().map(|(layout, _)| layout.size()).sum();
        prop_assert!(in_use() >= before + live);
        while model.apply(&Call::Free(0)).is_some() {}
        drop(model);
        // The first thread leaves a little of std's behind.
        prop_assert!(in_use().abs_diff(before) < 4096, "{before} became {}", in_use());
        Ok(())
    });
    result.unwrap();
}

#[test]
fn random_calls_match_the_model() {
    under_each_backend(check_random_calls);
}

#[test]
fn random_calls_match_the_model_while_memory_is_released() {
    isolated(&[("NODALLOC_RELEASE_AFTER", "10ms")], check_random_calls);
}

#[test]
fn an_impossible_request_is_null_and_harms_nothing() {
    under_each_backend(|| {
        let small = Layout::from_size_align(100_000, 8).unwrap();
        // SAFETY: no size is zero, and `block` stays live because each `realloc` fails.
        unsafe {
            let block = ALLOC.alloc(small);
            block.write_bytes(9, small.size());
            for size in [1 << 47, 1 << 60, isize::MAX as usize - 7] {
                let huge = Layout::from_size_align(size, 8).unwrap();
                assert!(ALLOC.alloc(huge).is_null() && ALLOC.alloc_zeroed(huge).is_null());
                assert!(ALLOC.realloc(block, small, size).is_null());
            }
            assert!(ALLOC.alloc(Layout::from_size_align(8, 1 << 62).unwrap()).is_null());
            assert!(holds(block as usize, small.size(), 9));
            ALLOC.dealloc(block, small);
        }
        assert_eq!(vec![3u8; 8 * MIB].pop(), Some(3));
    });
}

#[test]
fn any_alignment_survives_realloc() {
    under_each_backend(|| {
        let mut model = Model::default();
        for align in (0..=30).map(|shift| 1 << shift) {
            model.apply(&Call::Allocate { size: 8, align, zeroed: true, count: 1 });
            for size in [24, 5000, 70_000, 3 * MIB, 300_000, 1] {
                model.apply(&Call::Resize(0, size)).unwrap();
            }
            model.apply(&Call::Free(0)).unwrap();
        }
    });
}

#[test]
fn a_large_block_grows_where_it_lies() {
    isolated(&[], || {
        let mut bytes = vec![1u8; 8 * MIB];
        let start = bytes.as_ptr();
        bytes.resize(200 * MIB, 2);
        assert_eq!(bytes.as_ptr(), start);
    });
}
