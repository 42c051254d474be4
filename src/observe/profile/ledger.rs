//! Usage of memory and time, by any key, in bounded space.
//!
//! A table also knows what each entry held when their sum was highest, without visiting them at
//! each new peak: peaks are numbered, and an entry that is about to change for the first time
//! since the latest peak notes its balance. Threads that race there can misplace the samples in flight.

use core::hash::{BuildHasherDefault, Hash};
use core::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;
use std::collections::HashMap;
use std::hash::DefaultHasher;
use std::sync::Arc;

use super::history::trend::{Balances, Schedule, Trend};
use crate::sys::{self, ForkPhase, Lock};

/// A map that needs no thread-local seed.
pub(crate) type Map<K, V> = HashMap<K, V, BuildHasherDefault<DefaultHasher>>;

/// What one stack or scope has cost. The figures are estimated from samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Usage {
    /// Bytes that are still allocated.
    pub live: usize,
    /// Blocks that are still allocated.
    pub live_blocks: usize,
    /// Bytes that it held when all stacks, or all scopes, together held the most.
    pub at_peak: usize,
    /// Bytes ever allocated.
    pub allocated: u64,
    /// Blocks ever allocated.
    pub allocations: u64,
    /// Nanoseconds spent on the allocator's slow paths.
    pub nanoseconds: u64,
}

impl Usage {
    pub(crate) fn freed(&self) -> u64 {
        self.allocated.saturating_sub(self.live as u64)
    }

    fn absorb(&mut self, other: Self) {
        self.live += other.live;
        self.live_blocks += other.live_blocks;
        self.at_peak += other.at_peak;
        self.allocated += other.allocated;
        self.allocations += other.allocations;
        self.nanoseconds += other.nanoseconds;
    }
}

/// What one sampled block stands for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Weight {
    pub bytes: usize,
    pub blocks: usize,
}

impl Weight {
    #[inline]
    pub(super) fn new(bytes: usize, block_size: usize) -> Self {
        let blocks = match bytes {
            0 => 0,
            _ if bytes == block_size => 1,
            _ => (bytes + block_size / 2) / block_size.max(1),
        };
        Self { bytes, blocks }
    }
}

/// Allocations and frees, in bytes and blocks.
#[derive(Clone, Copy)]
pub(super) struct Change {
    allocated: u64,
    allocations: u64,
    freed: u64,
    frees: u64,
}

impl Change {
    #[inline]
    pub(super) fn of([allocated, allocations, freed, frees]: [u64; 4]) -> Self {
        Self { allocated, allocations, freed, frees }
    }

    #[inline]
    pub(super) fn fields(self) -> [u64; 4] {
        [self.allocated, self.allocations, self.freed, self.frees]
    }

    #[inline]
    pub(super) fn charge(weight: Weight) -> Self {
        Self::of([weight.bytes as u64, weight.blocks as u64, 0, 0])
    }

    #[inline]
    pub(super) fn credit(weight: Weight) -> Self {
        Self::of([0, 0, weight.bytes as u64, weight.blocks as u64])
    }

    /// The change in live bytes.
    #[inline]
    pub(super) fn net(self) -> isize {
        self.allocated.wrapping_sub(self.freed) as isize
    }
}

/// A balance is below zero while one thread's free has arrived, and another's allocation has not.
fn balance(sum: &AtomicIsize) -> usize {
    sum.load(Relaxed).max(0) as usize
}

#[derive(Debug, Default)]
pub(super) struct UsageCounters {
    live: AtomicIsize,
    live_blocks: AtomicIsize,
    /// The balance at the peak numbered `peak_number`.
    at_peak: AtomicUsize,
    peak_number: AtomicU64,
    allocated: AtomicU64,
    allocations: AtomicU64,
    nanoseconds: AtomicU64,
    balances: Balances,
    /// The highest step of a scope that allocated, plus one.
    pub steps: AtomicU64,
}

impl UsageCounters {
    /// Tells it from every other that is open.
    pub(super) fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    pub(super) fn spend(&self, time: Duration) {
        self.nanoseconds.fetch_add(time.as_nanos() as u64, Relaxed);
    }
}

/// One line of a table. The line without a key sums up whatever did not fit.
pub(crate) struct Line<K> {
    pub key: Option<K>,
    pub usage: Usage,
    pub step: Option<u64>,
    pub trend: Option<Trend>,
    /// That of its counters, or 0.
    pub id: usize,
}

struct Entries<K> {
    by_key: Map<K, Arc<UsageCounters>>,
    overflow: Option<Arc<UsageCounters>>,
    /// The sum of the closed entries, whose `at_peak` is for the peak numbered `closed_at`.
    closed: Usage,
    closed_at: u64,
    /// How many new keys to turn away before looking again for entries to close.
    keys_until_sweep: usize,
    schedule: Schedule,
}

pub(super) struct UsageTable<K> {
    capacity: usize,
    live: AtomicIsize,
    peak: AtomicIsize,
    peak_number: AtomicU64,
    /// When the next checkpoint is due, in milliseconds on the monotonic clock.
    checkpoint_due: AtomicU64,
    entries: Lock<Entries<K>>,
}

impl<K: Hash + Eq + Clone> UsageTable<K> {
    pub(super) const fn new(capacity: usize) -> Self {
        let by_key = Map::with_hasher(BuildHasherDefault::new());
        let closed = Usage {
            live: 0,
            live_blocks: 0,
            at_peak: 0,
            allocated: 0,
            allocations: 0,
            nanoseconds: 0,
        };
        Self {
            capacity,
            live: AtomicIsize::new(0),
            peak: AtomicIsize::new(0),
            peak_number: AtomicU64::new(0),
            checkpoint_due: AtomicU64::new(0),
            entries: Lock::new(Entries {
                by_key,
                overflow: None,
                closed,
                closed_at: 0,
                keys_until_sweep: 0,
                schedule: Schedule::new(),
            }),
        }
    }

    /// The entry for `key`. It stays open while anybody holds it.
    pub(super) fn open(&self, key: K) -> Arc<UsageCounters> {
        let mut entries = self.entries.lock();
        if let Some(counters) = entries.by_key.get(&key) {
            return Arc::clone(counters);
        }
        if entries.by_key.len() >= self.capacity {
            self.make_room(&mut entries);
        }
        if entries.by_key.len() >= self.capacity || entries.by_key.try_reserve(1).is_err() {
            return Arc::clone(entries.overflow.get_or_insert_default());
        }
        Arc::clone(entries.by_key.entry(key).or_default())
    }

    /// Closes the less interesting half of the entries that nobody holds.
    fn make_room(&self, entries: &mut Entries<K>) {
        entries.keys_until_sweep = entries.keys_until_sweep.saturating_sub(1);
        if entries.keys_until_sweep > 0 {
            return;
        }
        let interest = |counters: &Arc<UsageCounters>| {
            let usage = self.read(counters);
            // Any part in the peak counts for more than any amount allocated.
            let half = usize::MAX / 2;
            let interest = match usage.at_peak {
                0 => usage.allocated.min(half as u64) as usize,
                bytes => half.saturating_add(bytes),
            };
            (Arc::strong_count(counters) == 1).then_some(interest)
        };
        // Growing by steps would take a slab of each size on the way.
        let mut idle = Vec::with_capacity(entries.by_key.len());
        idle.extend(entries.by_key.values().filter_map(interest));
        idle.sort_unstable();
        let median = idle.get(idle.len() / 2).copied();
        let mut closed = self.closed(entries);
        entries.by_key.retain(|_, counters| {
            let close = interest(counters).is_some_and(|interest| Some(interest) <= median);
            if close {
                closed.absorb(self.read(counters));
            }
            !close
        });
        (entries.closed, entries.closed_at) = (closed, self.peak_number.load(Relaxed));
        let room = self.capacity - entries.by_key.len();
        entries.keys_until_sweep = (self.capacity / 4).saturating_sub(room);
    }

    fn closed(&self, entries: &Entries<K>) -> Usage {
        let current = entries.closed_at == self.peak_number.load(Relaxed);
        Usage { at_peak: if current { entries.closed.at_peak } else { 0 }, ..entries.closed }
    }

    fn take_checkpoints(&self, now: Duration) {
        if now.as_millis() as u64 >= self.checkpoint_due.load(Relaxed) {
            let Entries { by_key, schedule, .. } = &mut *self.entries.lock();
            let all = by_key.values().map(|it| (&it.balances, balance(&it.live)));
            self.checkpoint_due.store(schedule.catch_up(now, all).as_millis() as u64, Relaxed);
        }
    }

    /// Precedes every change of a balance.
    fn note_balance(&self, counters: &UsageCounters) {
        self.take_checkpoints(sys::coarse_now());
        let latest = self.peak_number.load(Relaxed);
        if counters.peak_number.swap(latest, Relaxed) != latest {
            counters.at_peak.store(balance(&counters.live), Relaxed);
        }
    }

    pub(super) fn apply(&self, counters: &UsageCounters, change: Change) {
        self.note_balance(counters);
        counters.live.fetch_add(change.net(), Relaxed);
        counters
            .live_blocks
            .fetch_add(change.allocations.wrapping_sub(change.frees) as isize, Relaxed);
        counters.allocated.fetch_add(change.allocated, Relaxed);
        counters.allocations.fetch_add(change.allocations, Relaxed);
        let live = self.live.fetch_add(change.net(), Relaxed).wrapping_add(change.net());
        if self.peak.fetch_max(live, Relaxed) < live {
            self.peak_number.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn charge(&self, counters: &UsageCounters, weight: Weight) {
        self.apply(counters, Change::charge(weight));
    }

    pub(super) fn credit(&self, counters: &UsageCounters, weight: Weight) {
        self.apply(counters, Change::credit(weight));
    }

    /// Whether `bytes` more would be a new peak.
    #[inline]
    pub(super) fn would_peak(&self, bytes: isize) -> bool {
        self.live.load(Relaxed).wrapping_add(bytes) > self.peak.load(Relaxed)
    }

    fn read(&self, counters: &UsageCounters) -> Usage {
        let live = balance(&counters.live);
        let changed = counters.peak_number.load(Relaxed) == self.peak_number.load(Relaxed);
        Usage {
            live,
            live_blocks: balance(&counters.live_blocks),
            at_peak: if changed { counters.at_peak.load(Relaxed) } else { live },
            allocated: counters.allocated.load(Relaxed),
            allocations: counters.allocations.load(Relaxed),
            nanoseconds: counters.nanoseconds.load(Relaxed),
        }
    }

    /// Every entry that has been used, in no order.
    pub(super) fn lines(&self) -> Vec<Line<K>> {
        let now = sys::coarse_now();
        // Checkpoints start with the first sample, not with the first report.
        if self.peak.load(Relaxed) > 0 {
            self.take_checkpoints(now);
        }
        let entries = self.entries.lock();
        let mut rest = self.closed(&entries);
        entries.overflow.iter().for_each(|counters| rest.absorb(self.read(counters)));
        let keyed = entries.by_key.iter().map(|(key, counters)| Line {
            key: Some(key.clone()),
            usage: self.read(counters),
            step: counters.steps.load(Relaxed).checked_sub(1),
            trend: entries.schedule.trend(now, &counters.balances),
            id: counters.id(),
        });
        let lines = keyed.chain([Line { key: None, usage: rest, step: None, trend: None, id: 0 }]);
        lines.filter(|line| line.usage != Usage::default()).collect()
    }

    /// # Safety
    /// As [`ForkPhase::apply`].
    pub(super) unsafe fn on_fork(&self, phase: ForkPhase) {
        // SAFETY: the fork handlers call this once in each phase, in order, as `apply` requires.
        unsafe { phase.apply(&self.entries) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weight(bytes: usize) -> Weight {
        Weight::new(bytes, bytes)
    }

    #[test]
    fn balances_at_the_peak_match_a_model_that_copies_them_all() {
        let table = UsageTable::new(8);
        let mut rng = fastrand::Rng::with_seed(4);
        let (mut blocks, mut live, mut at_peak) = (Vec::new(), [0; 5], [0; 5]);
        for _ in 0..3000 {
            if blocks.is_empty() || rng.bool() {
                let (key, size) = (rng.usize(..5), rng.usize(1..100));
                table.charge(&table.open(key), weight(size));
                live[key] += size;
                blocks.push((key, size));
            } else {
                let (key, size) = blocks.swap_remove(rng.usize(..blocks.len()));
                table.credit(&table.open(key), weight(size));
                live[key] -= size;
            }
            if live.iter().sum::<usize>() > at_peak.iter().sum::<usize>() {
                at_peak = live;
            }
            for Line { key, usage, .. } in table.lines() {
                let key = key.unwrap();
                assert_eq!((usage.live, usage.at_peak), (live[key], at_peak[key]));
            }
        }
    }

    #[test]
    fn endless_keys_take_bounded_room_and_no_byte_is_lost() {
        let table = UsageTable::new(64);
        let held = table.open(0);
        table.charge(&held, weight(5));
        for key in 1..10_000 {
            let counters = table.open(key);
            let size = if key == 77 { 1000 } else { 10 };
            table.charge(&counters, weight(size));
            table.credit(&counters, weight(size));
        }
        let lines = table.lines();
        assert!(lines.len() <= 65);
        assert_eq!(lines.iter().map(|line| line.usage.allocated).sum::<u64>(), 100_985);
        let usage = |key| lines.iter().find(|line| line.key == Some(key)).unwrap().usage;
        assert_eq!((usage(0).live, usage(77).at_peak, usage(9999).allocated), (5, 1000, 10));
    }

    #[test]
    fn when_every_entry_is_held_new_keys_share_one() {
        let table = UsageTable::new(4);
        let held: Vec<_> = (0..10).map(|key| table.open(key)).collect();
        held.iter().for_each(|counters| table.charge(counters, weight(1)));
        let rest = table.lines().into_iter().find(|line| line.key.is_none());
        assert_eq!(rest.unwrap().usage.live, 6);
    }
}
