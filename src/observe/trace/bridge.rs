//! Sends the debug channel to `tracing`.
//!
//! A subscriber allocates under its own locks, so it must never be called from inside the
//! allocator. A thread reads the channel instead, and sleeps while there is nothing new. It calls
//! the subscriber behind the re-entry guard, since the news may be that the heap is full.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;

use crate::base::debug::{self, Event, Level, Record, news};
use crate::base::units::Bytes;
use crate::thread_cache::with_reentry_guard;

/// Forwards events until it is dropped, and then forwards those that are left.
#[derive(Debug)]
#[must_use = "forwarding stops when this is dropped"]
pub struct TracingBridge {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    /// A forked child has no such thread.
    process: u32,
}

/// Sends the debug channel, from the start-up decisions on, to the current `tracing` subscriber
/// with the target `nodalloc`. Failures and fallbacks are warnings, start-up decisions and memory
/// pressure are information, and the rest is at the debug level. Skipped passes, and releases of
/// regions or idle memory up to 4 MiB, wait for the next other event, or until 65 have gathered.
///
/// ```
/// let _bridge = nodalloc::trace::forward_to_tracing()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
/// If its thread cannot be started.
pub fn forward_to_tracing() -> io::Result<TracingBridge> {
    let stop = Arc::new(AtomicBool::new(false));
    let stopped = Arc::clone(&stop);
    let subscriber = tracing::dispatcher::get_default(Clone::clone);
    let body = move || {
        // Without one, the thread follows whichever global subscriber is set later.
        let is_set = !subscriber.is::<tracing::subscriber::NoSubscriber>();
        let _default = is_set.then(|| tracing::dispatcher::set_default(&subscriber));
        let mut next = 0;
        loop {
            let seen = news::latest();
            let is_last = stopped.load(SeqCst);
            let records = debug::events_since(next);
            if is_last || !may_be_echo(&records) {
                for record in records {
                    with_reentry_guard(|| forward(&record, record.sequence - next));
                    next = record.sequence + 1;
                }
            }
            if is_last {
                break;
            }
            news::wait_past(seen);
        }
    };
    let thread = std::thread::Builder::new().name("nodalloc-tracing".into()).spawn(body)?;
    Ok(TracingBridge { stop, thread: Some(thread), process: std::process::id() })
}

/// Whether these events could all come from releasing what the subscriber used for the last ones.
/// Forwarding them at once would cause more, and keep an idle process awake for ever.
fn may_be_echo(records: &[Record]) -> bool {
    const MOST_EVENTS: usize = 64;
    const MOST_BYTES: Bytes = Bytes(4 << 20);
    let is_slight = |record: &Record| match record.event {
        Event::PassRan { freed, .. } => record.is_upkeep && freed <= MOST_BYTES,
        Event::RegionReleased { size, .. } => size <= MOST_BYTES,
        Event::PassSkipped { .. } => true,
        _ => false,
    };
    records.len() <= MOST_EVENTS && records.iter().all(is_slight)
}

fn forward(record: &Record, dropped: u64) {
    if dropped > 0 {
        tracing::debug!(target: "nodalloc", dropped, "events came faster than they were forwarded");
    }
    match record.event {
        event @ (Event::Failed { .. } | Event::Fallback { .. }) => {
            tracing::warn!(target: "nodalloc", "{event}");
        }
        event if event.level() == Level::Startup || matches!(event, Event::Pressure { .. }) => {
            tracing::info!(target: "nodalloc", "{event}");
        }
        event => tracing::debug!(target: "nodalloc", "{event}"),
    }
}

impl Drop for TracingBridge {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        news::announce();
        match self.thread.take() {
            // A subscriber's panic has been printed already.
            Some(thread) if self.process == std::process::id() => drop(thread.join()),
            thread => core::mem::forget(thread),
        }
    }
}
