//! A process whose addresses are limited.

use std::hint::black_box;

use crate::support::*;

const LIMITED: [&str; 4] = ["sh", "-c", "ulimit -v 524288 && exec \"$@\"", "sh"];
/// glibc would set 64 MiB aside for the harness's thread.
const ONE_ARENA: (&str, &str) = ("MALLOC_ARENA_MAX", "1");

#[test]
fn under_ulimit_v_most_of_the_room_is_used_and_then_requests_fail() {
    for backend in ["bfc", "pool"] {
        let variables = [("NODALLOC_BACKEND", backend), ONE_ARENA];
        isolated_under(&LIMITED, &variables, || assert_exhaustion_is_survived(420 * MIB));
    }
}

#[test]
fn the_profiler_goes_without_stacks_while_the_system_refuses_memory() {
    /// Allocates from a stack of its own for each `path`.
    #[inline(never)]
    fn branch(path: u32) -> bool {
        match path {
            0 => black_box(&mut Vec::<u8>::new()).try_reserve_exact(64).is_ok(),
            _ if path.is_multiple_of(2) => black_box(branch(path / 2)),
            _ => black_box(!black_box(!branch(black_box(path) / 2))),
        }
    }
    isolated_under(&LIMITED, &[ONE_ARENA], || {
        nodalloc::profile::start_with_interval(1);
        let _keeps_a_slab = black_box(Box::new([0u8; 64]));
        let mut all = Vec::with_capacity(1 << 12);
        for size in [16 * MIB, MIB, 64 << 10] {
            while let mut block = Vec::<u8>::new()
                && block.try_reserve_exact(size).is_ok()
            {
                all.push(block);
            }
        }
        let served = (1..20_000).filter(|&path| branch(path)).count();
        drop(all);
        assert_eq!(served, 19_999);
    });
}
