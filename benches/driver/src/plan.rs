//! Turns the options into tables to fill: for each row and column, the process to start.

use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::build::{self, Builder, Program};
use crate::contender::{Allocator, Contender, OtherBuild, Settings};
use crate::launch::Launch;
use crate::options::{Options, Via};

const PLACEMENTS: [&str; 5] = ["local", "preferred", "strict", "interleave", "first-touch"];

#[derive(Clone)]
pub struct Row {
    pub group: String,
    pub name: String,
    pub program: Program,
    single_thread: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Time and peak size, which the geometric means cover.
    Timed,
    /// The same figures, of whole processes.
    Programs,
    /// Each row has figures of its own; lower is better.
    Memory,
    Numa,
    Locks,
}

/// One table.
pub struct Section {
    pub via: Via,
    pub kind: Kind,
    pub rounds: usize,
    pub contenders: Vec<Contender>,
    pub jobs: Vec<Job>,
}

/// One row, with a launch for each of the section's contenders.
#[derive(Clone)]
pub struct Job {
    pub row: Row,
    pub launches: Vec<Launch>,
}

impl Section {
    pub fn title(&self) -> &'static str {
        match (self.kind, self.via) {
            (_, Via::Guest) => "Memory, in the guest",
            (Kind::Memory, _) => "Memory",
            (Kind::Programs, _) => "Unmodified programs, by LD_PRELOAD",
            (Kind::Numa, _) => "Placement across nodes",
            (_, Via::Exe) => "Global allocator, without LTO",
            (_, Via::Lto) => "Global allocator, with LTO",
            (_, Via::C) => "C interface, by LD_PRELOAD",
            (_, Via::Cdylib) => "Global allocator in a cdylib",
            (_, Via::Handles) => "Placement handles",
            (_, Via::Locks) => "Lock acquisitions",
        }
    }

    /// The column of `allocator` at its defaults.
    pub fn column(&self, allocator: Allocator) -> Option<usize> {
        let matches = |c: &Contender| c.allocator == allocator && !c.is_variant();
        self.contenders.iter().position(matches)
    }
}

impl Row {
    /// The table that this row belongs in when it runs by `via`, if it can.
    fn kind(&self, via: Via) -> Option<Kind> {
        match (via, self.program, self.group.as_str()) {
            // Emulation distorts whatever depends on time.
            (Via::Guest, ..) if ["refault", "release-latency"].contains(&self.name.as_str()) => {
                None
            }
            (Via::Exe | Via::Guest, _, "memory") => Some(Kind::Memory),
            (Via::Exe, _, "numa") => Some(Kind::Numa),
            (Via::C, Program::Unmodified, _) => Some(Kind::Programs),
            (Via::Exe, Program::Applications, _) => Some(Kind::Timed),
            (Via::Guest, ..)
            | (_, _, "memory" | "numa")
            | (_, Program::Unmodified | Program::Applications, _)
            | (Via::Cdylib, Program::Real, _) => None,
            (Via::Locks, ..) => Some(Kind::Locks),
            _ => Some(Kind::Timed),
        }
    }

    /// Whether the row runs when none is named.
    fn is_default(&self, options: &Options) -> bool {
        match self.group.as_str() {
            group if options.scaling => group != "libraries-10x" || options.all,
            "held-out" | "applications" | "programs" => options.all || options.list,
            "numa" => options.list,
            _ => true,
        }
    }
}

fn rows_of(program: Program, feature: Option<&str>, builder: &mut Builder) -> Result<Vec<Row>> {
    let path = builder.program(program, feature, false, None)?;
    let list = build::run(Command::new(path).arg("--list"))?;
    let row = |line: &str| {
        let mut fields = line.split('\t');
        let (group, name) = (fields.next()?.into(), fields.next()?.into());
        Some(Row { group, name, program, single_thread: fields.next()? == "true" })
    };
    Ok(list.lines().filter_map(row).collect())
}

pub fn selected_rows(options: &Options, builder: &mut Builder) -> Result<Vec<Row>> {
    let mut rows = rows_of(Program::Synthetic, None, builder)?;
    rows.extend(rows_of(Program::Real, None, builder)?);
    // Asking the applications for their rows would take minutes of compiling.
    rows.extend(["tantivy", "candle"].map(|name| Row {
        group: "applications".into(),
        name: name.into(),
        program: Program::Applications,
        single_thread: false,
    }));
    rows.extend(rows_of(Program::Unmodified, None, builder)?);
    rows.retain(|row| row.single_thread || !options.scaling);
    let matches = |row: &Row, word: &String| *word == row.name || *word == row.group;
    for word in &options.rows {
        let known = rows.iter().any(|row| matches(row, word));
        let kind = if options.scaling { "single-thread row" } else { "row" };
        ensure!(known, "no {kind} or group is called {word:?}; see --list");
    }
    rows.retain(|row| match options.rows.as_slice() {
        [] => row.is_default(options),
        words => words.iter().any(|word| matches(row, word)),
    });
    Ok(rows)
}

pub fn sections(options: &Options, rows: &[Row], builder: &mut Builder) -> Result<Vec<Section>> {
    let kinds = [Kind::Timed, Kind::Memory, Kind::Numa, Kind::Locks];
    let mut tables: Vec<_> =
        options.via.iter().flat_map(|&via| kinds.map(|kind| (via, kind))).collect();
    // There is one way into an unmodified program, whichever ways were asked for.
    tables.push((Via::C, Kind::Programs));
    if options.scaling {
        tables.retain(|(via, _)| matches!(via, Via::Exe | Via::Lto | Via::C));
    }

    let mut sections = Vec::new();
    for (via, kind) in tables {
        let mut rows: Vec<_> = rows.iter().filter(|row| row.kind(via) == Some(kind)).collect();
        let contenders = contenders(options, via, kind);
        if via == Via::Handles && !rows.is_empty() {
            let offered = rows_of(Program::Handles, Allocator::Nodalloc.feature(), builder)?;
            rows.retain(|row| offered.iter().any(|other| other.name == row.name));
        }
        if rows.is_empty() || contenders.is_empty() {
            continue;
        }
        let job = |row: &Row| {
            let launches = contenders.iter().map(|c| Launch::new(via, c, row, builder));
            Ok(Job { row: row.clone(), launches: launches.collect::<Result<_>>()? })
        };
        let jobs = rows.into_iter().map(job).collect::<Result<_>>()?;
        let rounds = match kind {
            Kind::Timed | Kind::Programs | Kind::Numa => options.rounds(),
            Kind::Memory => options.memory_rounds.get(),
            Kind::Locks => 1,
        };
        sections.push(Section { via, kind, rounds, contenders, jobs });
    }
    Ok(sections)
}

fn contenders(options: &Options, via: Via, kind: Kind) -> Vec<Contender> {
    let wanted = |&allocator: &Allocator| match via {
        Via::Handles | Via::Locks => allocator == Allocator::Nodalloc,
        Via::C if allocator == Allocator::Stoolap => false,
        _ if !options.allocators.is_empty() => options.allocators.contains(&allocator),
        _ => allocator != Allocator::JemallocDecay || kind == Kind::Memory,
    };
    let allocators = Allocator::value_variants().iter().copied().filter(wanted);
    let variants = match via {
        Via::Handles => PLACEMENTS.map(|p| Settings::one("PLACEMENT", p)).to_vec(),
        _ => options.with.clone(),
    };
    let can_run = |build: &OtherBuild| via == Via::C || matches!(build, OtherBuild::Checkout(_));
    let other_builds = options.against.iter().filter(|build| can_run(build)).cloned();
    let mut contenders: Vec<_> = allocators.map(Contender::at_defaults).collect();
    contenders.extend(variants.into_iter().map(Contender::nodalloc_with));
    contenders.extend(other_builds.map(Contender::nodalloc_from));
    contenders.sort_by_key(Contender::is_peer);
    contenders
}
