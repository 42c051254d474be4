//! What scopes cost: `cargo run --release --manifest-path benches/scopes/Cargo.toml [ROUNDS]`.
//!
//! The first scope changes the whole process, so each timing runs in a process of its own. The
//! rounds interleave them, and the table has the medians of their threads' CPU time.

use std::hint::black_box;
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use nodalloc::{Scope, scope};

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

const THREADS: u64 = 2;
const REQUESTS: u32 = 8000;

type Work = fn(&mut Rng);

/// The first is the base of the ratios.
const WAYS: [&str; 3] = ["no scope", "own scope", "enforced child"];
const WORKS: [(&str, Work); 3] = [
    ("request", |rng| request(rng, usize::MAX)),
    ("request, buffers barely written", |rng| request(rng, 64)),
    ("nothing", |_| {}),
];

/// 200 strings, and 12 buffers of 4 to 128 KiB of which up to `written` bytes are filled.
fn request(rng: &mut Rng, written: usize) {
    let strings: Vec<_> = (0..200).map(|at| format!("field {at} of {}", rng.u32(..))).collect();
    let buffer = |at: usize| {
        let size = 4096 << (at % 6);
        let mut buffer = Vec::with_capacity(size);
        buffer.resize(size.min(written), 1u8);
        buffer
    };
    black_box((strings, Vec::from_iter((0..12).map(buffer))));
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Nanoseconds for one piece of work.
fn time(way: usize, work: Work) -> f64 {
    let tenant: Option<Scope> = (way == 2).then(|| scope("tenant").with_budget(1 << 30));
    let serve = |seed| {
        let mut rng = Rng::with_seed(seed);
        let mut once = || match &tenant {
            Some(tenant) => tenant.child("request").enforce(|| work(&mut rng)),
            None if way == 1 => scope("request").run(|| work(&mut rng)),
            None => work(&mut rng),
        };
        (0..REQUESTS / 4).for_each(|_| once());
        let start = cpu_time();
        (0..REQUESTS).for_each(|_| once());
        (cpu_time() - start).as_secs_f64() * 1e9 / f64::from(REQUESTS)
    };
    thread::scope(|threads| {
        let all: Vec<_> = (0..THREADS).map(|seed| threads.spawn(move || serve(seed))).collect();
        all.into_iter().map(|it| it.join().unwrap()).sum::<f64>() / THREADS as f64
    })
}

fn time_in_child(way: usize, work: usize) -> f64 {
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args([way, work].map(|it| it.to_string())).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().parse().unwrap()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let number = |text: String| text.parse::<usize>().expect("the argument is a number of rounds");
    let rounds = match env::args().skip(1).map(number).collect::<Vec<_>>()[..] {
        [way, work] => return print!("{}", time(way, black_box(WORKS[work].1))),
        [rounds] => rounds.max(1),
        _ => 21,
    };
    println!("| Work | {} |\n|---|---|---|---|", WAYS.join(" | "));
    for (work, (name, _)) in WORKS.iter().enumerate() {
        let round = |_| [0, 1, 2].map(|way| time_in_child(way, work));
        let times: Vec<_> = (0..rounds).map(round).collect();
        let cells = [0, 1, 2].map(|way| {
            let time = median(times.iter().map(|it| it[way]));
            let ratio = median(times.iter().map(|it| it[way] / it[0]));
            let has_ratio = way > 0 && *name != "nothing";
            if has_ratio { format!("{time:.0} ns, {ratio:.2}x") } else { format!("{time:.0} ns") }
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}
