//! How much a bin may hold. Bins start empty and grow with each miss, within one budget for the
//! process.
//!
//! Any thread may draw on the first part of the budget. The rest grows with the machine, and a
//! thread earns its share of that by missing often, so that many quiet threads cost little.
//!
//! A bin that runs empty and full in turn is in a loop that it is too small for. Only such misses
//! take a bin, its thread or the process past their plain bounds, into the *extension*.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::class::{SMALL_MAX, SizeClass};
use super::slots::Slots;
use crate::topology::Topology;

const SMALL_BIN_BYTES: usize = 512 << 10;
const MEDIUM_BIN_BYTES: usize = 1 << 20;

const MOST_PER_THREAD: usize = 12 << 20;
const MOST_PER_THREAD_IN_LOOPS: usize = 22 << 20;
const BIN_GROWTH_IN_LOOPS: usize = 4;
const FOR_ANY_THREAD: usize = 4 << 20;
const FOR_BUSY_THREADS_PER_CPU: usize = 8 << 20;
const ARRAY_FOR_ANY_BIN: usize = 64;
const ARRAYS: usize = 8 << 20;
const ARRAYS_PER_CPU: usize = 128 << 10;
const EARNED_PER_MISS: usize = 2 << 10;
/// A thread draws on the budget in steps of this, or of a quarter of what it has, so that it rarely writes the shared counter.
const STEP: usize = 8 << 10;

/// What all caches have drawn.
static DRAWN: AtomicUsize = AtomicUsize::new(0);
/// The machine's, or 0 until somebody asks.
static CPUS: AtomicUsize = AtomicUsize::new(0);
static IS_SHORT: AtomicBool = AtomicBool::new(false);

/// The most that all caches can be holding.
pub(crate) fn capacity() -> usize {
    DRAWN.load(Relaxed)
}

/// How much more the caches have drawn than one thread may outside a loop.
#[inline]
pub(crate) fn capacity_beyond_one() -> usize {
    capacity().saturating_sub(MOST_PER_THREAD)
}

/// Has idle threads give up their caches if the extension is in use, since the process is growing.
pub(crate) fn question_extension() {
    if capacity() > whole_budget() {
        IS_SHORT.store(true, Relaxed);
    }
}

/// Why a bin asks for more room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Miss {
    /// As its last: the program is growing, or shrinking.
    Repeated,
    /// The opposite of its last.
    Reversed,
}

/// Whether a busy thread has found the budget spent since the last time that `is_due` was true.
#[inline]
pub(crate) fn take_shortage(is_due: impl FnOnce() -> bool) -> bool {
    IS_SHORT.load(Relaxed) && is_due() && IS_SHORT.swap(false, Relaxed)
}

fn cpu_count() -> usize {
    if CPUS.load(Relaxed) == 0 {
        let machine = Topology::current();
        CPUS.store(
            machine.nodes().iter().map(|it| machine.cpu_count(it)).sum::<usize>().max(1),
            Relaxed,
        );
    }
    CPUS.load(Relaxed)
}

/// Whether a bin may have an array of `slots`, when all arrays take `arrays` bytes.
/// Only its owner can give an array back, so idle threads' arrays must not use up the room for blocks.
pub(super) fn may_have_array(slots: usize, arrays: usize) -> bool {
    slots <= ARRAY_FOR_ANY_BIN || arrays < ARRAYS + cpu_count() * ARRAYS_PER_CPU
}

fn whole_budget() -> usize {
    FOR_ANY_THREAD.saturating_add(cpu_count().saturating_mul(FOR_BUSY_THREADS_PER_CPU))
}

/// The fewest blocks that fill whole cache lines. Threads that take multiples of it share none.
fn grain(class: SizeClass) -> usize {
    64 >> class.size().trailing_zeros().min(6)
}

/// About how many bytes a fully grown bin of blocks of `size` holds.
pub(crate) fn full_bin(size: usize) -> usize {
    let most_bytes = if size <= SMALL_MAX { SMALL_BIN_BYTES } else { MEDIUM_BIN_BYTES };
    size.saturating_mul(Slots::MOST).min(most_bytes)
}

/// The capacity that a bin should have after a miss.
pub(super) fn grown(class: SizeClass, capacity: usize, miss: Miss) -> usize {
    let times = if miss == Miss::Reversed { BIN_GROWTH_IN_LOOPS } else { 1 };
    if capacity * class.size() >= full_bin(class.size()) * times {
        return capacity;
    }
    (capacity + capacity / 4 + grain(class)).min(Slots::MOST)
}

/// How many blocks an empty bin fetches. Medium blocks are not fetched ahead.
pub(super) fn batch(class: SizeClass, capacity: usize) -> usize {
    let batch = (capacity / 4).max(1).next_multiple_of(grain(class));
    if class.is_small() { batch.min(capacity) } else { 0 }
}

/// What room for so many blocks costs, with their slots.
pub(super) fn cost(class: SizeClass, blocks: usize) -> usize {
    blocks * (class.size() + size_of::<usize>())
}

/// One cache's share of the budget, in bytes.
pub(super) struct Share {
    /// The cost of all its bins' room.
    used: usize,
    drawn: usize,
    /// What its misses have earned since another thread last found bins of it idle.
    earned: usize,
}

impl Share {
    pub(super) const EMPTY: Self = Self { used: 0, drawn: 0, earned: 0 };

    pub(super) fn is_empty(&self) -> bool {
        self.drawn == 0
    }

    /// Follows a miss. Returns false if the thread or the process has had its share. `affordable`
    /// says how much the process can afford to have in all caches.
    pub(super) fn claim(
        &mut self,
        bytes: usize,
        miss: Miss,
        affordable: impl Fn() -> usize,
    ) -> bool {
        self.earned = self.earned.saturating_add(EARNED_PER_MISS);
        let used = self.used + bytes;
        let granted = used <= self.drawn || self.draw(used, miss, affordable);
        if granted {
            self.used = used;
        }
        granted
    }

    fn draw(&mut self, used: usize, miss: Miss, affordable: impl Fn() -> usize) -> bool {
        let is_looping = miss == Miss::Reversed;
        let most = if is_looping { MOST_PER_THREAD_IN_LOOPS } else { MOST_PER_THREAD };
        if used > most {
            return false;
        }
        let more =
            (self.drawn + self.drawn / 4).clamp(used, most).next_multiple_of(STEP) - self.drawn;
        let is_busy = used <= self.earned;
        let is_plain = |all| used <= MOST_PER_THREAD && all <= whole_budget();
        let may_extend =
            |all| is_looping && all <= affordable().min(cpu_count().saturating_mul(most));
        let fits = |all| all <= FOR_ANY_THREAD || is_busy && (is_plain(all) || may_extend(all));
        let is_drawn = DRAWN
            .fetch_update(Relaxed, Relaxed, |all| Some(all + more).filter(|&all| fits(all)))
            .is_ok();
        if is_drawn {
            crate::sys::count_shared_write();
            self.drawn += more;
        } else if is_busy && used <= MOST_PER_THREAD && !IS_SHORT.load(Relaxed) {
            IS_SHORT.store(true, Relaxed);
        }
        is_drawn
    }

    /// The room stays drawn, for another bin.
    pub(super) fn give_up(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    /// Returns what no bin has to the process.
    pub(super) fn return_unused(&mut self) {
        let kept = self.used.next_multiple_of(STEP);
        if kept < self.drawn {
            DRAWN.fetch_sub(self.drawn - kept, Relaxed);
            (self.drawn, self.earned) = (kept, self.earned.min(kept));
        }
    }
}

#[cfg(nodalloc_loom)]
pub(super) fn reset() {
    DRAWN.store(0, Relaxed);
    CPUS.store(0, Relaxed);
}
