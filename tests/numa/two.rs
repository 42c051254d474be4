//! Two nodes of two CPUs each: the defaults, and the policies that a process can inherit.

mod confined;
mod scarce;

use std::{fs, thread};

use nodalloc::report::{Problem, Snapshot};
use nodalloc::{Placement, PlacementError, ProcessState, Topology};

use crate::guest::*;
use crate::support::{MIB, eventually};
use crate::{seccomp, table};

/// Gives `mbind` and `get_mempolicy` the answer that a container's seccomp profile gives, in this
/// thread and the processes that it starts.
fn forbid_policies() {
    let refuse = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
    seccomp::filter(&[libc::SYS_mbind, libc::SYS_get_mempolicy], refuse, seccomp::ALLOW);
}

/// One thread allocates 128 MiB, and a thread of each node writes half.
fn assert_halves_lie_with_their_writers() {
    let mut block = on(0, || vec![0u8; 128 * MIB]);
    thread::scope(|scope| {
        for (node, half) in block.chunks_mut(64 * MIB).enumerate() {
            scope.spawn(move || {
                pin(node);
                half.iter_mut().step_by(PAGE).for_each(|byte| *byte = 1);
                // A huge page can straddle the middle.
                let spread = Spread::of(&[half]);
                assert!(spread.percent_on(node) >= 96.0, "{spread:?}");
            });
        }
    });
}

guest_tests! {
    fn pages_move() {
        alone(&[], &[], || crate::moving::assert_blocks_move_alone_and_are_not_reused(0, 1));
    }

    fn every_cell_of_the_table_is_local() {
        let huge = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap();
        assert!(huge.contains("[always]"), "{huge}");
        eprint!("{}", alone(&[], &[], || table::assert_local("nodalloc", &SIZES, [0, 1])));
    }

    fn every_cell_is_local_under_taskset() {
        eprint!("{}", alone(&["taskset", "-c", "2,3"], &[], || {
            // No thread has pinned itself, yet the memory is bound.
            let mut blocks = mixed(Vec::<u8>::with_capacity);
            on(0, || blocks.iter_mut().for_each(|block| block.resize(block.capacity(), 1)));
            Spread::of(&blocks).assert_on(1);
            drop(blocks);
            table::assert_local("nodalloc under taskset", &SIZES, [0, 1]);
        }));
    }

    fn the_system_allocator_fails_the_same_measurement() {
        eprint!("{}", alone(&[], &[], || {
            let lowest = table::measure("system", &std::alloc::System, &SIZES, [0, 1]);
            assert!(lowest[2..].iter().all(|&share| share < 50.0), "{lowest:?}");
        }));
    }

    fn the_advisor_names_frees_from_another_node() {
        alone(&[], &[], || {
            for (consumer, expected) in [(0, None), (1, Some(Problem::CrossNodeFrees))] {
                let blocks = on(0, || (0..50_000).map(|_| written(64)).collect::<Vec<_>>());
                // The consumer comes from the other node, and after moving only frees.
                on(1 - consumer, || {
                    written(100_000);
                    pin(consumer);
                    drop(blocks);
                });
                let findings = Snapshot::take().advice().findings;
                assert_eq!(findings.first().map(|finding| finding.problem), expected);
            }
        });
    }

    fn sampled_blocks_are_local_too() {
        alone(&[], &[], || {
            nodalloc::profile::start_with_interval(1);
            let blocks = on_each(&[0, 1], |_| [SIZES; 8].concat().into_iter().map(written).collect::<Vec<_>>());
            blocks.iter().zip(0..).for_each(|(blocks, node)| Spread::of(blocks).assert_on(node));
        });
    }

    fn each_node_can_have_its_own_back_end() {
        eprint!("{}", alone(&[], &[("NODALLOC_BACKEND", "0=bfc,1=pool")], || {
            let names = nodalloc::stats().nodes.into_iter().map(|it| it.backend.to_string());
            assert_eq!(names.collect::<Vec<_>>(), ["bfc", "pool"]);
            table::assert_local("pool after bfc", &SIZES[1..], [0, 1]);
        }));
        alone(&[], &[("NODALLOC_BACKEND", "0=base,1=bfc")], || {
            let mut blocks = on(0, || mixed(written));
            on(1, || {
                blocks.iter_mut().for_each(|block| block.extend_from_within(..));
                Spread::of(&blocks).assert_on(1);
            });
            assert!(on(0, || blocks.into_iter().all(|it| it[0] == 1 && it[it.len() - 1] == 1)));
        });
    }

    fn a_wide_block_lands_with_its_writers() {
        alone(&[], &[], assert_halves_lie_with_their_writers);
    }

    fn an_inherited_policy_is_obeyed() {
        alone(&["/usr/bin/numactl", "--membind=1"], &[], || on(0, || Spread::of(&mixed(written))).assert_on(1));
        alone(&["/usr/bin/numactl", "--interleave=all"], &[], || {
            on(0, || Spread::of(&mixed(written)).assert_even_over(&[0, 1]));
        });
    }

    fn the_other_modes_do_as_they_say() {
        alone(&[], &[("NODALLOC_NUMA", "interleave")], || {
            on(0, || Spread::of(&mixed(written)).assert_even_over(&[0, 1]));
        });
        for mode in ["first-touch", "off"] {
            alone(&[], &[("NODALLOC_NUMA", mode)], || {
                let mut block = on(0, || Vec::with_capacity(24 * MIB));
                on(1, || block.resize(24 * MIB, 1));
                assert!(Spread::of(&[block]).percent_on(1) > 90.0);
            });
        }
    }

    fn frees_from_another_node_are_counted() {
        alone(&[], &[], || {
            let blocks = on(0, || mixed(written));
            let remote = || nodalloc::stats().nodes[0].remote_frees as usize;
            let (count, before) = (blocks.len(), remote());
            on(1, || (written(8), drop(blocks)));
            assert!((count..count + 100).contains(&(remote() - before)), "{} of {count}", remote());
        });
    }

    fn tracking_covers_every_heap_of_a_node() {
        alone(&[], &[("NODALLOC_PROFILE", "track")], || {
            let _blocks = on(1, || [MIB, 40 * MIB].map(written));
            let records = ProcessState::global().tracking(node(1));
            let live: usize = records.map(|record| record.totals().live).sum();
            // The back end sees whole segments.
            assert!((41 * MIB..52 * MIB).contains(&live), "{live}");
        });
    }

    fn node_1_can_be_looked_up_before_node_0() {
        alone(&[], &[], || {
            let state = ProcessState::new(nodalloc::Config::new());
            for number in [1, 0] {
                let mut block = allocator_api2::vec::Vec::new_in(state.allocator(node(number)).unwrap());
                on(1 - number, || block.resize(4 * MIB, 1));
                Spread::of(&[block]).assert_on(number);
            }
        });
    }

    fn without_mbind_first_touch_places_and_strict_is_an_error() {
        forbid_policies();
        let log = alone(&[], &[], || {
            on_each(&[0, 1], |node| Spread::of(&mixed(written)).assert_on(node));
            assert_eq!((fallbacks("mbind"), fallbacks("")), (1, 1));
            let strict = Placement::Strict(node(1));
            assert!(matches!(strict.allocator(), Err(PlacementError::Refused(_))));
            assert!(matches!(strict.run(|| ()), Err(PlacementError::Refused(_))));
        });
        assert_eq!(log, "");
    }

    fn without_sysfs_the_machine_is_one_node() {
        let hide = "mount -t tmpfs none /sys && exec \"$@\"";
        alone(&["unshare", "-m", "sh", "-c", hide, "sh"], &[], || {
            assert_eq!(Topology::current().nodes(), nodes(&[0]));
            assert_eq!(Topology::current().cpu_count(node(0)), 4);
            mixed(written).iter().for_each(|block| assert_eq!(block[0], 1));
            assert_eq!(fallbacks("sysfs"), 1);
        });
    }

    fn a_change_of_cpuset_is_followed() {
        alone(&[], &[], || {
            let set = |file: &str, value: &str| {
                fs::write(format!("/sys/fs/cgroup/changing/{file}"), value).unwrap();
            };
            fs::create_dir("/sys/fs/cgroup/changing").unwrap();
            set("cgroup.procs", "0");
            on(1, || {
                let mut held = vec![mixed(written)];
                for (allowed, home) in [("0", 0), ("0-1", 1)] {
                    set("cpuset.mems", allowed);
                    eventually("the new home", || {
                        written(2 * MIB)[0] == 1 && Topology::current().home_node() == node(home)
                    });
                    // The kernel has moved the pages that were free, too.
                    nodalloc::trim();
                    held.push(mixed(written));
                    assert!(Spread::of(&held[held.len() - 1]).percent_on(home) > 85.0);
                    assert_eq!(Placement::Strict(node(1)).allocator().is_ok(), home == 1);
                }
            });
            assert_eq!(fallbacks("outside the cpuset"), 1);
        });
    }

    #[cfg(feature = "hwloc")]
    fn hwloc_sees_the_same_machine() {
        alone(&[], &[], compare_with_hwloc);
    }
}
