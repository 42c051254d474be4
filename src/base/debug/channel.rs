//! The one channel that every event goes through. It never allocates and calls no user's code, so
//! any code may emit, under any lock. It keeps the start-up decisions for good, and a ring of the rest.

use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};
use core::time::Duration;

use allocator_api2::vec::Vec;

use super::event::{Event, Level};
use super::events::Events;
use crate::sys::{self, Lock, Pages};

/// An event, with its place in the channel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// Counts events from 0. A gap means that the ring has dropped some.
    pub sequence: u64,
    /// When it happened, on the monotonic clock.
    pub time: Duration,
    /// What happened.
    pub event: Event,
    /// Whether the release of idle memory caused it.
    #[cfg_attr(not(feature = "tracing"), allow(dead_code))]
    pub(crate) is_upkeep: bool,
}

/// The latest `N` records. Untouched slots cost no memory.
#[repr(C)]
struct Ring<const N: usize> {
    pushed: usize,
    slots: [MaybeUninit<Record>; N],
}

impl<const N: usize> Ring<N> {
    const fn new() -> Self {
        Self { pushed: 0, slots: [MaybeUninit::uninit(); N] }
    }

    fn push(&mut self, record: Record) {
        self.slots[self.pushed % N].write(record);
        self.pushed += 1;
    }

    fn records(&self) -> impl Iterator<Item = &Record> {
        // SAFETY: `push` fills the slots in order.
        self.slots.iter().take(self.pushed).map(|slot| unsafe { slot.assume_init_ref() })
    }
}

const KEPT: usize = 2048;
const RECENT: usize = 256;

/// In this order, so that start-up writes few pages of it.
#[repr(C)]
struct Channel {
    sequence: u64,
    recent: Ring<RECENT>,
    kept: Ring<KEPT>,
}

static CHANNEL: Lock<Channel> =
    Lock::new(Channel { sequence: 0, kept: Ring::new(), recent: Ring::new() });
static LEVEL: AtomicU8 = AtomicU8::new(Level::Silent as u8);

/// Sets how much is printed to stderr from now on.
pub fn set_level(level: Level) {
    LEVEL.store(level as u8, Relaxed);
}

pub(crate) fn prints(level: Level) -> bool {
    LEVEL.load(Relaxed) >= level as u8
}

pub(crate) fn emit(event: Event) {
    emit_as(event, false);
}

#[cold]
pub(crate) fn emit_as(event: Event, is_upkeep: bool) {
    let time = sys::now();
    let lasting = event.level() == Level::Startup && !matches!(event, Event::Failed { .. });
    let mut channel = CHANNEL.lock();
    let record = Record { sequence: channel.sequence, time, event, is_upkeep };
    channel.sequence += 1;
    if lasting && channel.kept.pushed < KEPT {
        channel.kept.push(record);
    } else {
        channel.recent.push(record);
    }
    drop(channel);
    #[cfg(feature = "tracing")]
    super::news::announce();
    if prints(event.level()) {
        sys::print_line(format_args!("{event}"));
    }
}

/// Every start-up decision and fallback, and the latest 256 other events, oldest first.
///
/// The list is not on the heap, so it can be had at the heap's limit. It is empty if the system
/// itself has no memory for it.
///
/// ```
/// for record in nodalloc::debug::events() {
///     println!("{}", record.event);
/// }
/// ```
pub fn events() -> Events {
    events_since(0)
}

/// Those of [`events`] whose sequence number is at least `sequence`.
pub fn events_since(sequence: u64) -> Events {
    let mut records = Vec::<Record, _>::new_in(Pages);
    // Only the pages that get records cost memory.
    if records.try_reserve_exact(KEPT + RECENT).is_err() {
        return Events(records);
    }
    let channel = CHANNEL.lock();
    let all = channel.kept.records().chain(channel.recent.records());
    records.extend(all.filter(|record| record.sequence >= sequence));
    drop(channel);
    records.sort_unstable_by_key(|record| record.sequence);
    Events(records)
}

/// # Safety
/// As [`sys::ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: sys::ForkPhase) {
    // SAFETY: the caller pairs the phases, and each of them is for this lock.
    unsafe { phase.apply(&CHANNEL) }
}
