//! Hooks that show a [`Collector`] what the global allocator does.
//!
//! A collector is asked whether it is enabled before any event is built. While none wants single
//! calls, the fast paths run the same instructions as in a program without collectors.
//!
//! ```
//! # #[global_allocator]
//! # static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
//! use nodalloc::trace::{self, Collector, Event};
//!
//! struct Stalls;
//! impl Collector for Stalls {
//!     fn is_enabled(&self, is_expensive: bool) -> bool {
//!         is_expensive
//!     }
//!     fn record(&self, event: &Event) {
//!         if let Event::SlowPath { path, took, .. } = event && took.as_millis() > 10 {
//!             eprintln!("{path} took {took:?}");
//!         }
//!     }
//! }
//! trace::add_collector(&Stalls)?;
//! # Ok::<(), trace::TooManyCollectors>(())
//! ```

#[cfg(feature = "tracing")]
mod bridge;
#[cfg(feature = "perfetto")]
pub(crate) mod timeline;

use core::fmt;
use core::time::Duration;
use std::sync::OnceLock;

#[cfg(feature = "tracing")]
pub use bridge::{TracingBridge, forward_to_tracing};
#[cfg(feature = "perfetto")]
pub use timeline::Timeline;

use crate::observe::profile;
use crate::sys;
use crate::thread_cache;

static COLLECTORS: [OnceLock<&'static dyn Collector>; 8] = [const { OnceLock::new() }; _];

/// Receives events on the thread that causes them.
///
/// Its methods run outside the allocator's locks. They may allocate, and are not told about that.
/// But they run inside the caller's `alloc` or `dealloc`, so they must not take a lock that other
/// code holds while it allocates or frees. A panic aborts the process.
pub trait Collector: Sync {
    /// Whether it wants the expensive events, which are slow paths, or else the cheap ones, which
    /// are single calls. The answer may change at any time. A new wish for cheap events is noticed
    /// on the next slow path, or at once by [`refresh`].
    fn is_enabled(&self, is_expensive: bool) -> bool;

    /// Takes an event of a kind that it has just asked for.
    fn record(&self, event: &Event);
}

/// Something that the global allocator did. [`Scope::current`](crate::Scope::current) says for whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A block was handed out. A `realloc` that changes the rounded size is a free and an allocation.
    Allocated {
        /// Where it starts.
        address: usize,
        /// Its size, after rounding.
        size: usize,
    },
    /// A block is about to be taken back.
    Freed {
        /// Where it starts.
        address: usize,
        /// Its size, after rounding.
        size: usize,
    },
    /// A call needed more than the thread's cache. This is the expensive event.
    SlowPath {
        /// What it had to do.
        path: SlowPath,
        /// The size of the block that the call was about.
        size: usize,
        /// When it began, on the clock of [`debug::Record`](crate::debug::Record).
        start: Duration,
        /// How long it took.
        took: Duration,
    },
}

/// The kinds of slow path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SlowPath {
    /// A small block was not in the thread's cache, which fetched a batch, and maybe a new slab.
    Refill,
    /// A small block did not fit in the cache, which returned a batch. These are not told apart
    /// from other frees, and so not reported, while single calls are watched.
    Flush,
    /// A block above 32 KiB came from the node's allocator.
    Allocate,
    /// A block above 32 KiB was freed without the fast path.
    Free,
    /// An attempt to resize a block where it lies.
    Resize,
}

impl fmt::Display for SlowPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refill => "refill",
            Self::Flush => "flush",
            Self::Allocate => "allocate",
            Self::Free => "free",
            Self::Resize => "resize",
        })
    }
}

/// The error of [`add_collector`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TooManyCollectors;

impl fmt::Display for TooManyCollectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a process can have only {} trace collectors", COLLECTORS.len())
    }
}

impl core::error::Error for TooManyCollectors {}

/// Adds a collector for good. To pause it, let its `is_enabled` answer false.
///
/// # Errors
/// If there are eight already.
pub fn add_collector(collector: &'static dyn Collector) -> Result<(), TooManyCollectors> {
    COLLECTORS.iter().find(|slot| slot.set(collector).is_ok()).ok_or(TooManyCollectors)?;
    refresh();
    Ok(())
}

/// Asks the collectors now whether they want single calls.
pub fn refresh() {
    thread_cache::with_reentry_guard(|| profile::trace_calls(wants(false)));
}

#[inline]
pub(crate) fn has_collectors() -> bool {
    COLLECTORS[0].get().is_some()
}

/// Runs a collector's method. Neither a panic nor a cancellation may unwind through the allocator.
fn call<R>(method: impl FnOnce() -> R) -> R {
    sys::without_cancellation(|| sys::abort_on_panic(method))
}

fn enabled(is_expensive: bool) -> impl Iterator<Item = &'static dyn Collector> {
    let all = COLLECTORS.iter().map_while(OnceLock::get).copied();
    all.filter(move |collector| call(|| collector.is_enabled(is_expensive)))
}

/// Opens a slow path: refreshes, and returns whether anybody wants expensive events.
pub(crate) fn poll() -> bool {
    sys::keeping_errno(|| {
        refresh();
        wants(true)
    })
}

fn wants(is_expensive: bool) -> bool {
    enabled(is_expensive).next().is_some()
}

/// Builds the event for each collector that wants it. Returns whether any did.
pub(crate) fn send(is_expensive: bool, event: impl Fn() -> Event) -> bool {
    let record = |collector: &dyn Collector| call(|| collector.record(&event()));
    enabled(is_expensive).map(record).count() > 0
}
