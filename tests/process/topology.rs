//! Machines that a guest cannot be, as made-up sysfs trees.

use std::fs;

use nodalloc::{NodeId, NodeProblem, NodeSet, Topology};

pub fn nodes<const N: usize>(numbers: [u16; N]) -> NodeSet {
    numbers.into_iter().map(NodeId::new).collect()
}

/// A machine from each node's number, CPU list and distances, and the list of those with memory.
pub fn machine(shape: &[(u16, impl AsRef<str>, impl AsRef<str>)], has_memory: &str) -> Topology {
    let root = tempfile::tempdir().unwrap();
    let write = |file: &str, text: &str| {
        let path = root.path().join("devices/system/node").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    };
    let online: NodeSet = shape.iter().map(|node| NodeId::new(node.0)).collect();
    write("online", &online.to_string());
    write("has_memory", has_memory);
    for (number, cpus, distances) in shape {
        write(&format!("node{number}/cpulist"), cpus.as_ref());
        write(&format!("node{number}/distance"), distances.as_ref());
    }
    Topology::from_sysfs(root.path()).unwrap()
}

pub fn one_node() -> Topology {
    machine(&[(0, "0-1", "10")], "0")
}

pub fn two_nodes() -> Topology {
    machine(&[(0, "0", "10 21"), (1, "1", "21 10")], "0-1")
}

/// The node whose memory each CPU's threads get.
fn homes<const N: usize>(topology: &Topology, cpus: [usize; N]) -> [usize; N] {
    cpus.map(|cpu| topology.nearest_memory(topology.node_of_cpu(cpu).unwrap()).index())
}

/// Nodes 4 to 7, where the kernel starts a row of distances with a space.
fn sparse(has_memory: &str) -> Topology {
    let shape = [
        (4, "0-1", " 10 32 21 12"),
        (5, "2-3", " 32 10 12 21"),
        (6, "4,6", " 21 12 10 32"),
        (7, "5,7", " 12 21 32 10"),
    ];
    machine(&shape, has_memory)
}

#[test]
fn nodes_need_not_start_at_zero() {
    let topology = sparse("4-7");
    assert_eq!(homes(&topology, [0, 3, 6, 7]), [4, 5, 6, 7]);
    assert_eq!(topology.cpus(NodeId::new(6)).collect::<Vec<_>>(), [4, 6]);
    assert_eq!(topology.distance(NodeId::new(4), NodeId::new(7)), Some(12));
    assert_eq!(topology.distance(NodeId::new(0), NodeId::new(7)), None);
    for missing in [0, 8, u16::MAX] {
        let error = topology.check(NodeId::new(missing)).unwrap_err().to_string();
        assert_eq!(error, format!("node {missing} does not exist; this machine has nodes 4-7"));
    }
}

#[test]
fn a_node_without_memory_uses_the_nearest_with_some() {
    let topology = sparse("5-7");
    assert_eq!(homes(&topology, [0, 3]), [7, 5]);
    let error = topology.check(NodeId::new(4)).unwrap_err();
    assert_eq!(error.to_string(), "node 4 has no memory; this process may use nodes 5-7");
}

#[test]
fn a_node_outside_the_cpuset_uses_the_nearest_inside_until_that_changes() {
    let topology = sparse("4-7").with_allowed(nodes([5, 6]));
    assert_eq!(topology.memory_nodes(), nodes([5, 6]));
    assert_eq!(homes(&topology, [0, 3, 6, 7]), [6, 5, 6, 5]);
    assert_eq!(topology.check(NodeId::new(7)).unwrap_err().problem(), NodeProblem::NotAllowed);
    let topology = topology.with_allowed(nodes([7]));
    assert_eq!(homes(&topology, [0, 3, 6, 7]), [7; 4]);
    assert_eq!(topology.check(NodeId::new(7)), Ok(()));
}

#[test]
fn a_node_without_cpus_can_hold_memory() {
    let topology = machine(&[(0, "0-3", "10 40"), (255, "", "40 10")], "0,255");
    assert!(topology.is_numa());
    assert_eq!(topology.cpu_count(NodeId::new(255)), 0);
    assert_eq!(topology.check(NodeId::new(255)), Ok(()));
}

#[test]
fn one_node_with_memory_is_not_numa() {
    let topology = machine(&[(0, "0", "10 11"), (1, "1", "11 10")], "1");
    assert!(!topology.is_numa());
    assert_eq!(homes(&topology, [0, 1]), [1, 1]);
}

#[test]
fn a_ring_of_1024_nodes_has_8192_cpus() {
    let node = |number: u16| {
        let cpus = (0..8).map(|turn| (turn * 1024 + number).to_string());
        let hops = (0..1024).map(|other| number.abs_diff(other).min(1024 - number.abs_diff(other)));
        let distances = hops.map(|hops| (10 + hops).min(255).to_string());
        (number, cpus.collect::<Vec<_>>().join(","), distances.collect::<Vec<_>>().join(" "))
    };
    let topology = machine(&(0..1024).map(node).collect::<Vec<_>>(), "70-1000");
    assert_eq!(topology.nodes().len(), 1024);
    assert_eq!(homes(&topology, [0, 60, 1024 + 500, 8191]), [1000, 70, 500, 1000]);
    assert_eq!(topology.cpu_count(NodeId::new(1023)), 8);
}

#[test]
fn a_list_of_cpus_can_be_many_pages_long() {
    let every_other =
        |first| (first..8192).step_by(2).map(|cpu| format!("{cpu},")).collect::<String>();
    let topology = machine(&[(0, every_other(0), "10 20"), (1, every_other(1), "20 10")], "0-1");
    assert!((0..8192).all(|cpu| homes(&topology, [cpu]) == [cpu % 2]));
}

#[test]
fn damaged_files_still_give_every_cpu_a_home() {
    let topology = machine(&[(0, "x,9-3,1-99999999999", "?"), (2, "0", "1 2 3 4 5")], "garbage");
    assert_eq!(homes(&topology, [0, 8191]), [2, 0]);
    assert_eq!(topology.with_allowed(nodes([9])).memory_nodes(), nodes([0, 2]));
}

#[test]
fn a_tree_without_nodes_is_an_error_that_names_the_file() {
    let error = Topology::from_sysfs(tempfile::tempdir().unwrap().path()).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
    assert!(error.to_string().contains("devices/system/node/online"), "{error}");
}
