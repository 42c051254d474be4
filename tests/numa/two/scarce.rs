//! Memory that is scarce, locked or backed by huge pages: what takes a kernel of one's own to set up.

use std::hint::black_box;
use std::sync::Barrier;
use std::{fs, thread};

use nodalloc::Placement;

use crate::guest::*;
use crate::support::*;

fn touched(size: usize) -> Vec<u8> {
    let mut block = Vec::with_capacity(size);
    block.spare_capacity_mut().iter_mut().step_by(PAGE).for_each(|byte| _ = byte.write(1));
    black_box(block)
}

fn assert_huge_pages_are_always_on() {
    let mode = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap();
    assert!(mode.contains("[always]"), "{mode}");
}

/// The resident size while 500 threads hold 60 KiB each, in blocks of 16 B to 2 KiB.
fn print_resident_with_500_threads() {
    let barrier = Barrier::new(501);
    thread::scope(|scope| {
        for seed in 0..500 {
            let barrier = &barrier;
            let hold =
                move || (Random(seed).blocks(60 << 10, 4, 11), barrier.wait(), barrier.wait());
            thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, hold).unwrap();
        }
        barrier.wait();
        eprint!("{}", resident());
        barrier.wait();
    });
}

guest_tests! {
    fn small_and_large_blocks_alternate_under_a_cgroup_limit() {
        let join = "cd /sys/fs/cgroup && mkdir -p tight && echo 512M >tight/memory.max \
                    && echo $$ >tight/cgroup.procs && exec \"$@\"";
        for (backend, rounds) in [("bfc", 50), ("pool", 3)] {
            alone(&["sh", "-c", join, "sh"], &[("NODALLOC_BACKEND", backend)], || {
                assert!(fs::read_to_string("/proc/self/cgroup").unwrap().contains("tight"));
                for size in [2048, 10 * MIB].repeat(rounds) {
                    black_box((0..300 * MIB / size).map(|_| touched(size)).collect::<Vec<_>>());
                }
            });
        }
    }

    fn without_overcommit_most_of_the_room_is_used_and_then_requests_fail() {
        let strict = "cd /proc/sys/vm && echo 524288 >overcommit_kbytes && echo 2 >overcommit_memory \
                      && \"$@\"; status=$?; echo 0 >overcommit_memory; exit $status";
        for backend in ["bfc", "pool"] {
            alone(&["sh", "-c", strict, "sh"], &[("NODALLOC_BACKEND", backend)], || {
                assert_exhaustion_is_survived(400 * MIB);
            });
        }
    }

    fn zeroed_memory_is_zero_after_mlockall() {
        for backend in ["bfc", "pool"] {
            alone(&[], &[("NODALLOC_BACKEND", backend)], || {
                // SAFETY: locking changes no contents.
                assert_eq!(unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) }, 0);
                let mut random = Random(1);
                for _ in 0..3 {
                    let mut blocks = random.blocks(16 * MIB, 10, 22);
                    let sizes: Vec<_> = blocks.iter().map(Vec::len).collect();
                    blocks.retain(|_| random.below(8) == 0);
                    nodalloc::trim();
                    let zeroed: Vec<_> = sizes.iter().map(|&size| black_box(vec![0u8; size])).collect();
                    assert!(zeroed.iter().all(|block| block[0] == 0 && block[1..] == block[..block.len() - 1]));
                    blocks.iter().for_each(|block| assert_intact(block));
                }
            });
        }
    }

    fn scattered_node_bound_blocks_take_few_mappings() {
        // The blocks are larger than the guest, and never written.
        let generous = "echo 1 >/proc/sys/vm/overcommit_memory && \"$@\"; status=$?; \
                        echo 0 >/proc/sys/vm/overcommit_memory; exit $status";
        alone(&["sh", "-c", generous, "sh"], &[], || {
            let handles = [0, 1].map(|it| Placement::Strict(node(it)).allocator().unwrap());
            let block = |at: usize| {
                allocator_api2::vec::Vec::<u8, _>::with_capacity_in(64 << 10, handles[at / 2 % 2])
            };
            let blocks: Vec<_> = (0..100_000).map(block).collect();
            let kept: Vec<_> = black_box(blocks).into_iter().step_by(2).collect();
            nodalloc::trim();
            // A hole shares its first and last page with its neighbours.
            assert!(nodalloc::stats().total.memory.cached < 64 * MIB + kept.len() * PAGE);
            let mappings = fs::read_to_string("/proc/self/maps").unwrap().lines().count();
            assert!(mappings < 1000 && kept.len() == 50_000, "{mappings} mappings");
        });
    }

    fn a_few_blocks_take_no_huge_page() {
        assert_huge_pages_are_always_on();
        // The harness's thread and the scavenger would have stacks large enough for a huge page.
        let variables = [("RUST_MIN_STACK", "262144"), ("NODALLOC_RELEASE_AFTER", "never")];
        let bytes = alone(&[], &variables, || {
            let _blocks = Random(1).blocks(4 << 10, 4, 9);
            eprint!("{}", resident());
            assert!(resident() <= MIB);
        });
        println!("{bytes} bytes of anonymous memory");
    }

    fn hundreds_of_threads_take_little_more_than_on_glibc() {
        assert_huge_pages_are_always_on();
        // Which node each thread starts on decides how many huge pages are part-used.
        let median = |backend| {
            let mut sizes = ["1", "2", "3"].map(|run| {
                let variables = [("NODALLOC_BACKEND", backend), ("RUST_MIN_STACK", "262144"), ("RUN", run)];
                let text = alone(&[], &variables, print_resident_with_500_threads);
                (!text.is_empty()).then(|| text.parse::<usize>().unwrap())
            });
            sizes.sort_unstable();
            sizes[1]
        };
        // Only the processes that measure get no figures.
        if let [Some(ours), Some(glibc)] = ["bfc", "base"].map(median) {
            println!("{ours} bytes against {glibc}");
            assert!(ours * 10 <= glibc * 14);
        }
    }
}
