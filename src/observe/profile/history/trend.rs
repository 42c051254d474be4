//! What each stack and scope held at a few evenly spaced times, from which reports tell a leak from
//! a cache. When the checkpoints run out, every other one is dropped and their spacing doubles.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;

const CHECKPOINTS: usize = 32;
const FIRST_STEP: Duration = Duration::from_millis(250);
/// Balances are kept in this unit, so that they take half the room.
const UNIT: usize = 1 << 10;

/// The live bytes of a stack or a scope over time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Trend {
    /// The bytes at the first sample of any stack, or of any scope, and then after each `step`.
    pub live: Vec<usize>,
    /// The time between two of those.
    pub step: Duration,
    /// The time from the first until the snapshot.
    pub length: Duration,
}

/// The checkpoints of one stack or scope. They change only under the lock of their [`Schedule`].
#[derive(Debug, Default)]
pub(crate) struct Balances([AtomicU32; CHECKPOINTS]);

/// When the checkpoints of one table are taken.
pub(crate) struct Schedule {
    start: Option<Duration>,
    step: Duration,
    taken: usize,
}

impl Schedule {
    pub(crate) const fn new() -> Self {
        Self { start: None, step: FIRST_STEP, taken: 0 }
    }

    /// Takes the checkpoints that are due, and returns when the next is. It is called before any
    /// balance changes, so a late checkpoint still has the balance of its time.
    pub(crate) fn catch_up<'a>(
        &mut self,
        now: Duration,
        all: impl Iterator<Item = (&'a Balances, usize)> + Clone,
    ) -> Duration {
        let start = *self.start.get_or_insert(now);
        loop {
            let due = start + self.step * self.taken as u32;
            if due > now {
                return due;
            }
            if self.taken == CHECKPOINTS {
                for (Balances(slots), _) in all.clone() {
                    (0..CHECKPOINTS / 2)
                        .for_each(|at| slots[at].store(slots[2 * at].load(Relaxed), Relaxed));
                }
                (self.taken, self.step) = (CHECKPOINTS / 2, self.step * 2);
            }
            for (Balances(slots), live) in all.clone() {
                slots[self.taken].store((live / UNIT).try_into().unwrap_or(u32::MAX), Relaxed);
            }
            self.taken += 1;
        }
    }

    /// `None` if no checkpoint saw anything held.
    pub(crate) fn trend(&self, now: Duration, Balances(slots): &Balances) -> Option<Trend> {
        let bytes = |slot: &AtomicU32| (slot.load(Relaxed) as usize).saturating_mul(UNIT);
        let live = slots[..self.taken].iter().map(bytes);
        let length = now.saturating_sub(self.start?);
        let has_held = live.clone().any(|bytes| bytes > 0);
        has_held.then(|| Trend { live: live.collect(), step: self.step, length })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checkpoints_keep_their_times_through_doublings_and_pauses() {
        let (mut schedule, balances) = (Schedule::new(), Balances::default());
        // One more unit is held after each of the first 1,000 seconds. Then nothing happens.
        for second in (0..1000).chain([3000]) {
            let live = second.min(1000) as usize * UNIT;
            schedule.catch_up(Duration::from_secs(7 + second), [(&balances, live)].into_iter());
        }
        let trend = schedule.trend(Duration::from_secs(3007), &balances).unwrap();
        let expected: Vec<_> = (0..24).map(|at| (at * 128).min(1000) * UNIT).collect();
        assert_eq!((trend.step.as_secs(), trend.length.as_secs()), (128, 3000));
        assert_eq!(trend.live, expected);
    }
}
