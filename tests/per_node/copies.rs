//! How many copies there are, where they lie, and what a failed build leaves.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../numa/guest.rs"]
mod guest;

use std::sync::Arc;
use std::{env, panic};

use guest::{Spread, alone, mixed, node, nodes, on, written};
use nodalloc::{NodeId, NodeSet, PerNode, Topology};

fn homes() -> NodeSet {
    let topology = Topology::current();
    topology.cpu_nodes().iter().map(|node| topology.nearest_memory(node)).collect()
}

fn last_home() -> NodeId {
    homes().iter().last().unwrap()
}

#[test]
fn each_node_gets_the_copy_that_was_built_for_its_memory() {
    let (topology, mut copies) = (Topology::current(), PerNode::from_fn(|node| (node, 0)));
    copies.iter_mut().for_each(|(_, copy)| copy.1 += 1);
    assert!(
        copies.iter().map(|(node, copy)| (node, *copy)).eq(homes().iter().map(|it| (it, (it, 1))))
    );
    for node in topology.cpu_nodes() {
        let local = || topology.confine_thread(node).map(|()| copies.local().0).unwrap();
        let local = std::thread::scope(|scope| scope.spawn(local).join().unwrap());
        assert_eq!([local, copies.nearest_to(node).0], [topology.nearest_memory(node); 2]);
    }
    assert!(homes().contains(copies.nearest_to(NodeId::new(999)).0));
}

#[test]
fn a_failure_drops_the_other_copies() {
    let counted = Arc::new(());
    let build = |node| if node == last_home() { Err("no file") } else { Ok(Arc::clone(&counted)) };
    assert_eq!(PerNode::new(build).unwrap_err(), "no file");
    assert_eq!(Arc::strong_count(&counted), 1);
}

#[test]
fn a_panic_drops_the_other_copies_and_keeps_its_payload() {
    let counted = Arc::new(());
    let build = |node| match node == last_home() {
        true => panic::resume_unwind(Box::new(7)),
        false => Arc::clone(&counted),
    };
    let payload = panic::catch_unwind(|| PerNode::from_fn(build)).unwrap_err();
    assert_eq!((payload.downcast_ref(), Arc::strong_count(&counted)), (Some(&7), 1));
}

struct Weights {
    inline: [u8; 64 << 10],
    blocks: Vec<Vec<u8>>,
}

/// `homes` has the node whose copy each node with CPUs must get.
fn assert_placed(homes: &[usize]) {
    let build = |_| {
        let mut blocks = mixed(written);
        blocks.push(written(40 << 20));
        Weights { inline: [1; _], blocks }
    };
    // The caller's own confinement must not matter.
    let weights = on(homes.len() - 1, || PerNode::from_fn(build));
    assert_eq!(weights.iter().map(|(node, _)| node).collect::<NodeSet>(), nodes(homes));
    for (cpus, &home) in homes.iter().enumerate() {
        let Weights { inline, blocks } = on(cpus, || weights.local());
        Spread::of(&[inline]).assert_on(home);
        // The smallest blocks are few bytes, so they are checked apart.
        Spread::of(&blocks[..16384]).assert_on(home);
        Spread::of(blocks).assert_on(home);
        println!("node {cpus}: {:.2}% on node {home}", Spread::of(blocks).percent_on(home));
    }
}

fn layout() -> &'static [usize] {
    match env::var("NUMA_VM_LAYOUT").unwrap().as_str() {
        "two" => &[0, 1],
        "four" => &[0, 1, 2, 3],
        "odd" => &[0, 1, 1],
        other => panic!("no expectation for layout {other}"),
    }
}

#[test]
#[ignore = "needs scripts/test-device"]
fn all_that_a_build_allocates_is_on_its_node() {
    assert_placed(layout());
}

#[test]
#[ignore = "needs scripts/test-device"]
fn first_touch_places_the_copies_where_mbind_is_forbidden() {
    let refuse = ["/usr/bin/strace", "-f", "--seccomp-bpf", "-e", "trace=mbind,get_mempolicy"];
    let command = [&refuse[..], &["-e", "inject=mbind,get_mempolicy:error=EPERM"]].concat();
    alone(&command, &[], || {
        assert!(nodalloc::Placement::Preferred(node(1)).allocator().is_err());
        assert_placed(layout());
    });
}

#[test]
#[ignore = "needs scripts/test-device"]
fn a_process_that_is_confined_to_one_node_builds_one_copy() {
    alone(&["/usr/bin/numactl", "--cpunodebind=1"], &[], || {
        let copies = PerNode::from_fn(|_| mixed(written));
        assert_eq!(copies.iter().map(|(node, _)| node).collect::<Vec<_>>(), [node(1)]);
        Spread::of(on(0, || copies.local())).assert_on(1);
    });
}
