//! A timeline in the Trace Event Format, which Perfetto and Chrome open.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;
use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use serde_json::json;

use super::{Collector, Event, SlowPath, TooManyCollectors};
use crate::base::debug;
use crate::observe::profile::{self, Label, Scope};
use crate::sys::{self, ForkPhase, Lock};
use crate::thread_cache::with_reentry_guard;

const MOST_SLICES: usize = 65_536;

static RECORDING: AtomicBool = AtomicBool::new(false);
/// Taken only behind the re-entry guard.
static SLICES: Lock<VecDeque<Slice>> = Lock::new(VecDeque::new());

#[derive(Clone)]
struct Slice {
    path: SlowPath,
    size: usize,
    start: Duration,
    took: Duration,
    thread: u32,
    scope: Option<(Arc<Label>, Option<u64>)>,
}

/// Records the latest 65,536 slow paths, by thread and with their scopes. Its file also has the
/// heap's size over time and the debug channel.
///
/// ```
/// use nodalloc::trace::Timeline;
/// let timeline = Timeline::start()?;
/// // ... the work ...
/// timeline.stop();
/// let mut file = Vec::new();
/// timeline.write(&mut file)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Timeline;

impl Collector for Timeline {
    fn is_enabled(&self, is_expensive: bool) -> bool {
        is_expensive && RECORDING.load(Relaxed)
    }

    fn record(&self, event: &Event) {
        let Event::SlowPath { path, size, start, took } = *event else { return };
        let scope = Scope::current().map(|scope| (scope.label(), scope.step()));
        let slice = Slice { path, size, start, took, thread: sys::thread_id(), scope };
        with_reentry_guard(|| {
            let mut slices = SLICES.lock();
            if slices.len() == MOST_SLICES {
                slices.pop_front();
            }
            if slices.try_reserve(1).is_ok() {
                slices.push_back(slice);
            }
        });
    }
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1000.0
}

impl Timeline {
    /// Starts the process's one timeline afresh.
    ///
    /// # Errors
    /// If there is no room for another collector.
    pub fn start() -> Result<Self, TooManyCollectors> {
        static ADDED: OnceLock<Result<(), TooManyCollectors>> = OnceLock::new();
        (*ADDED.get_or_init(|| super::add_collector(&Timeline)))?;
        with_reentry_guard(|| SLICES.lock().clear());
        RECORDING.store(true, Relaxed);
        Ok(Self)
    }

    /// Stops recording, and keeps what there is.
    pub fn stop(&self) {
        RECORDING.store(false, Relaxed);
    }

    /// Writes JSON for <https://ui.perfetto.dev>.
    ///
    /// # Errors
    /// Those of `out`.
    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        with_reentry_guard(|| out.write_all(render().as_bytes()))
    }
}

fn render() -> String {
    let pid = std::process::id();
    let slices = SLICES.lock().clone();
    let threads: BTreeSet<_> = slices.iter().map(|slice| slice.thread).collect();
    let names = threads.into_iter().filter_map(|tid| {
        let args = json!({ "name": sys::thread_name(tid)? });
        Some(json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args }))
    });
    let slices = slices.into_iter().map(|slice| {
        let mut args = json!({ "bytes": slice.size });
        if let Some((label, step)) = slice.scope {
            args["scope"] = json!(label.path);
            args["operation"] = json!(label.operation);
            args["step"] = json!(step);
        }
        json!({
            "ph": "X", "name": slice.path.to_string(), "cat": "nodalloc", "pid": pid,
            "tid": slice.thread, "ts": microseconds(slice.start), "dur": microseconds(slice.took),
            "args": args,
        })
    });
    let sizes = profile::history::points().into_iter().map(|point| {
        let args = json!({ "charged": point.charged, "held": point.held });
        json!({ "ph": "C", "name": "heap", "pid": pid, "ts": microseconds(point.time), "args": args })
    });
    let decisions = debug::events().into_iter().map(|record| {
        let (name, time) = (record.event.to_string(), microseconds(record.time));
        json!({ "ph": "i", "s": "p", "name": name, "cat": "nodalloc", "pid": pid, "ts": time })
    });
    let events = names.chain(slices).chain(sizes).chain(decisions);
    let events: Vec<_> = events.map(|event| event.to_string()).collect();
    format!("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the fork handlers call this once in each phase, in order, as `apply` requires.
    unsafe { phase.apply(&SLICES) }
}
