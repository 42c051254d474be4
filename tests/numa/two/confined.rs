//! Placement under locked memory and system call filters, and threads that confine themselves.

use std::{fs, slice, thread};

use nodalloc::source::{Mapped, Source};
use nodalloc::{Bfc, Placement, Topology};

use crate::guest::*;
use crate::seccomp::{RESOURCES, kill_for};
use crate::support::MIB;

fn lock_future_memory() {
    // SAFETY: the call touches no memory.
    assert_eq!(unsafe { libc::mlockall(libc::MCL_FUTURE) }, 0);
}

/// Blocks that a thread of node 1 allocates, and one of node 0 writes first.
fn written_from_afar() -> Spread {
    let mut block = on(1, || Vec::<u8>::with_capacity(16 * MIB));
    on(0, || block.resize(16 * MIB, 1));
    Spread::of(&[block])
}

fn huge_kib() -> usize {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = rollup.lines().find_map(|line| line.strip_prefix("AnonHugePages:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

guest_tests! {
    fn locked_memory_is_placed_before_it_is_filled() {
        alone(&[], &[], || on(0, || {
            lock_future_memory();
            for placement in [Placement::Strict(node(1)), Placement::Preferred(node(1))] {
                Spread::of(&placement.run(|| mixed(written)).unwrap()).assert_on(1);
            }
            let blocks = Placement::Interleave(nodes(&[0, 1])).run(|| mixed(written)).unwrap();
            Spread::of(&blocks).assert_even_over(&[0, 1]);

            let region = Mapped::bound_to(node(1)).acquire(8 * MIB, 1).unwrap();
            Spread::of_ranges([(region, 8 * MIB)].into_iter()).assert_on(1);
            let arena = Bfc::builder().source(Mapped::bound_to(node(1))).build().unwrap();
            let mut block = allocator_api2::vec::Vec::new_in(&arena);
            block.resize(8 * MIB, 1u8);
            Spread::of(slice::from_ref(&block)).assert_on(1);
        }));
    }

    fn locked_memory_gets_huge_pages_only_if_it_asks() {
        alone(&[], &[], || {
            lock_future_memory();
            for (huge, expected) in [(nodalloc::HugePages::Auto, 0), (nodalloc::HugePages::Always, 8192)] {
                let before = huge_kib();
                Mapped::new().huge_pages(huge).acquire(8 * MIB, 2 * MIB).unwrap();
                assert_eq!(huge_kib() - before, expected);
            }
        });
    }

    fn under_a_filter_that_kills_first_touch_places_and_says_so() {
        kill_for(&[libc::SYS_mbind, libc::SYS_set_mempolicy]);
        let log = alone(&[], &[], || {
            on_each(&[0, 1], |node| Spread::of(&mixed(written)).assert_on(node));
            assert_eq!(fallbacks("mbind"), 1);
            assert!(Placement::Strict(node(1)).allocator().is_err());
        });
        assert_eq!(log, "");
    }

    fn a_pinned_thread_survives_a_filter_that_comes_later() {
        alone(&[], &[], || {
            let blocks = on(1, || {
                let before = mixed(written);
                kill_for(&RESOURCES);
                let error = Topology::current().confine_thread(node(0)).unwrap_err();
                assert!(error.to_string().contains("sched_setaffinity"), "{error}");
                Topology::current().confine_thread(node(1)).unwrap();
                [before, mixed(written), mixed(written)]
            });
            blocks.iter().for_each(|blocks| Spread::of(blocks).assert_on(1));
        });
    }

    fn under_a_filter_that_allows_it_memory_is_still_bound() {
        kill_for(&[libc::SYS_mincore]);
        alone(&[], &[], || {
            written_from_afar().assert_on(1);
            assert_eq!(fallbacks("mbind"), 0);
        });
    }

    fn a_thread_confines_itself_to_any_node_that_the_process_may_use() {
        let topology = Topology::current();
        alone(&[], &[], || on(0, || {
            assert_eq!(topology.cpu_nodes(), nodes(&[0, 1]));
            topology.confine_thread(node(1)).unwrap();
            assert_eq!(thread::available_parallelism().unwrap().get(), 2);
            Spread::of(&mixed(written)).assert_on(1);
        }));
        let only_node_1 = || {
            assert_eq!(topology.cpu_nodes(), nodes(&[1]));
            let error = topology.confine_thread(node(0)).unwrap_err();
            assert!(error.to_string().ends_with("no CPU that this process may use; it may run on nodes 1"));
            topology.confine_thread(node(1)).unwrap();
            assert_eq!(thread::available_parallelism().unwrap().get(), 1);
        };
        alone(&["taskset", "-c", "3"], &[], only_node_1);
        alone(&["env"], &[], || {
            fs::create_dir("/sys/fs/cgroup/shrunk").unwrap();
            fs::write("/sys/fs/cgroup/shrunk/cpuset.cpus", "3").unwrap();
            fs::write("/sys/fs/cgroup/shrunk/cgroup.procs", "0").unwrap();
            only_node_1();
        });
    }
}
