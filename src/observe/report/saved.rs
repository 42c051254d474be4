//! Reading a JSON report back.
//!
//! The types here describe the file, not the running heap. A field that a later version adds needs
//! `#[serde(default)]`, so that every older report still opens.

use core::fmt;
use core::time::Duration;
use std::collections::BTreeMap;
use std::io::{self, Read};

use serde::Deserialize;

use super::holders::{self, Holder};
use super::snapshot::{Decision, Profile, ScopeUsage};
use crate::base::debug::OneLine;
use crate::base::units::Bytes;
use crate::observe::profile::{Point, ThreadUsage};

/// The value of a report's field `format`.
pub(super) const FORMAT: &str = "nodalloc";
const LARGEST_FILE: Bytes = Bytes(512 << 20);
/// What the JSON of every version starts with, white space aside.
const BEGINNINGS: [&str; 2] = ["{\"format\":\"nodalloc\"", "{\"advice\""];

/// A JSON report of this or any earlier version. Its text is as the program gave it, so escape
/// that before it goes to a terminal or a page.
///
/// ```
/// use nodalloc::report::{self, Format, Saved};
/// let mut json = Vec::new();
/// report::write(&mut json, Format::Json)?;
/// let saved = Saved::read(&json[..])?;
/// assert_eq!((saved.version, saved.process), (Saved::VERSION, std::process::id()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Saved {
    /// The version of the format. Reports of nodalloc 0.1.0 have none, which reads as 0.
    #[serde(default)]
    pub version: u32,
    /// The executable's name.
    pub program: String,
    /// The process id.
    pub process: u32,
    /// When it was taken, since 1970. Version 0 does not say.
    pub taken: Option<Duration>,
    /// What the advisor said.
    pub advice: SavedAdvice,
    /// The nodes, limits and arenas.
    pub heap: SavedHeap,
    /// Each node's memory map.
    pub maps: Vec<SavedMap>,
    /// The heap's size over time.
    pub history: Vec<Point>,
    /// Sampled stacks, if the profiler had run.
    pub profile: Option<Profile>,
    /// Each scope's own usage.
    pub scopes: Vec<ScopeUsage>,
    /// Why holders have no `nodes`, if the kernel would not say where pages are.
    pub nodes_unknown: Option<String>,
    /// The sampled time on slow paths.
    pub slow_path_nanoseconds: u64,
    /// Bytes by thread, if they were counted.
    pub threads: Vec<ThreadUsage>,
    /// The debug channel's record.
    pub decisions: Vec<Decision>,
}

/// The part of an [`Advice`](super::Advice) that does not follow from the rest of a report.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct SavedAdvice {
    /// The problems found.
    pub findings: Vec<SavedFinding>,
}

/// A saved [`Finding`](super::Finding).
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct SavedFinding {
    /// Its kind, such as `near_limit`.
    pub problem: String,
    /// The figures that show it.
    pub evidence: String,
    /// What to change.
    pub remedy: String,
}

/// A saved [`HeapStats`](crate::HeapStats).
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct SavedHeap {
    /// All nodes together. Its limit is the process's.
    pub total: SavedNode,
    /// Each node that has memory.
    pub nodes: Vec<SavedNode>,
    /// The soft limit.
    pub soft_limit: Option<usize>,
    /// What that limit was compared with. Older reports compared `total.charged`.
    pub soft_usage: Option<usize>,
    /// The program's own arenas and pools.
    #[serde(default)]
    pub arenas: Vec<SavedArena>,
}

/// A saved [`NodeStats`](crate::NodeStats), whose fields these are.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SavedNode {
    pub node: Option<u16>,
    pub backend: String,
    pub memory: SavedMemory,
    pub charged: usize,
    pub slab_slack: usize,
    pub remote_frees: u64,
    pub frees: u64,
    pub spills: u64,
    pub pool: Option<BTreeMap<String, u64>>,
}

/// The saved figures of an arena or a pool, as in [`HeapStats`](crate::HeapStats).
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SavedArena {
    pub name: String,
    pub node: Option<u16>,
    pub kind: String,
    pub counts: bool,
    pub memory: SavedMemory,
}

/// A saved [`Stats`](crate::Stats), whose fields these are.
#[derive(Clone, Copy, Debug, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SavedMemory {
    pub allocations: u64,
    pub in_use: usize,
    pub peak_in_use: usize,
    pub largest_allocation: usize,
    pub limit: Option<usize>,
    pub reserved: usize,
    pub peak_reserved: usize,
    pub resident: usize,
    pub cached: usize,
    pub metadata: usize,
    pub largest_free_block: usize,
}

/// A saved [`NodeMap`](super::NodeMap), whose fields these are.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SavedMap {
    pub node: Option<u16>,
    pub spans: Vec<SavedSpan>,
}

/// A saved [`Span`](crate::Span), whose fields these are.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct SavedSpan {
    pub address: usize,
    pub size: usize,
    pub state: String,
}

/// Why [`Saved::read`] refused its input.
#[derive(Debug)]
#[non_exhaustive]
pub enum ReadError {
    /// The reader failed.
    Io(io::Error),
    /// There is nothing in it.
    Empty,
    /// It is larger than 512 MiB.
    TooLarge,
    /// It starts as a report, and ends early.
    Truncated,
    /// It is something else, which this describes.
    Foreign(&'static str),
    /// A later nodalloc wrote it, in this version of the format.
    Newer(u64),
    /// It is a report, with this fault.
    Damaged(String),
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::Empty => f.write_str("the file is empty"),
            Self::TooLarge => write!(f, "the file is larger than {LARGEST_FILE}"),
            Self::Truncated => f.write_str("the report is truncated: copy or write it again"),
            Self::Foreign(what) => write!(f, "this is not a JSON report of nodalloc: it is {what}"),
            Self::Newer(version) => write!(
                f,
                "the report is newer than this nodalloc, which reads up to version {}: upgrade to \
                 read version {version}",
                Saved::VERSION
            ),
            Self::Damaged(fault) => write!(f, "the report is damaged: {}", OneLine(fault)),
        }
    }
}

impl core::error::Error for ReadError {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        if let Self::Io(error) = self { error.source() } else { None }
    }
}

/// The fields that tell a report from other JSON, and its version.
#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    format: serde_json::Value,
    /// Version 0 does not name its format, but it has this.
    slow_path_nanoseconds: Option<serde::de::IgnoredAny>,
    #[serde(default)]
    version: serde_json::Value,
}

impl Saved {
    /// The version that this nodalloc writes, and the latest that it reads.
    pub const VERSION: u32 = 1;

    /// Reads a report, in UTF-8 or, after a byte order mark, in UTF-16.
    ///
    /// # Errors
    /// See [`ReadError`].
    pub fn read(input: impl Read) -> Result<Self, ReadError> {
        let mut bytes = Vec::new();
        input.take(LARGEST_FILE.0 as u64 + 1).read_to_end(&mut bytes).map_err(ReadError::Io)?;
        if bytes.len() > LARGEST_FILE.0 {
            return Err(ReadError::TooLarge);
        }
        Self::parse(encoding_rs::UTF_8.decode(&bytes).0.trim())
    }

    fn parse(text: &str) -> Result<Self, ReadError> {
        if !text.starts_with('{') {
            return Err(foreign(text));
        }
        let header: Header = serde_json::from_str(text).map_err(|error| diagnose(text, &error))?;
        if header.format != FORMAT && header.slow_path_nanoseconds.is_none() {
            return Err(ReadError::Foreign("JSON of another kind"));
        }
        if let Some(version) = header.version.as_u64().filter(|&it| it > Self::VERSION.into()) {
            return Err(ReadError::Newer(version));
        }
        let saved: Self =
            serde_json::from_str(text).map_err(|error| ReadError::Damaged(error.to_string()))?;
        if !saved.profile.as_ref().is_none_or(Profile::has_every_frame) {
            return Err(ReadError::Damaged("a stack refers to a frame that is missing".into()));
        }
        Ok(saved)
    }

    /// Whether the heap was over its soft limit.
    pub fn pressure(&self) -> bool {
        let usage = self.heap.soft_usage.unwrap_or(self.heap.total.charged);
        self.heap.soft_limit.is_some_and(|limit| usage > limit)
    }

    /// The scopes that held memory, largest first, each without the scopes inside it.
    pub fn largest_scopes(&self) -> Vec<Holder> {
        holders::largest(holders::scopes(&self.scopes))
    }

    /// The program's functions that held memory, largest first. It is empty without a profile.
    pub fn largest_code(&self) -> Vec<Holder> {
        holders::largest(holders::code(self.profile.as_ref()))
    }
}

/// Says what `text` is, given that it starts as a JSON object and does not parse.
fn diagnose(text: &str, error: &serde_json::Error) -> ReadError {
    let start: String = text.chars().filter(|c| !c.is_whitespace()).take(32).collect();
    let is_report = BEGINNINGS.iter().any(|it| start.starts_with(it) || it.starts_with(&start))
        || text.contains("\"peak_in_use\"");
    match (is_report, error.is_eof()) {
        (true, true) => ReadError::Truncated,
        (true, false) => ReadError::Damaged(error.to_string()),
        (false, _) => ReadError::Foreign("JSON of another kind, and malformed"),
    }
}

/// Says what `text` is, given that it is no JSON object.
fn foreign(text: &str) -> ReadError {
    ReadError::Foreign(match text.chars().next() {
        None => return ReadError::Empty,
        Some('<') => "a page; write a report whose name ends in .json",
        Some('[') => "JSON of another kind",
        Some('\u{1f}') => "compressed, or a pprof profile",
        _ if text.starts_with("Memory of ") => "a text report; write one whose name ends in .json",
        _ if text.contains("\"peak_in_use\"") => "one with other text before it; remove that",
        _ => "not JSON",
    })
}
