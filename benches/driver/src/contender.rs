//! The columns of a table: an allocator, and for nodalloc perhaps some settings or another build.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Allocator {
    Nodalloc,
    Glibc,
    Mimalloc,
    Jemalloc,
    Snmalloc,
    /// gperftools
    Tcmalloc,
    /// Google's TCMalloc
    Google,
    Stoolap,
    /// jemalloc set to give memory back; unless named, it runs only the memory rows
    JemallocDecay,
}

impl Allocator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nodalloc => "nodalloc",
            Self::Glibc => "glibc",
            Self::Mimalloc => "mimalloc",
            Self::Jemalloc => "jemalloc",
            Self::Snmalloc => "snmalloc",
            Self::Tcmalloc => "tcmalloc",
            Self::Google => "google",
            Self::Stoolap => "stoolap",
            Self::JemallocDecay => "jemalloc-decay",
        }
    }

    /// The feature of `subject` that makes this the global allocator. Without one it is reached
    /// through `malloc`.
    pub fn feature(self) -> Option<&'static str> {
        match self {
            Self::Glibc | Self::Tcmalloc => None,
            Self::JemallocDecay => Self::Jemalloc.feature(),
            _ => Some(self.name()),
        }
    }

    /// The environment variables that this peer always gets.
    pub fn variables(self) -> &'static [(&'static str, &'static str)] {
        const DECAY: &str = "background_thread:true,dirty_decay_ms:1000";
        match self {
            // The crate's build of jemalloc puts a prefix on the name.
            Self::JemallocDecay => &[("MALLOC_CONF", DECAY), ("_RJEM_MALLOC_CONF", DECAY)],
            // Its per-CPU caches need the thread's one rseq registration, which glibc would take.
            Self::Google => &[("GLIBC_TUNABLES", "glibc.pthread.rseq=0")],
            _ => &[],
        }
    }
}

/// Environment variables.
#[derive(Clone, Default)]
pub struct Settings(pub Vec<(String, String)>);

impl Settings {
    pub fn one(name: &str, value: &str) -> Self {
        Self(vec![(name.into(), value.into())])
    }
}

impl FromStr for Settings {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let variable = |word: &str| word.split_once('=').map(|(n, v)| (n.into(), v.into()));
        let variables: Option<Vec<_>> = text.split_whitespace().map(variable).collect();
        let variables = variables.filter(|variables| !variables.is_empty());
        variables.map(Self).ok_or("expected NAME=VALUE")
    }
}

/// A nodalloc that is not this checkout's.
#[derive(Clone)]
pub enum OtherBuild {
    /// The root of another checkout, with which this one's workloads are linked.
    Checkout(PathBuf),
    /// A `libnodalloc.so`, which can only be preloaded.
    Library(PathBuf),
}

impl FromStr for OtherBuild {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match std::fs::canonicalize(text).map_err(|error| error.to_string())? {
            file if file.is_file() => Ok(Self::Library(file)),
            root if root.join("preload/Cargo.toml").exists() => Ok(Self::Checkout(root)),
            _ => Err("expected the root of a checkout of nodalloc, or a libnodalloc.so".into()),
        }
    }
}

#[derive(Clone)]
pub struct Contender {
    pub allocator: Allocator,
    pub settings: Settings,
    pub other_build: Option<OtherBuild>,
}

impl Contender {
    pub fn at_defaults(allocator: Allocator) -> Self {
        Self { allocator, settings: Settings::default(), other_build: None }
    }

    pub fn nodalloc_with(settings: Settings) -> Self {
        Self { settings, ..Self::at_defaults(Allocator::Nodalloc) }
    }

    pub fn nodalloc_from(other_build: OtherBuild) -> Self {
        Self { other_build: Some(other_build), ..Self::at_defaults(Allocator::Nodalloc) }
    }

    /// The other checkout whose nodalloc this column runs.
    pub fn checkout(&self) -> Option<&Path> {
        match &self.other_build {
            Some(OtherBuild::Checkout(root)) => Some(root),
            _ => None,
        }
    }

    pub fn is_peer(&self) -> bool {
        self.allocator != Allocator::Nodalloc
    }

    pub fn is_variant(&self) -> bool {
        !self.settings.0.is_empty() || self.other_build.is_some()
    }

    pub fn label(&self) -> String {
        if let Some(OtherBuild::Checkout(path) | OtherBuild::Library(path)) = &self.other_build {
            return path.file_name().unwrap_or_default().display().to_string();
        }
        if !self.is_variant() {
            return self.allocator.name().into();
        }
        let short = |(name, value): &(String, String)| {
            format!("{}={value}", name.trim_start_matches("NODALLOC_"))
        };
        let variables: Vec<_> = self.settings.0.iter().map(short).collect();
        variables.join(" ")
    }
}
