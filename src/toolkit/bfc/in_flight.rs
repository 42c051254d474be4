//! Operations that a thread does for the arena outside its lock, and waiting for them.
//!
//! A source may allocate, even from this arena, and may take locks that a waiter holds. So no
//! thread waits for its own operations, and none waits for another's without end.

use core::time::Duration;

use super::Inner;
use super::state::State;
use crate::sys;
use crate::sys::biased::Guard;
use crate::sys::sync::{self, Ordering::Relaxed};
use crate::toolkit::source::Source;
use crate::toolkit::threads::Threads;

#[derive(Default)]
pub(super) struct InFlight {
    /// Acquiring, resizing or releasing a region.
    pub mapping: Threads,
    /// Releasing the pages of a held chunk.
    pub discarding: Threads,
    /// The bytes of the regions that are on their way in or out. They count towards the limit.
    pub in_transit: usize,
    /// The region that the outer arena is resizing. Nothing else resizes or removes it meanwhile.
    pub resizing: Option<usize>,
    /// The new pages of blocks that a limit has refused, and that are about to be freed.
    pub refused: usize,
    /// Requests that will fail unless one of these helps. No chunk is held while there are any.
    pub stalled: usize,
}

impl<S: Source> Inner<S> {
    /// Runs `operation` outside the lock, with `bytes` counted towards the limit.
    pub(super) fn transit<T>(
        &self,
        state: &mut Guard<'_, State>,
        bytes: usize,
        operation: impl FnOnce() -> T,
    ) -> T {
        state.in_flight.mapping.enter();
        state.in_flight.in_transit += bytes;
        let outcome = Guard::unlocked(state, operation);
        // A fork inside the operation has cleared the count.
        state.in_flight.in_transit = state.in_flight.in_transit.saturating_sub(bytes);
        state.in_flight.mapping.leave();
        self.wake_sleepers(state);
        outcome
    }

    /// Drops the lock until a block is freed, an operation ends or `deadline` passes. It can return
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
