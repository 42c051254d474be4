//! Two sockets, each with DRAM, HBM and CXL memory, in that order.

use nodalloc::NodeId;
use nodalloc::hwloc::{Criterion, Error, Machine};

fn tiers() -> Machine {
    Machine::from_xml_file(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tiers.xml")).unwrap()
}

#[test]
fn each_socket_picks_among_its_own_tiers() {
    let machine = tiers();
    let best = |from| {
        [Criterion::Latency, Criterion::Bandwidth, Criterion::Capacity]
            .map(|what| machine.best_node(what, NodeId::new(from)).unwrap().index())
    };
    assert_eq!([best(0), best(3)], [[0, 1, 2], [3, 4, 5]]);
    assert_eq!(machine.cpus(NodeId::new(4)).unwrap(), [2, 3]);
}

#[test]
fn missing_figures_and_nodes_are_errors() {
    let xml = include_str!("../data/tiers.xml").lines().filter(|line| !line.contains("memattr"));
    let machine = Machine::from_xml(&xml.collect::<Vec<_>>().join("\n")).unwrap();
    let best = |from| machine.best_node(Criterion::Bandwidth, NodeId::new(from)).unwrap_err();
    assert!(matches!(best(0), Error::NotReported(Criterion::Bandwidth)), "{}", best(0));
    assert_eq!(best(6).to_string(), "node 6 does not exist; this machine has nodes 0-5");
    assert!(Machine::from_xml("<html>").unwrap_err().to_string().contains("XML"));
}

#[test]
fn a_loaded_machine_binds_no_thread() {
    assert!(matches!(tiers().run_on(NodeId::new(0), || ()), Err(Error::OtherMachine)));
}
