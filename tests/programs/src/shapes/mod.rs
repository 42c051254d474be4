//! Programs made up from a seed.
//!
//! A shape is a few phases. In each, every thread allocates its part of a mix of blocks, replaces
//! some, and frees all but the survivors. Threads meet when all blocks are live, so the peak does
//! not depend on how they are scheduled.

mod generate;
mod run;

use std::fmt;
use std::time::Duration;

use crate::{KIB, MIB};

pub struct Shape {
    seed: u64,
    /// With one, the main thread does the work and there is no other.
    threads: usize,
    threads_stay: bool,
    phases: Vec<Phase>,
    ends_with_light_load: bool,
}

struct Phase {
    kinds: Vec<Kind>,
    /// Whether the kinds are allocated in turn, or one after another.
    is_interleaved: bool,
    /// The share of blocks that is replaced while all are live.
    replaced_percent: usize,
    order: Order,
    is_freed_by_neighbour: bool,
    /// One block in this many is never freed.
    survivor_period: Option<usize>,
    rounds: usize,
    pause: Duration,
}

/// Blocks that come from one place in a program.
struct Kind {
    /// For each thread.
    count: usize,
    smallest: usize,
    largest: usize,
    origin: Origin,
    pattern: Pattern,
    written_percent: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Origin {
    Plain,
    Zeroed,
    ZeroedAndReadFirst,
    GrownByDoubling,
    GrownInSteps,
}

/// Where the written share of a block lies.
#[derive(Clone, Copy, Debug)]
enum Pattern {
    Start,
    End,
    Strided,
    Scattered,
}

#[derive(Clone, Copy, Debug)]
enum Order {
    OldestFirst,
    NewestFirst,
    Random,
}

fn readable(size: usize) -> String {
    match size {
        ..KIB => format!("{size} B"),
        KIB..MIB => format!("{:.1} KiB", size as f64 / KIB as f64),
        _ => format!("{:.1} MiB", size as f64 / MIB as f64),
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.threads, self.threads_stay) {
            (1, _) => writeln!(f, "seed {}: only the main thread", self.seed)?,
            (count, true) => writeln!(f, "seed {}: {count} threads that stay", self.seed)?,
            (count, false) => writeln!(f, "seed {}: {count} threads that exit", self.seed)?,
        }
        self.phases.iter().try_for_each(|phase| write!(f, "{phase}"))?;
        write!(f, "  then {}", if self.ends_with_light_load { "a light load" } else { "no calls" })
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mix = if self.is_interleaved { "interleaved" } else { "kind by kind" };
        writeln!(f, "  {} time(s), each thread allocates, {mix}:", self.rounds)?;
        self.kinds.iter().try_for_each(|kind| writeln!(f, "      {kind}"))?;
        let whose = if self.is_freed_by_neighbour { "its neighbour's" } else { "its own" };
        write!(f, "    replaces {}%, frees {whose} ({:?})", self.replaced_percent, self.order)?;
        if let Some(period) = self.survivor_period {
            write!(f, " but for 1 in {period}")?;
        }
        writeln!(f, ", and pauses for {:?}", self.pause)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, origin, pattern, written_percent, .. } = self;
        let [smallest, largest] = [self.smallest, self.largest].map(readable);
        write!(f, "{count} blocks of {smallest} to {largest}, ")?;
        write!(f, "{origin:?}, {written_percent}% written ({pattern:?})")
    }
}
