//! What the process and its machine allow a shard to keep. Every shard reads these, and they
//! rarely change.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::retention::{Keeping, Terms};
use crate::{sys, thread_cache, topology};

/// What all shards together keep without having earned it.
const ALLOWANCE: usize = 12 << 20;
/// What a process without a scavenger holds idle before it lets the kernel take the rest.
const UNMARKED_WHEN_ALONE: usize = 28 << 20;

static SHARDS: AtomicUsize = AtomicUsize::new(0);
static HAS_SCAVENGER: AtomicBool = AtomicBool::new(false);
static KEPT: AtomicUsize = AtomicUsize::new(0);
/// The most that the process can have resident, or 0 until somebody asks.
static MEMORY: AtomicUsize = AtomicUsize::new(0);
static ADDRESSES_ARE_SCARCE: AtomicBool = AtomicBool::new(false);

pub(super) fn count_shard() {
    SHARDS.fetch_add(1, Relaxed);
}

/// One shard's part of `bytes`.
#[inline]
pub(super) fn share_of(bytes: usize) -> usize {
    bytes >> SHARDS.load(Relaxed).max(1).ilog2()
}

/// Says whether a thread of ours will come for idle memory.
pub(crate) fn set_has_scavenger(has: bool) {
    HAS_SCAVENGER.store(has, Relaxed);
}

#[inline]
pub(crate) fn has_scavenger() -> bool {
    HAS_SCAVENGER.load(Relaxed)
}

/// Follows the program's request to keep so many free bytes resident.
#[cfg(any(feature = "preload", feature = "override-malloc"))]
pub(crate) fn set_kept(bytes: usize) {
    KEPT.store(bytes, Relaxed);
}

#[inline]
pub(crate) fn kept() -> usize {
    KEPT.load(Relaxed)
}

/// The cgroup's limit, or the machine's memory where that is less.
#[inline]
pub(crate) fn memory() -> usize {
    if MEMORY.load(Relaxed) == 0 {
        read();
    }
    MEMORY.load(Relaxed)
}

/// Whether addresses count against a limit even while they have no pages.
#[inline]
pub(super) fn addresses_are_scarce() -> bool {
    memory();
    ADDRESSES_ARE_SCARCE.load(Relaxed)
}

/// Follows limits that change, once they have mattered.
pub(crate) fn refresh() {
    if MEMORY.load(Relaxed) != 0 {
        read();
    }
}

#[cold]
fn read() {
    ADDRESSES_ARE_SCARCE.store(sys::limits_commitment(), Relaxed);
    let limit = topology::memory_limit().unwrap_or(usize::MAX);
    MEMORY.store(limit.min(sys::physical_memory()).max(1), Relaxed);
}

/// The kernel cannot take back what lies in caches.
pub(crate) fn affordable_caches() -> usize {
    if addresses_are_scarce() { 0 } else { memory() / 32 }
}

/// Without a scavenger, what a thread's cache keeps beyond its plain bound comes out of the shards'.
#[inline]
fn less_caches(bytes: usize) -> usize {
    bytes.saturating_sub(if has_scavenger() { 0 } else { thread_cache::capacity_beyond_one() })
}

#[inline]
pub(super) fn allowance() -> usize {
    share_of(less_caches(ALLOWANCE).max(sys::HUGE_PAGE))
}

/// The terms for a shard that holds more than its allowance.
pub(super) fn terms() -> Terms {
    // Idle memory then never brings a kill nearer by more than a sixteenth of the limit.
    let unmarked = share_of(memory() / 16);
    let has_scavenger = has_scavenger();
    Terms {
        unmarked: if has_scavenger {
            unmarked
        } else {
            unmarked.min(less_caches(UNMARKED_WHEN_ALONE))
        },
        // The kernel can take pages back, but not addresses or its promise of memory.
        keeping: match (addresses_are_scarce(), has_scavenger) {
            (true, _) => Keeping::Never,
            (false, true) => Keeping::AtOnce,
            (false, false) => Keeping::InLoops,
        },
    }
}

#[cfg(nodalloc_loom)]
pub(crate) fn reset() {
    SHARDS.store(0, Relaxed);
    HAS_SCAVENGER.store(false, Relaxed);
    MEMORY.store(usize::MAX, Relaxed);
}
