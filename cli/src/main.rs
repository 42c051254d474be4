//! The command `nodalloc`: runs a program on the allocator, and looks inside it while it runs.

mod client;
mod discovery;
mod library;
mod output;
mod program;
mod run;
mod settings;
mod status;
mod top;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use nodalloc::report::{Diff, Format, ReadError, Saved};

use client::Target;
use output::{Destination, note, say};

/// Runs a program on nodalloc, and looks inside it while it runs.
#[derive(Parser)]
#[command(name = "nodalloc", version)]
enum Command {
    /// Become a program, with nodalloc as its malloc
    Run(run::Options),
    /// Show a process's memory and who holds it; once, if there is no terminal
    Top(top::Options),
    /// Write a report of a process's heap
    Report {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        destination: Destination,
    },
    /// Rank what grew between two JSON reports, as text or as a page
    Diff {
        /// The earlier report
        old: PathBuf,
        /// The later report
        new: PathBuf,
        #[command(flatten)]
        destination: Destination,
    },
    /// Start or stop sampling stacks in a process
    #[command(subcommand)]
    Sample(Sampling),
    /// Have a process give its free memory back to the kernel
    Trim(Target),
    /// Set or remove a process's limit
    Limit {
        #[command(flatten)]
        target: Target,
        /// Such as 2G, 80% or none
        #[arg(value_parser = settings::checked("LIMIT"), allow_negative_numbers = true)]
        size: String,
        /// Set the soft limit, which starts reclaiming and fails nothing
        #[arg(long)]
        soft: bool,
        /// Set the limit even if the heap is over it, so that allocations fail at once
        #[arg(long, conflicts_with = "soft")]
        force: bool,
    },
    /// Print the folder that holds libnodalloc.so and nodalloc.h
    Path(library::Location),
}

#[derive(Subcommand)]
enum Sampling {
    /// Sample what is allocated from now on
    Start {
        #[command(flatten)]
        target: Target,
        /// The mean number of bytes between two stacks [default: as before, at first 2M]
        #[arg(long, value_name = "SIZE", value_parser = settings::checked("PROFILE_INTERVAL"))]
        interval: Option<String>,
    },
    /// Stop; sampled blocks stay in the profile until they are freed
    Stop(Target),
}

fn report(target: &Target, destination: &Destination) -> Result<()> {
    let format = destination.format()?;
    let heap = target.find()?;
    if heap.status()?.sampling.is_none() {
        note(heap.sampling_hint());
    }
    let extension = match format {
        Format::Json => "json",
        Format::Pprof => "pprof",
        Format::Html => "html",
        _ => "txt",
    };
    destination.write(format, &heap.request(&format!("report {extension}"))?)
}

fn diff(old: &Path, new: &Path, destination: &Destination) -> Result<()> {
    let format = destination.format()?;
    let read = |path: &Path| {
        let saved = File::open(path).map_err(ReadError::Io).and_then(Saved::read);
        saved.with_context(|| path.display().to_string())
    };
    let mut contents = Vec::new();
    Diff::between(&read(old)?, &read(new)?).write(&mut contents, format)?;
    destination.write(format, &contents)
}

/// Sends a request that changes something, and prints what now holds.
fn change(target: &Target, request: &str) -> Result<()> {
    say(String::from_utf8_lossy(&target.find()?.request(request)?))
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(options) => Err(run::become_program(options)),
        Command::Top(options) => top::show(&options),
        Command::Report { target, destination } => report(&target, &destination),
        Command::Diff { old, new, destination } => diff(&old, &new, &destination),
        Command::Sample(Sampling::Start { target, interval }) => {
            change(&target, &format!("start {}", interval.unwrap_or_default()))
        }
        Command::Sample(Sampling::Stop(target)) => change(&target, "stop"),
        Command::Trim(target) => change(&target, "trim"),
        Command::Limit { target, size, soft: true, .. } => {
            change(&target, &format!("soft-limit {size}"))
        }
        Command::Limit { target, size, force: true, .. } => {
            change(&target, &format!("force-limit {size}"))
        }
        Command::Limit { target, size, .. } => change(&target, &format!("limit {size}")),
        Command::Path(location) => say(location.unpack()?.display()),
    }
}

fn main() -> ExitCode {
    let Err(error) = execute(Command::parse()) else { return ExitCode::SUCCESS };
    // A reader such as `head` has seen enough.
    if error.is::<output::Stdout>()
        && error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    note(format_args!("{error:#}"));
    error.downcast_ref::<run::CannotRun>().map_or(ExitCode::FAILURE, run::CannotRun::exit_code)
}
