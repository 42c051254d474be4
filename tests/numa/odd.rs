//! Node 2 has a CPU and no memory, and is nearest to node 1. Node 3 has memory and no CPU.

use nodalloc::{Placement, Topology};

use crate::guest::*;

guest_tests! {
    fn pages_move() {
        alone(&[], &[], || crate::moving::assert_blocks_move_alone_and_are_not_reused(0, 3));
    }

    fn a_cpu_without_memory_gets_the_nearest_and_says_so_once() {
        alone(&[], &[], || {
            for _ in 0..2 {
                let mut blocks = on(2, || mixed(Vec::<u8>::with_capacity));
                on(0, || blocks.iter_mut().for_each(|block| block.resize(block.capacity(), 1)));
                Spread::of(&blocks).assert_on(1);
            }
            assert_eq!((fallbacks("node 2: fallback: it has no memory"), fallbacks("")), (1, 1));
        });
    }

    fn memory_without_cpus_can_be_asked_for() {
        alone(&[], &[], || {
            Spread::of(&Placement::Strict(node(3)).run(|| mixed(written)).unwrap()).assert_on(3);
            let everywhere = Placement::Interleave(Topology::current().memory_nodes());
            Spread::of(&everywhere.run(|| mixed(written)).unwrap()).assert_even_over(&[0, 1, 3]);
        });
    }

    fn an_impossible_node_is_an_error_that_names_the_others() {
        alone(&[], &[], || {
            let error = |placement: Placement| placement.allocator().unwrap_err().to_string();
            let missing = "node 4 does not exist; this machine has nodes 0-3";
            assert_eq!(error(Placement::Preferred(node(4))), missing);
            assert_eq!(error(Placement::Interleave(nodes(&[0, 4]))), missing);
            let empty = "node 2 has no memory; this process may use nodes 0-1,3";
            assert_eq!(error(Placement::Strict(node(2))), empty);
        });
    }

    #[cfg(feature = "hwloc")]
    fn hwloc_sees_the_same_machine() {
        alone(&[], &[], compare_with_hwloc);
    }
}
