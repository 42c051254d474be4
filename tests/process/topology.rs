//! Machines that a guest cannot be, as made-up sysfs trees.

use std::fs;

use nodalloc::{NodeId, NodeProblem, NodeSet, Topology};

pub fn nodes<const N: usize>(numbers: [u16; N]) -> NodeSet {
    numbers.into_iter().map(NodeId::new).collect()
}

/// A machine from each node's number, CPU list and distances, and the list of those with memory.
pub fn machine(shape: &[(u16, impl AsRef<str>, impl AsRef<str>)], has_memory: &str) -> Topology {
    machine_with(shape, has_memory, [])
}

/// As [`machine`], with more files under `devices/system`.
fn machine_with(
    shape: &[(u16, impl AsRef<str>, impl AsRef<str>)],
    has_memory: &str,
    files: impl IntoIterator<Item = (String, String)>,
) -> Topology {
    let root = tempfile::tempdir().unwrap();
    let write_in_system = |file: &str, text: &str| {
        let path = root.path().join("devices/system").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    };
    files.into_iter().for_each(|(file, text)| write_in_system(&file, &text));
    let write = |file: &str, text: &str| write_in_system(&format!("node/{file}"), text);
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

/// The CPUs of each group, in one node whose CPUs `n` and `n + cores` are hyperthreads of one core.
fn groups(cores: usize, cores_per_cache: usize) -> Vec<Vec<usize>> {
    let files = (0..2 * cores).flat_map(|cpu| {
        let core = cpu % cores;
        let first = core - core % cores_per_cache;
        let last = cores.min(first + cores_per_cache) - 1;
        let siblings = format!("{core},{}", core + cores);
        let cache = format!("{first}-{last},{}-{}", first + cores, last + cores);
        [
            (format!("cpu/cpu{cpu}/topology/thread_siblings_list"), siblings.clone()),
            (format!("cpu/cpu{cpu}/cache/index2/shared_cpu_list"), siblings),
            (format!("cpu/cpu{cpu}/cache/index3/shared_cpu_list"), cache),
        ]
    });
    let topology = machine_with(&[(0, format!("0-{}", 2 * cores - 1), "10")], "0", files);
    let members =
        |group| (0..2 * cores).filter(|&it| topology.cpu_group(it).index() == group).collect();
    (0..64).map(members).take_while(|cpus: &Vec<_>| !cpus.is_empty()).collect()
}

#[test]
fn each_cpu_of_a_small_node_is_a_group_numbered_within_the_node() {
    let topology = sparse("4-7");
    assert_eq!([0, 1, 4, 5, 6, 7].map(|cpu| topology.cpu_group(cpu).index()), [0, 1, 0, 0, 1, 1]);
    assert!(topology.cpu_group(9999).index() < 64);
    assert_eq!(groups(32, 8).len(), 64);
}

#[test]
fn in_a_large_node_siblings_share_and_then_neighbours_within_a_cache() {
    assert_eq!(groups(64, 8)[9], [9, 73]);
    let odd_caches = groups(96, 7);
    assert_eq!(odd_caches[2..5], [&[4, 5, 100, 101][..], &[6, 102], &[7, 8, 103, 104]]);
    for (cores, per_cache) in [(33, 33), (96, 7), (128, 3), (192, 12)] {
        let groups = groups(cores, per_cache);
        let cache = |cpu: &usize| cpu % cores / per_cache;
        assert!(groups.iter().all(|cpus| cpus.iter().all(|cpu| cache(cpu) == cache(&cpus[0]))));
        assert!(groups.len() > 32 && groups.concat().len() == 2 * cores, "{groups:?}");
    }
}

#[test]
fn a_large_node_with_too_many_caches_or_none_is_still_divided_evenly() {
    assert!(groups(128, 1).iter().all(|cpus| cpus.len() == 4));
    let topology = machine(&[(0, "0-255", "10")], "0");
    assert!((0..256).all(|cpu| topology.cpu_group(cpu).index() == cpu / 4));
}

#[test]
fn a_made_up_machine_has_nodes_with_cpus_but_confines_no_thread() {
    let topology = machine(&[(0, "0-3", "10 40"), (255, "", "40 10")], "0,255");
    assert_eq!(topology.cpu_nodes(), nodes([0]));
    let error = topology.confine_thread(NodeId::new(0)).unwrap_err();
    assert!(error.to_string().ends_with("describes another machine"));
}
