//! Gives each node a rayon pool and its own copy of a model, with no feature and no hwloc.
//!
//!     cargo run --release --example pools_per_node

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use nodalloc::{NumaAlloc, PerNode, Topology};
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

#[global_allocator]
static ALLOC: NumaAlloc = NumaAlloc::new();

const WIDTH: usize = 2048;
const LOOKUPS: u32 = 1 << 20;

fn load_weights() -> Vec<f32> {
    (0..WIDTH * WIDTH).map(|index| (index % 7) as f32).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let topology = Topology::current();
    let weights = PerNode::from_fn(|_node| load_weights());

    for node in topology.cpu_nodes() {
        let confine = move |_| topology.confine_thread(node).expect("the node has CPUs");
        let builder = ThreadPoolBuilder::new().num_threads(topology.cpu_count(node));
        let pool = builder.start_handler(confine).build()?;

        let (total, place) = pool.install(|| {
            let rows = weights.local().par_chunks(WIDTH);
            let total: f64 = rows.map(|row| f64::from(row.iter().sum::<f32>())).sum();
            (total, nodalloc::nodes_of(weights.local()))
        });
        let place = place.map_or_else(|error| error.to_string(), |place| place.to_string());
        println!("node {node}: total {total}; its weights: {place}");
    }

    let began = Instant::now();
    (0..LOOKUPS).for_each(|_| _ = black_box(black_box(&weights).local()));
    println!("local() takes {:.1} ns", began.elapsed().as_secs_f64() * 1e9 / f64::from(LOOKUPS));
    Ok(())
}
