//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use crate::contender::{Allocator, OtherBuild, Settings};

/// Compares nodalloc with other allocators. docs/benchmarks.md describes the rows and the method.
#[derive(Parser)]
#[command(name = "benches/run")]
pub struct Options {
    /// Rows or groups to run [default: all but held-out, applications, programs and numa]. With the
    /// word "scaling", single-thread rows run on 1, 2, 4 ... threads
    #[arg(value_delimiter = ',')]
    pub rows: Vec<String>,
    #[arg(skip)]
    pub scaling: bool,
    /// How the workloads reach the allocator [default: exe,lto; for scaling exe,c]
    #[arg(short, long, value_delimiter = ',')]
    pub via: Vec<Via>,
    /// Allocators to compare [default: all; for scaling nodalloc,mimalloc,jemalloc,tcmalloc]
    #[arg(short, long, value_delimiter = ',', ignore_case = true)]
    pub allocators: Vec<Allocator>,
    /// Runs of each timed row on each allocator [default: 5; for scaling 3]
    #[arg(short, long)]
    rounds: Option<NonZeroUsize>,
    /// Runs of each memory row on each allocator
    #[arg(long, default_value = "1", value_name = "ROUNDS")]
    pub memory_rounds: NonZeroUsize,
    /// Adds a column for nodalloc with these variables; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE [NAME=VALUE ..]")]
    pub with: Vec<Settings>,
    /// Adds a column for the nodalloc of another checkout, or for a libnodalloc.so; may be repeated
    #[arg(long, value_name = "PATH")]
    pub against: Vec<OtherBuild>,
    /// Every way in but the guest, and every group but numa
    #[arg(long, conflicts_with = "via")]
    pub all: bool,
    /// Checks the real libraries' output under each back end against the system allocator's
    #[arg(long, conflicts_with_all = ["rows", "via", "allocators", "rounds", "all"])]
    check_backends: bool,
    /// Draws the timed rows without LTO, or the scaling, as an SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// After this long a run counts as hung; in the guest, after five times as long
    #[arg(long, default_value_t = 60, value_name = "SECONDS")]
    timeout: u64,
    /// Uses the programs of an earlier build
    #[arg(long)]
    pub no_build: bool,
    /// Builds what this selection needs and stops
    #[arg(long, conflicts_with = "no_build")]
    pub build_only: bool,
    /// Lists the selected rows and stops
    #[arg(long)]
    pub list: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Via {
    /// The global allocator of an executable
    Exe,
    /// The same with fat LTO
    Lto,
    /// malloc, free, calloc and realloc, replaced by LD_PRELOAD
    C,
    /// The global allocator of a library opened with dlopen
    Cdylib,
    /// nodalloc's placement handles, beside its global allocator
    Handles,
    /// nodalloc built to count lock acquisitions
    Locks,
    /// The memory rows in an emulated machine, where each run has a cgroup of its own
    Guest,
}

impl Options {
    pub fn expand_shorthands(mut self) -> Self {
        if self.all {
            self.via = Via::value_variants().to_vec();
            self.via.retain(|&via| via != Via::Guest);
        }
        self.scaling = self.rows.extract_if(.., |word| word == "scaling").count() > 0;
        if self.via.is_empty() {
            self.via = vec![Via::Exe, if self.scaling { Via::C } else { Via::Lto }];
        }
        if self.scaling && self.allocators.is_empty() {
            use Allocator::{Jemalloc, Mimalloc, Nodalloc, Tcmalloc};
            self.allocators = vec![Nodalloc, Mimalloc, Jemalloc, Tcmalloc];
        }
        if self.check_backends {
            self.rows = vec!["libraries".into()];
            self.via = vec![Via::Exe];
            self.allocators = vec![Allocator::Nodalloc, Allocator::Glibc];
            self.rounds = Some(NonZeroUsize::MIN);
            let backend = |name| Settings::one("NODALLOC_BACKEND", name);
            self.with.extend(["bfc", "pool", "base"].map(backend));
        }
        self
    }

    pub fn rounds(&self) -> usize {
        self.rounds.map_or(if self.scaling { 3 } else { 5 }, NonZeroUsize::get)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout)
    }
}
