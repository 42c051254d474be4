//! Runs the contenders of each row in turn, several times over, and prints medians as Markdown.

use std::hint::black_box;
use std::io::{self, Error};
use std::process::{Command, Stdio};

use nodalloc::bfc::Core;
use nodalloc::rounder::Exact;
use nodalloc::source::System;
use nodalloc::{Bfc, Pool, Within};

use crate::subjects::{Locked, Offsets, Rlsf, Subject, Talc};
use crate::workloads::{self, NARROW, PAIRS, Random, WIDE, crowd, cycle, ring, time};

/// Room for every workload here. Few of its pages are touched.
const ROOM: usize = 3 << 30;

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn medians<const N: usize>(rounds: usize, round: impl FnMut(usize) -> [f64; N]) -> [f64; N] {
    let rounds = Vec::from_iter((0..rounds).map(round));
    std::array::from_fn(|column| median(rounds.iter().map(|round| round[column])))
}

fn heading(title: &str, columns: &[&str]) {
    println!("\n{title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn row(name: &str, cells: &[f64], last: &str) {
    let cells: String = cells.iter().map(|cell| format!(" {cell:.1} |")).collect();
    println!("| {name} |{cells}{last}");
}

/// Evaluates `$work` for each of the four single-threaded allocators in a tuple.
macro_rules! each {
    ($subjects:expr, |$subject:pat_param| $work:expr) => {{
        let (core, rlsf, talc, offsets) = $subjects;
        each!(@ $subject, $work, core rlsf talc offsets)
    }};
    (@ $subject:pat_param, $work:expr, $($one:ident)*) => { [$({ let $subject = $one; $work }),*] };
}

const CORES: [&str; 4] = ["core", "rlsf", "talc", "offset-allocator"];

fn cores(size: usize, most_blocks: usize) -> (Core, Rlsf, Talc, Offsets) {
    (Core::new(size).unwrap(), Rlsf::new(size), Talc::new(size), Offsets::new(size, most_blocks))
}

const TENSORFLOW_ROWS: [&str; 5] =
    ["bfc-cycle", "bfc-ring-1000", "bfc-random", "bfc-two-threads", "pool-hit"];

fn tensorflow_times() -> io::Result<Vec<f64>> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tf-peer/run");
    let output = Command::new(script).stderr(Stdio::inherit()).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let find = |name| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    let times: Option<_> = TENSORFLOW_ROWS.into_iter().map(find).collect();
    times.ok_or_else(|| Error::other(format!("{script} gave no times ({})", output.status)))
}

fn our_times() -> [f64; 5] {
    // A process that has never had a thread can take shortcuts that a real one cannot.
    std::thread::spawn(|| {}).join().unwrap();
    let arena = Bfc::builder().fixed(8 << 30).build().unwrap();
    let pool = Pool::builder().source(System).rounder(Exact).build().unwrap();
    let (bfc, random) = (&mut Locked(&arena), &mut Random::default());
    let two_threads = || {
        std::thread::scope(|scope| {
            scope.spawn(|| cycle(&mut Locked(&arena), &WIDE[..8]));
            cycle(&mut Locked(&arena), &WIDE[..8]);
        });
    };
    let of_five = |work: &mut dyn FnMut() -> f64| median((0..5).map(|_| work()));
    [
        of_five(&mut || cycle(bfc, &WIDE)),
        of_five(&mut || ring(bfc)),
        of_five(&mut || workloads::random(bfc, random)),
        of_five(&mut || time(2 * PAIRS, two_threads)),
        of_five(&mut || cycle(&mut Locked(&pool), &NARROW)),
    ]
}

pub fn tensorflow() -> io::Result<()> {
    let (before, theirs, after) = (our_times(), tensorflow_times()?, our_times());
    heading("ns for an allocation and a free", &["Row", "nodalloc", "TensorFlow", "Speed"]);
    for (at, name) in TENSORFLOW_ROWS.into_iter().enumerate() {
        let ours = before[at].midpoint(after[at]);
        row(name, &[ours, theirs[at]], &format!(" {:.1}x |", theirs[at] / ours));
    }
    Ok(())
}

pub fn core() -> io::Result<()> {
    heading(
        "ns for an allocation and a free",
        &[&["Row"][..], &CORES, &["Over the best"]].concat(),
    );
    let mut all = cores(ROOM, 100_000);
    macro_rules! timed {
        ($name:expr, |$subject:ident| $work:expr) => {
            let times = medians(5, |_| each!(&mut all, |$subject| $work));
            let best = times[1..].iter().copied().fold(f64::MAX, f64::min);
            row($name, &times, &format!(" {:.2}x |", best / times[0]));
        };
    }
    timed!("cycle", |subject| cycle(subject, &WIDE));
    timed!("ring-1000", |subject| ring(subject));
    timed!("random", |subject| workloads::random(subject, &mut Random::default()));
    timed!("small-1000", |subject| crowd(subject, 1000, 1000));
    timed!("small-100000", |subject| crowd(subject, 100_000, 100_000));
    Ok(())
}

pub fn fill() -> io::Result<()> {
    const ARENA: usize = 64 << 20;
    heading("% of 64 MiB live at the first failure", &[&["Sizes"][..], &CORES].concat());
    for (name, least, doublings) in [
        ("64 B to 4 KiB", 64, 6),
        ("256 B to 64 KiB", 256, 8),
        ("256 B to 1 MiB", 256, 12),
        ("64 KiB to 1 MiB", 64 << 10, 4),
    ] {
        let filled = medians(21, |seed| {
            let all = cores(ARENA, ARENA / least / 8);
            each!(all, |subject| workloads::fill(subject, seed as u64, least, doublings) as f64)
        });
        row(name, &filled.map(|bytes| 100.0 * bytes / ARENA as f64), "");
    }
    Ok(())
}

/// An arena for each query, beside the query's writes alone.
pub fn queries() -> io::Result<()> {
    const BYTES: usize = 512 << 10;
    const QUERIES: usize = 2000;
    heading(
        "µs for a query that fills 512 KiB",
        &["Blocks", "In a new arena", "Writes alone", "Cost"],
    );
    let engine = Bfc::builder().limit(256 << 20).build().unwrap();
    let mut buffer = vec![0u8; BYTES];
    for size in [1 << 10, 4 << 10, 64 << 10, BYTES] {
        let in_arena = || {
            let mut query = Locked(Bfc::builder().source(Within(&engine)).build().unwrap());
            for _ in 0..BYTES / size {
                let (block, _) = query.allocate(size).unwrap();
                // SAFETY: the block is new, and has this size.
                unsafe { black_box(block).write_bytes(1, size) };
            }
        };
        let mut alone = || buffer.chunks_mut(size).for_each(|block| black_box(block).fill(1));
        let micros =
            |query: &mut dyn FnMut()| time(QUERIES, || (0..QUERIES).for_each(|_| query())) / 1e3;
        let times = medians(11, |_| [micros(&mut { in_arena }), micros(&mut alone)]);
        row(&nodalloc::Bytes(size).to_string(), &times, &format!(" {:.2}x |", times[0] / times[1]));
    }
    Ok(())
}

/// The time of one load that depends on the last, among `lines` cache lines.
fn load_latency(lines: usize) -> f64 {
    let mut next = Vec::from_iter((0..lines).map(|line| [line; 8]));
    let mut random = Random::default();
    // Sattolo's shuffle makes one cycle through all lines.
    (1..lines).rev().for_each(|line| next.swap(line, random.next() % line));
    time(PAIRS, || _ = black_box((0..PAIRS).fold(0, |line, _| next[line][0])))
}

pub fn scaling() -> io::Result<()> {
    let columns = ["Live blocks", "Bfc", "Bfc, 1,000 of them replaced", "One dependent load"];
    heading("ns for an allocation and a free, by random replacement", &columns);
    for live in [1000, 10_000, 100_000, 1_000_000] {
        let times = medians(3, |_| {
            let bfc = &mut Locked(Bfc::builder().fixed(ROOM).build().unwrap());
            let (all, few) = (crowd(bfc, live, live), crowd(bfc, live, 1000));
            [all, few, load_latency(bfc.0.stats().metadata / 64)]
        });
        row(&live.to_string(), &times, "");
    }
    Ok(())
}
