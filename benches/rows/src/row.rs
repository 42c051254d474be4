//! What a row is, and the text that a workload process prints for the driver.
//!
//! `--list` prints `group<TAB>name` lines. A run prints `checksum<TAB>hex`, then one
//! `label<TAB>number` line per figure.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::ExitCode;
use std::time::Instant;

use crate::os;

/// A named workload.
pub struct Row {
    group: &'static str,
    name: &'static str,
    workload: fn() -> Outcome,
}

impl Row {
    pub const fn new(group: &'static str, name: &'static str, workload: fn() -> Outcome) -> Self {
        Self { group, name, workload }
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
}

impl Outcome {
    pub(crate) fn new(checksum: Checksum) -> Self {
        Self { checksum, figures: Vec::new() }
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
    let elapsed = start.elapsed();
    Outcome::new(checksum).with("ms", elapsed.as_secs_f64() * 1e3).with("peak MiB", os::peak_mib())
}

/// Runs the row called `name` and prints its outcome. Returns whether there is such a row.
pub fn run(rows: &[Row], name: &str) -> bool {
    let Some(row) = rows.iter().find(|row| row.name == name) else {
        eprintln!("no row is called {name:?}; pass --list to see them");
        return false;
    };
    let outcome = (row.workload)();
    println!("checksum\t{:016x}", outcome.checksum.0);
    for (label, value) in outcome.figures {
        println!("{label}\t{value:.4}");
    }
    true
}

/// The `main` of a workload program, whose one argument is a row's name or `--list`.
pub fn serve(rows: &[Row]) -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    if argument == "--list" {
        for row in rows {
            println!("{}\t{}", row.group, row.name);
        }
    } else if !run(rows, &argument) {
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
