//! Every setting in one value, which a `static` can hold.

use core::fmt;
use core::time::Duration;
use std::ffi::OsStr;
use std::path::Path;

use crate::base::debug::Level;
use crate::base::settings::{BackendChoice, HugePages, Limit, NumaMode, ProfileMode};
use crate::process::registry::Factory;
use crate::toolkit::source::Visitor;

/// The settings of a process. Each has a `NODALLOC_` variable as its twin, and the variable wins.
///
/// ```
/// use nodalloc::{Config, HugePages, Limit};
/// const CONFIG: Config = Config::new().limit(Limit::Percent(80.0)).huge_pages(HugePages::Never);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Config {
    pub(crate) log: Level,
    pub(crate) backend: BackendChoice<'static>,
    pub(crate) use_bfc: bool,
    pub(crate) limit: Option<Limit>,
    pub(crate) node_limit: Option<Limit>,
    pub(crate) soft_limit: Option<Limit>,
    pub(crate) huge_pages: HugePages,
    pub(crate) release_after: Option<Duration>,
    pub(crate) numa: NumaMode,
    pub(crate) profile: ProfileMode,
    pub(crate) profile_interval: Option<usize>,
    pub(crate) report: Option<ReportPath>,
    pub(crate) report_every: Option<Duration>,
    pub(crate) control: bool,
    pub(crate) python_arenas: bool,
    pub(crate) factories: &'static [Factory],
    pub(crate) visitors: VisitorList,
}

#[derive(Clone, Copy)]
pub(crate) struct VisitorList(pub &'static [&'static dyn Visitor]);

impl fmt::Debug for VisitorList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.len().fmt(f)
    }
}

/// A path that a `const fn` can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReportPath {
    Written(&'static str),
    FromEnvironment(&'static OsStr),
}

impl ReportPath {
    pub(crate) fn as_path(self) -> &'static Path {
        match self {
            Self::Written(path) => Path::new(path),
            Self::FromEnvironment(path) => Path::new(path),
        }
    }
}

impl Config {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            log: Level::Silent,
            backend: BackendChoice("auto"),
            use_bfc: true,
            limit: None,
            node_limit: None,
            soft_limit: None,
            huge_pages: HugePages::Auto,
            release_after: Some(Duration::from_secs(1)),
            numa: NumaMode::Local,
            profile: ProfileMode::Off,
            profile_interval: None,
            report: None,
            report_every: None,
            control: false,
            python_arenas: true,
            factories: &[],
            visitors: VisitorList(&[]),
        }
    }

    /// `NODALLOC_LOG`: how much is printed to stderr.
    pub const fn log(self, log: Level) -> Self {
        Self { log, ..self }
    }

    /// `NODALLOC_BACKEND`: `auto`, a factory's name, or names by node as in `0=bfc,1=pool`.
    pub const fn backend(self, names: &'static str) -> Self {
        Self { backend: BackendChoice(names), ..self }
    }

    /// `NODALLOC_USE_BFC`: false makes `bfc` decline, unless it is named as the back end.
    pub const fn use_bfc(self, use_bfc: bool) -> Self {
        Self { use_bfc, ..self }
    }

    /// `NODALLOC_LIMIT`: the heap's size at which allocations fail.
    ///
    /// # Panics
    /// If a percentage is not above 0 and at most 100. In a `static`, that is a compile error.
    pub const fn limit(self, limit: Limit) -> Self {
        Self { limit: limit.checked(), ..self }
    }

    /// `NODALLOC_NODE_LIMIT`: as [`limit`](Self::limit), for each node.
    pub const fn node_limit(self, limit: Limit) -> Self {
        Self { node_limit: limit.checked(), ..self }
    }

    /// `NODALLOC_SOFT_LIMIT`: as [`limit`](Self::limit), but it starts reclaiming and fails nothing.
    pub const fn soft_limit(self, limit: Limit) -> Self {
        Self { soft_limit: limit.checked(), ..self }
    }

    /// `NODALLOC_HUGE_PAGES`: when heaps ask for huge pages.
    pub const fn huge_pages(self, huge_pages: HugePages) -> Self {
        Self { huge_pages, ..self }
    }

    /// `NODALLOC_RELEASE_AFTER`: how long freed memory stays resident; one second by default.
    /// `None` keeps it, and starts no scavenger thread.
    pub const fn release_after(self, release_after: Option<Duration>) -> Self {
        Self { release_after, ..self }
    }

    /// `NODALLOC_NUMA`: where memory goes on a machine with several nodes.
    pub const fn numa(self, numa: NumaMode) -> Self {
        Self { numa, ..self }
    }

    /// `NODALLOC_PROFILE`: what is recorded about allocations.
    pub const fn profile(self, profile: ProfileMode) -> Self {
        Self { profile, ..self }
    }

    /// `NODALLOC_PROFILE_INTERVAL`: the mean number of bytes allocated between two sampled stacks.
    pub const fn profile_interval(self, bytes: usize) -> Self {
        Self { profile_interval: Some(bytes), ..self }
    }

    /// `NODALLOC_REPORT`: a file written at exit. Its extension picks the format. Turns sampling on.
    pub const fn report(self, path: &'static str) -> Self {
        Self { report: Some(ReportPath::Written(path)), ..self }
    }

    /// `NODALLOC_REPORT_EVERY`: also writes the report at this interval, unless it is zero.
    pub const fn report_every(self, interval: Duration) -> Self {
        Self { report_every: if interval.is_zero() { None } else { Some(interval) }, ..self }
    }

    /// `NODALLOC_CONTROL`: opens the socket through which the command `nodalloc` looks inside this
    /// process. Only the same user and root may use it. It costs two threads, and needs Linux.
    pub const fn control(self, control: bool) -> Self {
        Self { control, ..self }
    }

    /// `NODALLOC_PYTHON_ARENAS`: where nodalloc replaces `malloc`, CPython takes the arenas for its
    /// small objects from this heap too. They then count towards the limits.
    pub const fn python_arenas(self, python_arenas: bool) -> Self {
        Self { python_arenas, ..self }
    }

    /// Factories that join the built-in and the linked ones.
    pub const fn factories(self, factories: &'static [Factory]) -> Self {
        Self { factories, ..self }
    }

    /// Visitors that see every region of every node.
    pub const fn visitors(self, visitors: &'static [&'static dyn Visitor]) -> Self {
        Self { visitors: VisitorList(visitors), ..self }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}
