//! Four nodes of one CPU and 512 MiB each: explicit placement, and a full node.

use allocator_api2::vec;
use nodalloc::Placement;

use crate::guest::*;
use crate::support::MIB;
use crate::table;

fn through(placement: Placement) -> Spread {
    let handle = placement.allocator().unwrap();
    Spread::of(&mixed(|size| vec![in handle; 1u8; size]))
}

guest_tests! {
    fn pages_move() {
        alone(&[], &[], || crate::moving::assert_blocks_move_alone_and_are_not_reused(3, 1));
    }

    fn the_table_holds_between_far_nodes() {
        eprint!("{}", alone(&[], &[], || table::assert_local("nodes 1 and 2", &SIZES[1..], [1, 2])));
    }

    fn each_node_gets_its_own_memory() {
        alone(&[], &[], || {
            on_each(&[0, 1, 2, 3], |node| Spread::of(&mixed(written)).assert_on(node));
        });
    }

    fn handles_place_blocks_of_every_size() {
        alone(&[], &[], || {
            pin(3);
            through(Placement::Local).assert_on(3);
            through(Placement::Preferred(node(1))).assert_on(1);
            through(Placement::Strict(node(2))).assert_on(2);
            through(Placement::Interleave(nodes(&[0, 2]))).assert_even_over(&[0, 2]);
            Spread::of(&mixed(written)).assert_on(3);
        });
    }

    fn a_growing_vector_stays_where_its_handle_says() {
        alone(&[], &[], || {
            let mut bytes = vec::Vec::new_in(Placement::Strict(node(2)).allocator().unwrap());
            for (writer, size) in [(0, 100), (1, 100_000), (3, 48 * MIB)] {
                on(writer, || bytes.resize(size, 1u8));
                Spread::of(&[&bytes]).assert_on(2);
            }
        });
    }

    fn a_first_touch_block_follows_each_new_writer() {
        alone(&[], &[], || {
            pin(0);
            let handle = Placement::FirstTouch.allocator().unwrap();
            for (size, writer) in [(MIB / 2, 1), (MIB / 2, 3), (16 * MIB, 1), (16 * MIB, 3)] {
                let mut block = vec::Vec::with_capacity_in(size, handle);
                on(writer, || block.resize(size, 1u8));
                Spread::of(&[block]).assert_on(writer);
            }
        });
    }

    fn run_places_plain_vectors_and_then_stops() {
        alone(&[], &[], || {
            pin(0);
            let load = || (mixed(written), written(48 * MIB));
            let (blocks, wide) = Placement::Interleave(nodes(&[1, 2, 3])).run(load).unwrap();
            Spread::of(&blocks).assert_even_over(&[1, 2, 3]);
            Spread::of(&[&wide]).assert_even_over(&[1, 2, 3]);
            on(2, || drop((blocks, wide)));

            let nested = || {
                let inner = Placement::Strict(node(2)).run(load).unwrap();
                (inner, load())
            };
            let (inner, outer) = Placement::Preferred(node(3)).run(nested).unwrap();
            for ((blocks, wide), node) in [(inner, 2), (outer, 3), (load(), 0)] {
                Spread::of(&blocks).assert_on(node);
                Spread::of(&[wide]).assert_on(node);
            }
        });
    }

    fn nodes_of_counts_the_bytes_on_each_node() {
        alone(&[], &[("NODALLOC_HUGE_PAGES", "never")], || {
            let mut block = vec![0u8; 64 * MIB];
            let start = block.as_ptr().align_offset(PAGE);
            let pages = &mut block[start..];
            on(1, || pages[..MIB].fill(1));
            on(3, || pages[MIB..3 * MIB].fill(1));
            let residence = nodalloc::nodes_of(&pages[100..4 * MIB]).unwrap();
            assert_eq!(residence.nodes(), nodes(&[1, 3]));
            assert_eq!([1, 3].map(|it| residence.bytes_on(node(it))), [MIB - 100, 2 * MIB]);
            assert_eq!(residence.bytes_absent(), MIB);
        });
    }

    fn a_full_node_spills_to_the_nearest_and_says_so_once() {
        alone(&[], &[], || {
            pin(2);
            let touched = |_| {
                let mut block = vec![0u8; MIB];
                block.iter_mut().step_by(PAGE).for_each(|byte| *byte = 1);
                block
            };
            let blocks: Vec<_> = (0..640).map(touched).collect();
            let spread = Spread::of(&blocks);
            assert!(spread.percent_on(2) > 60.0 && spread.percent_on(3) > 20.0, "{spread:?}");
            assert!(spread.percent_on(2) + spread.percent_on(3) > 98.0, "{spread:?}");
            assert_eq!(fallbacks("node 2: fallback: its memory is landing on other nodes"), 1);
            let stats = nodalloc::stats();
            let counted = 100.0 * stats.nodes[2].spills as f64 / blocks.len() as f64;
            assert!((counted - spread.percent_on(3)).abs() < 5.0, "{counted} for {spread:?}");
            assert_eq!(stats.nodes[0].spills, 0);
        });
    }

    #[cfg(feature = "hwloc")]
    fn hwloc_sees_the_same_machine() {
        alone(&[], &[], compare_with_hwloc);
    }
}
