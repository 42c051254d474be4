//! What a row is, and the text that a workload process prints for the driver.
//!
//! `--list` prints `group<TAB>name<TAB>single-thread` lines, the last field `true` or `false`. A run
//! prints `checksum<TAB>hex`, then one `label<TAB>number` line per figure.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Barrier;
use std::time::Instant;

use crate::{in_parallel, os};

/// A named workload.
pub struct Row {
    group: &'static str,
    name: &'static str,
    workload: fn() -> Outcome,
    single_thread: bool,
}

impl Row {
    pub const fn new(group: &'static str, name: &'static str, workload: fn() -> Outcome) -> Self {
        Self { group, name, workload, single_thread: false }
    }

    /// A timed row that starts no threads, so that copies of it can run side by side.
    pub const fn single_thread(
        group: &'static str,
        name: &'static str,
        workload: fn() -> Outcome,
    ) -> Self {
        Self { group, name, workload, single_thread: true }
    }

    /// Runs a copy on each of `threads` new threads, timed from the first start to the last end.
    fn run_copies(&self, threads: NonZeroUsize) -> Outcome {
        assert!(self.single_thread, "{} is not a single-thread row", self.name);
        let barrier = Barrier::new(threads.get());
        let copies = in_parallel(0..threads.get(), |_| {
            barrier.wait();
            let outcome = (self.workload)();
            (outcome.checksum, outcome.span.expect("the row is timed"))
        });
        let (checksum, span) = copies
            .reduce(|(sum, all), (other, one)| {
                assert_eq!(sum.0, other.0, "two threads' checksums differ");
                (sum, all.start.min(one.start)..all.end.max(one.end))
            })
            .expect("there is a thread");
        Outcome::spanning(checksum, span, os::peak_mib())
    }
}

/// A digest of a workload's output. Adding is cheap and order does not matter, so threads may race.
#[derive(Clone, Copy, Default)]
pub struct Checksum(u64);

impl Checksum {
    #[inline]
    pub fn add(&mut self, word: u64) {
        self.0 = self.0.wrapping_add(word);
    }

    pub fn add_hash(&mut self, value: impl Hash) {
        let mut hasher = DefaultHasher::new();
        value.hash(&mut hasher);
        self.add(hasher.finish());
    }

    pub fn merge(&mut self, other: Self) {
        self.add(other.0);
    }
}

impl std::iter::Sum for Checksum {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        Self(parts.fold(0, |sum, part| sum.wrapping_add(part.0)))
    }
}

/// What one run of a workload measured.
pub struct Outcome {
    pub(crate) checksum: Checksum,
    figures: Vec<(&'static str, f64)>,
    span: Option<Range<Instant>>,
}

impl Outcome {
    pub(crate) fn new(checksum: Checksum) -> Self {
        Self { checksum, figures: Vec::new(), span: None }
    }

    fn spanning(checksum: Checksum, span: Range<Instant>, peak_mib: f64) -> Self {
        let milliseconds = (span.end - span.start).as_secs_f64() * 1e3;
        let outcome = Self { span: Some(span), ..Self::new(checksum) };
        outcome.with("ms", milliseconds).with("peak MiB", peak_mib)
    }

    /// Adds a figure that not every machine can give.
    pub(crate) fn with_optional(mut self, label: &'static str, value: Option<f64>) -> Self {
        self.figures.extend(value.map(|value| (label, value)));
        self
    }

    pub(crate) fn with(mut self, label: &'static str, value: f64) -> Self {
        self.figures.push((label, value));
        self
    }
}

/// Times `work` and notes the peak resident size of the process.
pub fn timed(work: impl FnOnce() -> Checksum) -> Outcome {
    let start = Instant::now();
    let checksum = work();
    Outcome::spanning(checksum, start..Instant::now(), os::peak_mib())
}

/// Times another program from its start to its exit. The checksum covers what it prints, and the
/// peak is that of its largest process.
pub fn timed_program(command: &mut Command) -> Outcome {
    os::end_with_this_thread(command);
    let start = Instant::now();
    let child = command.stdout(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let mut checksum = Checksum::default();
    for (number, line) in BufReader::new(child.stdout.take().unwrap()).split(b'\n').enumerate() {
        checksum.add_hash((number, line.expect("the pipe is readable")));
    }
    let status = child.wait().expect("the child is ours");
    let span = start..Instant::now();
    assert!(status.success(), "{command:?}: {status}");
    assert_ne!(checksum.0, 0, "{command:?} printed nothing");
    Outcome::spanning(checksum, span, os::peak_of_children_mib())
}

/// Runs the row called `name`, or copies of it on `threads` threads, and prints the outcome. Returns
/// whether there is such a row.
pub fn run(rows: &[Row], name: &str, threads: Option<NonZeroUsize>) -> bool {
    let Some(row) = rows.iter().find(|row| row.name == name) else {
        eprintln!("no row is called {name:?}; pass --list to see them");
        return false;
    };
    let outcome = threads.map_or_else(row.workload, |threads| row.run_copies(threads));
    println!("checksum\t{:016x}", outcome.checksum.0);
    for (label, value) in outcome.figures {
        println!("{label}\t{value:.4}");
    }
    true
}

/// The `main` of a workload program, whose arguments are `ROW [THREADS]` or `--list`.
pub fn serve(rows: &[Row]) -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let name = arguments.next().unwrap_or_default();
    let Ok(threads) = arguments.next().map(|count| count.parse()).transpose() else {
        eprintln!("the number of threads must be a positive integer");
        return ExitCode::FAILURE;
    };
    if name == "--list" {
        for row in rows {
            println!("{}\t{}\t{}", row.group, row.name, row.single_thread);
        }
    } else if !run(rows, &name, threads) {
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
