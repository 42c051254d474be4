//! What a thread has charged and credited, on its way to the reports' table.
//!
//! Scopes of one name share a line there, so threads that wrote it for every block would fight over
//! it. Each counts on its own, with plain stores, in sums that only rise. Whoever holds its lock
//! moves what is new to the table: a reader before it reads, and the thread itself when the table
//! would reach a new peak or is more than [`MOST_PENDING`] out of date.

use core::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::Arc;

use super::record::SCOPES;
use crate::observe::profile::ledger::{Change, UsageCounters};
use crate::sys::{ForkPhase, Lock};
use crate::thread_cache::with_reentry_guard;

const LINES: usize = 16;
const MOST_PENDING: usize = 1 << 20;

static ALL: Lock<Vec<Arc<Tally>>> = Lock::new(Vec::new());

#[derive(Default)]
struct Line {
    /// The id of the counters that it is for.
    id: AtomicUsize,
    /// The fields of a [`Change`].
    sums: [AtomicU64; 4],
}

#[derive(Default)]
struct Flushed {
    counters: Option<Arc<UsageCounters>>,
    sums: [u64; 4],
}

#[derive(Default)]
#[repr(align(64))]
pub(super) struct Tally {
    /// The sum of all changes in live bytes, and of those that the table has had.
    net: AtomicIsize,
    flushed_net: AtomicIsize,
    /// How often a line has been given to other counters.
    turns: AtomicUsize,
    lines: [Line; LINES],
    flushed: Lock<[Flushed; LINES]>,
}

impl Tally {
    /// The caller is behind the re-entry guard.
    pub(super) fn open() -> Arc<Self> {
        let tally = Arc::<Self>::default();
        ALL.lock().push(Arc::clone(&tally));
        tally
    }

    /// The caller is behind the re-entry guard.
    pub(super) fn close(self: &Arc<Self>) {
        self.flush();
        ALL.lock().retain(|other| !Arc::ptr_eq(other, self));
    }

    /// Only one thread calls this.
    #[inline(always)]
    pub(super) fn add(&self, counters: &Arc<UsageCounters>, change: Change) {
        let line = self.lines.iter().find(|line| line.id.load(Relaxed) == counters.id());
        let line = line.unwrap_or_else(|| self.take_line(counters));
        for (sum, amount) in line.sums.iter().zip(change.fields()).filter(|it| it.1 != 0) {
            sum.store(sum.load(Relaxed).wrapping_add(amount), Relaxed);
        }
        let net = self.net.load(Relaxed).wrapping_add(change.net());
        self.net.store(net, Relaxed);
        let pending = net.wrapping_sub(self.flushed_net.load(Relaxed));
        if pending.unsigned_abs() > MOST_PENDING || SCOPES.would_peak(pending) {
            self.flush();
        }
    }

    #[cold]
    fn take_line(&self, counters: &Arc<UsageCounters>) -> &Line {
        self.flush();
        let at = self.turns.fetch_add(1, Relaxed) % LINES;
        with_reentry_guard(|| self.flushed.lock()[at].counters = Some(Arc::clone(counters)));
        self.lines[at].id.store(counters.id(), Relaxed);
        &self.lines[at]
    }

    #[cold]
    fn flush(&self) {
        with_reentry_guard(|| {
            let mut flushed = self.flushed.lock();
            // Lines that fell go first, or the table would see a peak that never was.
            for rises in [false, true] {
                for (line, Flushed { counters, sums }) in self.lines.iter().zip(&mut *flushed) {
                    let Some(counters) = counters else { break };
                    let now = line.sums.each_ref().map(|sum| sum.load(Relaxed));
                    let change = Change::of([0, 1, 2, 3].map(|at| now[at].wrapping_sub(sums[at])));
                    if now != *sums && (rises || change.net() <= 0) {
                        *sums = now;
                        self.flushed_net.fetch_add(change.net(), Relaxed);
                        SCOPES.apply(counters, change);
                    }
                }
            }
        });
    }
}

/// Brings the table up to date. The caller is behind the re-entry guard.
pub(super) fn flush_all() {
    ALL.lock().iter().for_each(|tally| tally.flush());
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases, and the list is read while its lock is held.
    unsafe {
        phase.around(&ALL, || (*ALL.data_ptr()).iter().for_each(|it| phase.apply(&it.flushed)))
    }
}
