//! Memory over time, in bounded space: as the run gets longer, neighbouring points merge.

pub(crate) mod trend;

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use crate::base::quota::PROCESS;
use crate::heap::{self, reserve};
use crate::sys::{self, ForkPhase, Lock};

const MOST_POINTS: usize = 1024;

static HISTORY: Lock<History> = Lock::new(History::new());
/// When the next point is due, in microseconds on the monotonic clock. 0 before the first.
static DUE: AtomicU64 = AtomicU64::new(0);
static LATEST_CHARGED: AtomicUsize = AtomicUsize::new(0);

/// The size of the heap from one time on. It has the highest values of a short stretch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Point {
    /// When, on the clock of [`debug::Record`](crate::debug::Record).
    pub time: Duration,
    /// The slabs and larger blocks that are handed out, as [`NodeStats::charged`](crate::NodeStats).
    pub charged: usize,
    /// Those, and the free memory that is still resident.
    pub held: usize,
}

impl Point {
    fn now() -> Self {
        let retained: usize = heap::retained();
        let charged = PROCESS.used();
        Self { time: sys::now(), charged, held: charged + retained }
    }

    /// Takes in `later` if both are in one stretch.
    fn absorb(&mut self, later: &Self, spacing: Duration) -> bool {
        let stretch = |point: &Self| point.time.as_micros() / spacing.as_micros();
        let merges = stretch(later) <= stretch(self);
        if merges {
            (self.charged, self.held) =
                (self.charged.max(later.charged), self.held.max(later.held));
        }
        merges
    }
}

#[derive(Clone)]
struct History {
    points: Vec<Point>,
    /// The last point as it came, which is where the heap stays if nothing follows.
    latest: Option<Point>,
    spacing: Duration,
}

impl History {
    const fn new() -> Self {
        Self { points: Vec::new(), latest: None, spacing: Duration::from_millis(1) }
    }

    fn push(&mut self, point: Point) {
        if let Some(latest) = self.latest.replace(point)
            && latest.time + self.spacing < point.time
        {
            self.append(Point { time: latest.time + self.spacing, ..latest });
        }
        self.append(point);
    }

    fn append(&mut self, point: Point) {
        if !self.points.last_mut().is_some_and(|last| last.absorb(&point, self.spacing)) {
            self.points.push(point);
        }
        while self.points.len() >= MOST_POINTS {
            self.spacing *= 2;
            self.points.dedup_by(|later, kept| kept.absorb(later, self.spacing));
        }
    }
}

/// Adds a point if one is due at `now`, or if the heap has changed by a sixteenth.
#[inline]
pub(crate) fn record(now: Duration) {
    let latest = LATEST_CHARGED.load(Relaxed);
    let has_changed = PROCESS.used().abs_diff(latest) > (latest / 16).max(1 << 20);
    if has_changed || now.as_micros() as u64 >= DUE.load(Relaxed) {
        add_point();
    }
}

/// Adds a point after memory was released, if there is a history.
pub(crate) fn note_release() {
    if DUE.load(Relaxed) != 0 {
        add_point();
    }
}

fn add_point() {
    let point = Point::now();
    // Slow paths do not queue for this: the holder is adding much the same point.
    if reserve::is_whole()
        && let Some(mut history) = HISTORY.try_lock()
    {
        history.push(point);
        LATEST_CHARGED.store(point.charged, Relaxed);
        DUE.store((point.time + history.spacing).as_micros() as u64, Relaxed);
    }
}

/// The history up to now.
pub(crate) fn points() -> Vec<Point> {
    let mut history = HISTORY.lock().clone();
    history.push(Point::now());
    history.points
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the fork handlers call this once in each phase, in order, as `apply` requires.
    unsafe { phase.apply(&HISTORY) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(microseconds: u64, charged: usize) -> Point {
        Point { time: Duration::from_micros(microseconds), charged, held: charged }
    }

    #[test]
    fn a_long_run_fits_and_keeps_its_spike() {
        let mut history = History::new();
        for second in 0..50_000 {
            history.push(point(second * 1_000_000, if second == 12_345 { 999 } else { 1 }));
        }
        assert!((MOST_POINTS / 2..MOST_POINTS).contains(&history.points.len()));
        let spike = history.points.iter().find(|point| point.charged == 999).unwrap();
        assert!((12_200..=12_345).contains(&spike.time.as_secs()));
    }

    #[test]
    fn a_spike_before_a_pause_does_not_last_through_it() {
        let mut history = History::new();
        [point(0, 999), point(1, 5), point(9000, 6)].into_iter().for_each(|it| history.push(it));
        assert_eq!(history.points, [point(0, 999), point(1001, 5), point(9000, 6)]);
    }
}
