//! Gives each node a rayon pool and a shard of a table, and scans every shard where it lies.
//!
//!     cargo run --release --features hwloc --example rayon_per_node

use std::error::Error;
use std::sync::mpsc;

use nodalloc::hwloc::Machine;
use nodalloc::{NodeId, NumaAlloc, Placement, Topology};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

#[global_allocator]
static ALLOC: NumaAlloc = NumaAlloc::new();

const ROWS_PER_SHARD: u64 = 1 << 22;

struct Shard {
    node: NodeId,
    pool: ThreadPool,
    prices: Vec<u64>,
}

impl Shard {
    fn load(machine: &Machine, node: NodeId) -> Result<Self, Box<dyn Error>> {
        let pool = ThreadPoolBuilder::new().num_threads(machine.cpus(node)?.len()).build()?;
        pool.broadcast(|_| machine.bind_thread(node)).into_iter().collect::<Result<(), _>>()?;
        // The workers are confined to the node, so what they allocate is on it.
        let price = |row: u64| row.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54;
        let prices = pool.install(|| (0..ROWS_PER_SHARD).into_par_iter().map(price).collect());
        Ok(Self { node, pool, prices })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (machine, topology) = (Machine::detect()?, Topology::current());
    let has_cpus = |node| machine.cpus(node).is_ok_and(|cpus| !cpus.is_empty());
    let nodes =
        topology.memory_nodes().iter().filter(|&it| topology.cpu_count(it) > 0 && has_cpus(it));
    let shards: Vec<_> = nodes.map(|node| Shard::load(&machine, node)).collect::<Result<_, _>>()?;

    // Every node reads the tax table, so no node should have all of it.
    let everywhere = Placement::Interleave(topology.memory_nodes());
    let taxes: Vec<u64> = everywhere.run(|| (0..1024).map(|price| price / 5).collect())?;

    let (results, totals) = mpsc::channel();
    std::thread::scope(|scope| {
        for Shard { node, pool, prices } in &shards {
            let total = || prices.par_iter().map(|&it| it + taxes[it as usize]).sum::<u64>();
            let results = results.clone();
            scope.spawn(move || results.send((*node, pool.install(total), prices)));
        }
    });
    for (node, total, prices) in totals.try_iter() {
        let place =
            nodalloc::nodes_of(prices).map_or_else(|it| it.to_string(), |it| it.to_string());
        println!("node {node}: total {total}; its shard: {place}");
    }
    Ok(())
}
