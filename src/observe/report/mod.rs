//! Reports: who holds the memory, and what to do about it.
//!
//! `NODALLOC_REPORT=heap.txt` writes one at exit. [`write()`] does it at any time, for instance in a
//! handler for `/debug/heap`:
//!
//! ```
//! use nodalloc::report::{self, Format};
//! let mut body = Vec::new();
//! report::write(&mut body, Format::Text)?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod advice;
mod capture;
#[cfg(feature = "json")]
mod diff;
pub(crate) mod file;
mod findings;
mod format;
mod grouping;
mod growth;
mod holders;
mod metrics;
#[cfg(feature = "json")]
mod saved;
mod snapshot;
mod symbols;
mod tree;

use std::io::{self, Write};

pub use advice::{Advice, Measure, Ranked, View, Views};
#[cfg(feature = "json")]
pub use diff::{Change, Diff};
pub use findings::{Finding, Problem};
pub use format::Format;
pub use holders::Holder;
#[cfg(feature = "json")]
pub use saved::{
    ReadError, Saved, SavedAdvice, SavedArena, SavedFinding, SavedHeap, SavedMap, SavedMemory,
    SavedNode, SavedSpan,
};
pub use snapshot::{Decision, NodeBytes, NodeMap, Profile, ScopeUsage, Site, Snapshot};
pub use symbols::{Frame, Module};
pub use tree::{Branch, CodeTree};

pub use crate::observe::profile::history::trend::Trend;
use crate::thread_cache::with_reentry_guard;

/// Writes a report of the global allocator's present state. What that allocates, `out` included,
/// counts towards no limit, so it works when the heap is full.
///
/// # Errors
/// As [`Snapshot::write`].
pub fn write(out: impl Write, format: Format) -> io::Result<()> {
    Snapshot::take().write(out, format)
}

impl Snapshot {
    /// Writes this snapshot as a report. Its `Display` is the text report.
    ///
    /// # Errors
    /// Those of `out`; `Unsupported`, naming the feature, for a format that is not compiled in; and
    /// for [`Format::Pprof`], an error if the profiler has never run.
    pub fn write(&self, mut out: impl Write, format: Format) -> io::Result<()> {
        with_reentry_guard(|| out.write_all(&format.renderer()?(self)?))
    }
}
