//! Speed on a Vulkan device, and the use of a 24 GiB one, beside `gpu-allocator`.
//!
//!     cd examples/vulkan && cargo bench

mod capped;
mod subjects;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use nodalloc_vulkan::gpu::Gpu;
use subjects::{LEAD, Memory, OnStream, Peer, Plain, Subject};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const OPERATIONS: usize = 5000;
const ROUNDS: usize = 15;

/// A size of which each doubling in `sizes` is as likely as the next.
fn draw(rng: &mut Rng, sizes: &Range<usize>) -> usize {
    (sizes.start as f64 * (sizes.end as f64 / sizes.start as f64).powf(rng.f64())).round() as usize
}

/// Nanoseconds to replace one of `live` blocks, once the allocator has grown.
fn time<S: Subject>(memory: &Memory, seed: u64, live: usize, sizes: &Range<usize>) -> f64 {
    let (mut subject, mut rng) = (S::new(memory), Rng::with_seed(seed));
    let mut blocks: Vec<_> = (0..live).map(|_| subject.alloc(draw(&mut rng, sizes))).collect();
    let [_warm_up, nanoseconds] = [(); 2].map(|()| {
        let trace: Vec<_> =
            (0..OPERATIONS).map(|_| (rng.usize(..live), draw(&mut rng, sizes))).collect();
        let began = Instant::now();
        for (at, size) in trace {
            subject.free(blocks[at].take().unwrap());
            blocks[at] = subject.alloc(size);
        }
        began.elapsed().as_secs_f64() * 1e9 / OPERATIONS as f64
    });
    blocks.into_iter().for_each(|block| subject.free(block.unwrap()));
    nanoseconds
}

/// The percentage of the device that is live at the first failure. `frees` is the chance that a
/// step frees a block instead.
fn fill<S: Subject>(memory: &Memory, seed: u64, sizes: &Range<usize>, frees: f64) -> f64 {
    let (mut subject, mut rng, mut blocks) = (S::new(memory), Rng::with_seed(seed), Vec::new());
    loop {
        if rng.f64() < frees && !blocks.is_empty() {
            let (block, _) = blocks.swap_remove(rng.usize(..blocks.len()));
            subject.free(block);
            continue;
        }
        let size = draw(&mut rng, sizes);
        let Some(block) = subject.alloc(size) else { break };
        blocks.push((block, size));
    }
    let live: usize = blocks.into_iter().map(|(block, size)| (subject.free(block), size).1).sum();
    100.0 * live as f64 / capped::CAPACITY as f64
}

/// The most that is reserved over the most that is live, while each operation replaces one of `live`
/// blocks. The subject hears of a free `delay` operations late.
fn overhead<S: Subject>(
    memory: &Memory,
    seed: u64,
    live: usize,
    sizes: &Range<usize>,
    delay: u64,
) -> f64 {
    let (mut subject, mut rng) = (S::new(memory), Rng::with_seed(seed));
    let (mut blocks, mut deferred) = (Vec::new(), VecDeque::new());
    let (mut most_live, mut most_reserved) = (0, 0);
    for _ in 0..OPERATIONS {
        let size = rng.usize(sizes.start..=sizes.end);
        blocks.push((subject.alloc(size).unwrap(), size));
        most_live = most_live.max(blocks.iter().map(|(_, size)| size).sum());
        most_reserved = most_reserved.max(capped::allocated());
        deferred.extend((blocks.len() > live).then(|| blocks.swap_remove(rng.usize(..live))));
        let due = deferred.len().saturating_sub(delay as usize);
        deferred.drain(..due).for_each(|(block, _)| subject.free(block));
    }
    blocks.into_iter().chain(deferred).for_each(|(block, _)| subject.free(block));
    most_reserved as f64 / most_live as f64
}

/// One figure for each subject.
macro_rules! each {
    ($measure:ident($($argument:expr),*)) => {
        [
            $measure::<Plain>($($argument),*),
            $measure::<OnStream>($($argument),*),
            $measure::<Peer>($($argument),*),
        ]
    };
}

fn medians(round: impl Fn(u64) -> [f64; 3]) -> [f64; 3] {
    let mut rounds: Vec<_> = (0..ROUNDS as u64).map(round).collect();
    [0, 1, 2]
        .map(|at| rounds.select_nth_unstable_by(ROUNDS / 2, |a, b| a[at].total_cmp(&b[at])).1[at])
}

fn label(sizes: &Range<usize>) -> String {
    let [least, most] = [sizes.start, sizes.end].map(nodalloc::Bytes);
    if sizes.is_empty() { least.to_string() } else { format!("{least} to {most}") }
}

fn main() -> nodalloc_vulkan::Result<()> {
    let gpu = Gpu::open(None)?;
    println!(
        "{}\n\n| Live blocks | Sizes | `Bfc` | `Stream` | gpu-allocator | Speed |\n|---|---|---|---|---|---|",
        gpu.name()
    );
    let memory = Memory { device: gpu.device.clone(), gpu: Arc::clone(&gpu) };
    for (live, sizes) in
        [(1, MIB..MIB), (16, MIB..16 * MIB), (100, 4 * KIB..4 * MIB), (1000, 256..MIB)]
    {
        let [bfc, stream, peer] = medians(|seed| each!(time(&memory, seed, live, &sizes)));
        let speeds = format!("{:.1}x, {:.1}x", peer / bfc, peer / stream);
        println!("| {live} | {} | {bfc:.0} | {stream:.0} | {peer:.0} | {speeds} |", label(&sizes));
    }

    println!("\n| Blocks | `Bfc` | `Stream` | gpu-allocator |\n|---|---|---|---|");
    let memory = Memory { device: capped::device(&gpu), gpu };
    let row = |name: &str, [bfc, stream, peer]: [f64; 3]| {
        println!("| {name} | {bfc:.1} | {stream:.1} | {peer:.1} |")
    };
    let equal: Vec<_> =
        (1..=256).map(|size| each!(fill(&memory, 0, &(size * MIB..size * MIB), 0.0))).collect();
    [33, 40].into_iter().for_each(|size| row(&format!("{size} MiB"), equal[size - 1]));
    row(
        "the worst equal size from 1 to 256 MiB",
        [0, 1, 2].map(|at| equal.iter().map(|it| it[at]).fold(100.0, f64::min)),
    );
    for sizes in [256 * KIB..16 * MIB, MIB..64 * MIB, MIB..256 * MIB, 32 * MIB..1024 * MIB] {
        for (frees, note) in [(0.0, ""), (0.4, ", with frees")] {
            row(&(label(&sizes) + note), medians(|seed| each!(fill(&memory, seed, &sizes, frees))));
        }
    }

    println!("\n| Live blocks | Sizes | `Stream` | `Bfc`, device idle | `Bfc`, frees deferred |");
    println!("|---|---|---|---|---|");
    for (live, sizes) in
        [(20, 10 * MIB..10 * MIB), (16, MIB..20 * MIB), (100, KIB..4 * MIB), (1000, KIB..4 * MIB)]
    {
        let [stream, idle, deferred] = medians(|seed| {
            let plain = |delay| overhead::<Plain>(&memory, seed, live, &sizes, delay);
            [overhead::<OnStream>(&memory, seed, live, &sizes, 0), plain(0), plain(LEAD)]
        });
        println!("| {live} | {} | {stream:.2} | {idle:.2} | {deferred:.2} |", label(&sizes));
    }
    Ok(())
}
