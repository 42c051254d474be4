//! The heap profiler: sampled stacks, [scopes](Scope) and counts per thread.
//!
//! All of it is off, and costs nothing, until it is asked for. [`report`](crate::report) shows
//! what it has found.
//!
//! ```
//! # #[global_allocator]
//! # static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
//! nodalloc::profile::start();
//! let table = vec![0u8; 8 << 20];
//! nodalloc::report::write(std::io::stdout(), nodalloc::report::Format::Text)?;
//! nodalloc::profile::stop();
//! # Ok::<(), std::io::Error>(())
//! ```

// Every lock here is taken behind the re-entry guard, and only memory from behind the guard is
// freed under one. So holding a lock never leads back to this module.

mod gaps;
pub(crate) mod history;
mod ledger;
mod picking;
pub(crate) mod samples;
mod scopes;
pub(crate) mod threads;

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::Arc;

pub use history::Point;
pub use ledger::Usage;
pub(crate) use ledger::{Line, Map};
pub(crate) use picking::{Pick, Sampler};
pub use scopes::{BudgetError, Entered, Reservation, Scope, ScopeHook, last_refusal, scope};
pub(crate) use scopes::{Label, charge, note_pressure, note_thread_exit, start_hook_thread};
pub use threads::{ThreadBytes, ThreadUsage, thread_bytes, threads};

use crate::sys::{ForkPhase, Lock};
use crate::thread_cache::{self, Watcher};

/// The mean number of bytes allocated between two stacks, by default.
pub const DEFAULT_INTERVAL: usize = 2 << 20;

/// Held while a switch changes and the caches are told, so that they hear the last word.
static SWITCHES: Lock<()> = Lock::new(());
static CALLS_TRACED: AtomicBool = AtomicBool::new(false);
static HAS_SCOPES: AtomicBool = AtomicBool::new(false);
static HAS_RUN: AtomicBool = AtomicBool::new(false);
/// That of the latest profile, and of the next.
static INTERVAL: AtomicUsize = AtomicUsize::new(DEFAULT_INTERVAL);

fn switch(change: impl FnOnce()) {
    thread_cache::with_reentry_guard(|| {
        let _switches = SWITCHES.lock();
        change();
        thread_cache::watch(Watcher::Sampling, is_sampling());
        thread_cache::watch(Watcher::EveryCall, threads::is_counting() || traces_calls());
    });
}

/// Starts sampling stacks, at the interval last used, or else at `NODALLOC_PROFILE_INTERVAL`.
/// Older blocks are not in the profile.
pub fn start() {
    start_with_interval(INTERVAL.load(Relaxed));
}

/// Starts sampling a stack once in about `bytes` allocated. Blocks of one and a half times that
/// are all recorded, so 1 records every block. A stack that holds `n` bytes in smaller ones is off
/// by at most `sqrt(n × bytes)`, as one standard deviation.
pub fn start_with_interval(bytes: usize) {
    let bytes = bytes.clamp(1, usize::MAX / 4);
    switch(|| {
        set_interval(bytes);
        HAS_RUN.store(true, Relaxed);
        picking::set_interval(Some(bytes));
    });
}

/// Stops sampling stacks. Blocks that were sampled stay in the profile until they are freed.
pub fn stop() {
    switch(|| picking::set_interval(None));
}

/// Whether stacks are being sampled.
pub fn is_running() -> bool {
    picking::interval().is_some()
}

/// Turns exact counts per thread on or off. While they are on, every call leaves the fast path.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
/// use nodalloc::profile;
/// profile::count_threads(true);
/// let before = profile::thread_bytes();
/// drop(std::hint::black_box(vec![0u8; 128]));
/// assert_eq!(profile::thread_bytes().allocated - before.allocated, 128);
/// ```
pub fn count_threads(on: bool) {
    switch(|| threads::set_counting(on));
}

/// Sampling stays on from the first scope: a server would otherwise switch it for every request.
#[inline]
fn watch_scopes(prepare: fn()) {
    if !has_scopes() {
        switch(|| {
            prepare();
            picking::serve_scopes();
        });
        HAS_SCOPES.store(true, Release);
    }
}

/// Whether the program has ever made a scope.
#[inline]
pub(crate) fn has_scopes() -> bool {
    HAS_SCOPES.load(Acquire)
}

/// Whether stacks or scopes need samples.
pub(crate) fn is_sampling() -> bool {
    picking::grain().is_some()
}

/// Says whether a trace collector wants single calls.
pub(crate) fn trace_calls(on: bool) {
    if traces_calls() != on {
        switch(|| CALLS_TRACED.store(on, Relaxed));
    }
}

pub(crate) fn traces_calls() -> bool {
    CALLS_TRACED.load(Relaxed)
}

pub(crate) fn set_interval(bytes: usize) {
    INTERVAL.store(bytes, Relaxed);
}

/// The interval of the latest profile, if one was ever started.
pub(crate) fn latest_interval() -> Option<usize> {
    HAS_RUN.load(Relaxed).then(|| INTERVAL.load(Relaxed))
}

pub(crate) fn sites() -> Vec<Line<samples::Site>> {
    samples::SITES.lines()
}

pub(crate) fn scopes() -> Vec<Line<Arc<Label>>> {
    thread_cache::with_reentry_guard(scopes::lines)
}

/// # Safety
/// As [`ForkPhase::apply`]. Code under these locks allocates, so they come before the heap's.
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe {
        phase.apply(&SWITCHES);
        samples::on_fork(phase);
        scopes::on_fork(phase);
        history::on_fork(phase);
        threads::on_fork(phase);
    }
    if phase == ForkPhase::Child {
        picking::reseed();
    }
}
