//! Work that a thread does for the arena outside its lock, and waiting for it.
//!
//! A source may allocate, even from this arena, and may take locks that a waiter holds. So no
//! thread waits for its own errands, and none waits for another's without end.

use core::time::Duration;

use super::Bfc;
use super::state::State;
use crate::sys;
use crate::sys::biased::Guard;
use crate::sys::sync::{self, Ordering::Relaxed};
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::Source;

/// The threads on one kind of errand.
#[derive(Default)]
pub(super) struct Runners {
    count: usize,
    sum_of_ids: usize,
}

impl Runners {
    pub(super) fn enter(&mut self) {
        self.count += 1;
        self.sum_of_ids = self.sum_of_ids.wrapping_add(sys::thread_token());
    }

    pub(super) fn leave(&mut self) {
        self.count -= 1;
        self.sum_of_ids = self.sum_of_ids.wrapping_sub(sys::thread_token());
    }

    pub(super) fn any(&self) -> bool {
        self.count > 0
    }

    pub(super) fn others(&self) -> bool {
        self.sum_of_ids != self.count.wrapping_mul(sys::thread_token())
    }
}

#[derive(Default)]
pub(super) struct Errands {
    /// Acquiring or releasing a region.
    pub mapping: Runners,
    /// Releasing the pages of a held chunk.
    pub discarding: Runners,
    /// The bytes of the regions that are on their way in or out. They count towards the limit.
    pub in_transit: usize,
    /// Requests that will fail unless an errand helps. No chunk is held while there are any.
    pub stalled: usize,
}

impl<S: Source, R: Rounder> Bfc<S, R> {
    /// Drops the lock until a block is freed, an errand ends or `deadline` passes. It can return
    /// early. Returns false, without sleeping, if the deadline has passed.
    pub(super) fn sleep(&self, state: &mut Guard<'_, State>, deadline: Duration) -> bool {
        let left = deadline.saturating_sub(sys::now());
        if left.is_zero() {
            return false;
        }
        // Read under the lock, so a change made after it is dropped cannot be missed.
        let seen = self.changes.load(Relaxed);
        state.sleepers += 1;
        Guard::unlocked(state, || sync::futex_wait(&self.changes, seen, Some(left)));
        state.sleepers -= 1;
        true
    }

    #[inline(always)]
    pub(super) fn wake_sleepers(&self, state: &State) {
        if state.sleepers > 0 {
            self.wake();
        }
    }

    #[cold]
    fn wake(&self) {
        self.changes.fetch_add(1, Relaxed);
        sync::futex_wake(&self.changes, i32::MAX);
    }
}
