//! Turns the options into tables to fill: for each row and column, the process to start.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::build::{self, Builder, Program};
use crate::contender::{Allocator, Contender, Settings};
use crate::options::{Options, Via};

/// Lets `dlopen` take the peers at their defaults, whose initial-exec TLS may not fit otherwise.
const ROOM_FOR_TLS: &str = "glibc.rtld.optional_static_tls=65536";
const PLACEMENTS: [&str; 5] = ["local", "preferred", "strict", "interleave", "first-touch"];

#[derive(Clone)]
pub struct Row {
    pub group: String,
    pub name: String,
    program: Program,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Time and peak size, which the geometric means cover.
    Timed,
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
pub struct Job {
    pub row: Row,
    pub launches: Vec<Launch>,
}

pub struct Launch {
    program: PathBuf,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
}

impl Launch {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        // An empty environment keeps every allocator at its defaults.
        command.env_clear().envs(self.variables.iter().cloned());
        command.args(&self.arguments);
        command
    }
}

impl Section {
    pub fn title(&self) -> &'static str {
        match (self.kind, self.via) {
            (Kind::Memory, _) => "Memory",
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
    fn kind(&self, via: Via) -> Option<Kind> {
        match (via, self.group.as_str()) {
            (Via::Exe, "memory") => Some(Kind::Memory),
            (Via::Exe, "numa") => Some(Kind::Numa),
            (_, "memory" | "numa") | (Via::Cdylib, "libraries") => None,
            (Via::Locks, _) => Some(Kind::Locks),
            _ => Some(Kind::Timed),
        }
    }
}

fn rows_of(program: Program, feature: Option<&str>, builder: &mut Builder) -> Result<Vec<Row>> {
    let path = builder.program(program, feature, false)?;
    let list = build::run(Command::new(path).arg("--list"))?;
    let row = |(group, name): (&str, &str)| Row { group: group.into(), name: name.into(), program };
    let lines = list.lines().filter_map(|line| line.split_once('\t'));
    Ok(lines.map(row).collect())
}

pub fn selected_rows(options: &Options, builder: &mut Builder) -> Result<Vec<Row>> {
    let mut rows = rows_of(Program::Synthetic, None, builder)?;
    rows.extend(rows_of(Program::Real, None, builder)?);
    let matches = |row: &Row, word: &String| *word == row.name || *word == row.group;
    for word in &options.rows {
        let known = rows.iter().any(|row| matches(row, word));
        ensure!(known, "no row or group is called {word:?}; see --list");
    }
    rows.retain(|row| match row.group.as_str() {
        _ if !options.rows.is_empty() => options.rows.iter().any(|word| matches(row, word)),
        "held-out" => options.all || options.list,
        "numa" => options.list,
        _ => true,
    });
    Ok(rows)
}

pub fn sections(options: &Options, rows: &[Row], builder: &mut Builder) -> Result<Vec<Section>> {
    let mut sections = Vec::new();
    for &via in &options.via {
        let mut rows = rows.to_vec();
        if via == Via::Handles {
            let offered = rows_of(Program::Handles, Allocator::Nodalloc.feature(), builder)?;
            rows.retain(|row| offered.iter().any(|other| other.name == row.name));
        }
        let contenders = contenders(options, via);
        for kind in [Kind::Timed, Kind::Memory, Kind::Numa, Kind::Locks] {
            let mut jobs = Vec::new();
            for row in rows.iter().filter(|row| row.kind(via) == Some(kind)) {
                let launches = contenders.iter().map(|c| launch(via, c, row, builder));
                let (row, launches) = (row.clone(), launches.collect::<Result<_>>()?);
                jobs.push(Job { row, launches });
            }
            let rounds = match kind {
                Kind::Timed | Kind::Numa => options.rounds.get(),
                Kind::Memory => options.memory_rounds.get(),
                Kind::Locks => 1,
            };
            if !jobs.is_empty() && !contenders.is_empty() {
                sections.push(Section { via, kind, rounds, contenders: contenders.clone(), jobs });
            }
        }
    }
    Ok(sections)
}

fn contenders(options: &Options, via: Via) -> Vec<Contender> {
    let wanted = |allocator: &Allocator| match via {
        Via::Handles | Via::Locks => *allocator == Allocator::Nodalloc,
        Via::C if *allocator == Allocator::Stoolap => false,
        _ => options.allocators.is_empty() || options.allocators.contains(allocator),
    };
    let allocators = Allocator::value_variants().iter().copied().filter(wanted);
    let variants = match via {
        Via::Handles => PLACEMENTS.map(|p| Settings::one("PLACEMENT", p)).to_vec(),
        _ => options.with.clone(),
    };
    let mut contenders: Vec<_> = allocators.map(Contender::at_defaults).collect();
    contenders.extend(variants.into_iter().map(Contender::nodalloc_with));
    contenders.sort_by_key(Contender::is_peer);
    contenders
}

fn launch(via: Via, contender: &Contender, row: &Row, builder: &mut Builder) -> Result<Launch> {
    let feature = contender.allocator.feature().filter(|_| via != Via::C);
    let settings = contender.settings.0.iter();
    let mut variables: Vec<_> = settings.map(|(n, v)| (n.into(), v.into())).collect();
    if feature.is_none() {
        let library = builder.preload(contender.allocator)?;
        variables.extend(library.map(|path| ("LD_PRELOAD".into(), path.into())));
    }
    let mut arguments = vec![OsString::from(&row.name)];
    let program = match via {
        Via::Exe => builder.program(row.program, feature, false)?,
        // With LTO the system allocator's wrappers vanish, and the rows call `malloc` directly.
        Via::Lto | Via::C => builder.program(row.program, feature, true)?,
        Via::Handles => builder.program(Program::Handles, feature, false)?,
        Via::Locks => builder.program(row.program, Some("count-locks"), false)?,
        Via::Cdylib => {
            let plugin = builder.program(Program::Plugin, feature, false)?;
            arguments.insert(0, plugin.into());
            variables.push(("GLIBC_TUNABLES".into(), ROOM_FOR_TLS.into()));
            builder.program(Program::Host, None, false)?
        }
    };
    Ok(Launch { program, arguments, variables })
}
