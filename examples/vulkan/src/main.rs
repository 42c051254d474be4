//! Relays tensors through 16 MiB of a Vulkan device's memory.
//!
//!     cd examples/vulkan && cargo run --release

use nodalloc::Bytes;
use nodalloc_vulkan::gpu::Gpu;
use nodalloc_vulkan::relay::{Outcome, relay};

fn main() -> nodalloc_vulkan::Result<()> {
    let gpu = Gpu::open(None)?;
    let sizes: Vec<usize> = (0..200).map(|tensor| (1 + tensor * 37 % 64) << 14).collect();
    let Outcome { intact, stats } = relay(&gpu, &sizes, 16 << 20, false)?;
    let [sent, live, reserved] =
        [sizes.iter().sum(), stats.peak_in_use, stats.peak_reserved].map(Bytes);
    println!("{}: {intact} of {} tensors came back intact", gpu.name(), sizes.len());
    println!("{sent} went through {reserved} of device memory, with at most {live} live");
    if intact == sizes.len() { Ok(()) } else { Err("some bytes were wrong".into()) }
}
