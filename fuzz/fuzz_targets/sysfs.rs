//! Any bytes as the kernel's files about nodes: the result is an error or a usable machine.
#![no_main]

use std::fs;
use std::sync::LazyLock;

use nodalloc::{NodeId, NodeSet, Topology};
use tempfile::TempDir;

/// The input holds these one after another, with a zero between them.
const FILES: [&str; 7] = [
    "online",
    "has_memory",
    "node0/cpulist",
    "node0/distance",
    "node1/cpulist",
    "node1/distance",
    "node5/distance",
];

static ROOT: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

fn read(input: &[u8]) -> std::io::Result<Topology> {
    let mut contents = input.split(|&byte| byte == 0);
    for file in FILES {
        let path = ROOT.path().join("devices/system/node").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        _ = fs::remove_file(&path);
        contents.next().inspect(|text| fs::write(path, text).unwrap());
    }
    Topology::from_sysfs(ROOT.path())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(machine) = read(input) else { return };
    let (nodes, with_memory) = (machine.nodes(), machine.memory_nodes());
    assert!(!with_memory.is_empty() && with_memory.iter().all(|node| nodes.contains(node)));
    assert!(with_memory.contains(machine.home_node()));
    let some: NodeSet = nodes.iter().take(6).chain(nodes.iter().last()).collect();
    for node in some.iter() {
        let nearest = machine.nearest_memory(node);
        assert!(with_memory.contains(nearest));
        assert_eq!(machine.check(node).is_ok(), with_memory.contains(node));
        if nearest != node {
            let least = with_memory.iter().map(|other| machine.distance(node, other)).min();
            assert_eq!(machine.distance(node, nearest), least.unwrap());
        }
        assert!(some.iter().all(|other| machine.distance(node, other).is_some()));
    }
    assert!(machine.check(NodeId::new(u16::MAX)).is_err());
    assert_eq!(read(nodes.to_string().as_bytes()).unwrap().nodes(), nodes);
});
