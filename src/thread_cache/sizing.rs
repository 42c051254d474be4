//! How much a bin may hold. Bins start empty and grow with each miss, within a budget for the
//! thread and one for the process, so that many quiet threads cost little.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::class::{SMALL_MAX, SizeClass};

const SMALL_BIN_BYTES: usize = 512 << 10;
const MEDIUM_BIN_BYTES: usize = 1 << 20;
const BIN_BLOCKS: usize = 2048;
/// What every thread may have, whatever the others hold.
const THREAD_ALLOWANCE: usize = 512 << 10;
const THREAD_BYTES: usize = 16 << 20;
const SHARED_BASE: usize = 32 << 20;
const SHARED_PER_CPU: usize = 1 << 20;

/// What is left of the budget that threads share above their allowance.
static SHARED: AtomicUsize = AtomicUsize::new(SHARED_BASE);

/// Widens the shared budget for a machine with `cpus` processors.
pub(crate) fn budget_for_cpus(cpus: usize) {
    SHARED.fetch_add(cpus * SHARED_PER_CPU, Relaxed);
}

/// The fewest blocks that fill whole cache lines. Threads that take multiples of it share none.
fn grain(class: SizeClass) -> usize {
    64 >> class.size().trailing_zeros().min(6)
}

/// About how many bytes a fully grown bin of blocks of `size` holds.
pub(crate) fn full_bin(size: usize) -> usize {
    let most_bytes = if size <= SMALL_MAX { SMALL_BIN_BYTES } else { MEDIUM_BIN_BYTES };
    size.saturating_mul(BIN_BLOCKS).min(most_bytes)
}

/// The capacity that a bin should have after a miss.
pub(super) fn grown(class: SizeClass, capacity: usize) -> usize {
    if capacity * class.size() >= full_bin(class.size()) {
        return capacity;
    }
    (capacity + capacity / 4 + grain(class)).min(BIN_BLOCKS)
}

/// How many blocks an empty bin fetches. Medium blocks are not fetched ahead.
pub(super) fn batch(class: SizeClass, capacity: usize) -> usize {
    let batch = (capacity / 4).max(1).next_multiple_of(grain(class));
    if class.is_small() { batch.min(capacity) } else { 0 }
}

/// The capacity of all bins of one cache, in bytes.
pub(super) struct Budget(usize);

impl Budget {
    pub(super) const EMPTY: Self = Self(0);

    fn shared_part(bytes: usize) -> usize {
        bytes.saturating_sub(THREAD_ALLOWANCE)
    }

    /// Returns false if the thread or the process has had its share.
    pub(super) fn claim(&mut self, bytes: usize) -> bool {
        let shared = Self::shared_part(self.0 + bytes) - Self::shared_part(self.0);
        let take = || SHARED.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(shared));
        let granted = self.0 + bytes <= THREAD_BYTES && (shared == 0 || take().is_ok());
        if granted {
            self.0 += bytes;
        }
        granted
    }

    pub(super) fn give_up(&mut self, bytes: usize) {
        let shared = Self::shared_part(self.0) - Self::shared_part(self.0 - bytes);
        self.0 -= bytes;
        if shared > 0 {
            SHARED.fetch_add(shared, Relaxed);
        }
    }
}
