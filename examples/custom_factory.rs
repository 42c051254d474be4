//! Puts the global allocator on a back end of this program's own making: an arena that rounds
//! large blocks to a few sizes, so that buffers of changing length find each other's chunks.
//!
//!     NODALLOC_LOG=1 cargo run --example custom_factory
//!     NODALLOC_BACKEND=bfc cargo run --example custom_factory

use nodalloc::rounder::Geometric;
use nodalloc::{Answer, Bfc, Bytes, Context, Factory, NumaAlloc, OwnedBackend};

#[global_allocator]
static ALLOC: NumaAlloc = NumaAlloc::new();

// This line works the same in a library that the program links.
nodalloc::register_factory!(Factory::new("tensors", 400, build).accepting(ask));

fn ask(context: &Context<'_>) -> Answer {
    match context.topology().cpu_count(context.node()) {
        0 => Answer::Decline("nothing computes on a node without CPUs"),
        _ => Answer::Accept("the node has CPUs"),
    }
}

fn build(context: &Context<'_>) -> Option<OwnedBackend> {
    let arena = Bfc::builder().name(context.name_for("tensors")).rounder(Geometric::new(4));
    OwnedBackend::new(arena.source(context.source()).build().ok()?)
}

fn main() {
    let mut loss = 0.0;
    for step in 0..100 {
        let batch = 240 + step * 7 % 16;
        let inputs: Vec<f32> = (0..batch * 1024).map(|at| (at % 17) as f32 - 8.0).collect();
        let activations: Vec<f32> = inputs.iter().map(|input| input.max(0.0)).collect();
        loss = activations.iter().sum::<f32>() / activations.len() as f32;
    }
    println!("loss {loss:.3}");
    for stats in nodalloc::stats().nodes {
        let (node, peak) = (stats.node.unwrap_or_default(), Bytes(stats.memory.peak_in_use));
        println!("node {node} runs on {}, and peaked at {peak}", stats.backend);
    }
}
