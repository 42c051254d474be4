//! Random and extreme calls, against the model in `calls`.

use std::alloc::{GlobalAlloc, Layout};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::ALLOC;
use crate::calls::{Call, Model, check, holds};
use crate::support::*;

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

fn check_random_calls() {
    let config = Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&calls(), |calls| {
        check(&calls);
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
#[cfg_attr(feature = "hardened", ignore = "a hardened block moves when its room is used up")]
fn a_large_block_grows_where_it_lies() {
    isolated(&[], || {
        let mut bytes = vec![1u8; 8 * MIB];
        let start = bytes.as_ptr();
        bytes.resize(30 * MIB, 2);
        assert_eq!(bytes.as_ptr(), start);
    });
}

#[test]
#[cfg_attr(feature = "hardened", ignore = "it would read every byte of the gap")]
fn blocks_that_lie_gigabytes_apart_keep_their_own_sizes() {
    isolated(&[], || {
        let mut random = Random(3);
        let mut blocks = random.blocks(32 * MIB, 15, 20);
        // One part of the address map covers 4 GiB.
        let _gap = [256 * MIB; 16].map(|size| std::hint::black_box(Vec::<u8>::with_capacity(size)));
        blocks.extend(random.blocks(96 * MIB, 15, 20));
        for _ in 0..3000 {
            let (at, block) = (random.below(blocks.len()), patterned(random.size(15, 20)));
            assert_intact(&std::mem::replace(&mut blocks[at], block));
        }
    });
}
