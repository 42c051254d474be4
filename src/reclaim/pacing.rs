//! Slowing threads that would reach the soft limit before a run's passes have had a CPU.
//!
//! The way from the urgent mark to the limit is cut into steps, and the thread that takes one
//! waits a moment. It may hold the lock that a pass needs, so each wait is short,
//! and each step is paid for once in a run.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use super::pressure;
use crate::base::quota::soft::{self, Marks, State};
use crate::sys::{self, sync};

const STEPS: usize = 32;
const WAIT_PER_STEP: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_millis(4);
const BETWEEN_LOOKS: Duration = Duration::from_micros(100);

static STEPS_PAID: AtomicUsize = AtomicUsize::new(0);

/// Follows the slow path of an allocation, outside the heap's locks.
#[inline]
pub(super) fn pace() {
    if State::now().is_near() && pressure::is_help_coming() {
        wait();
    }
}

#[cold]
fn wait() {
    let steps = steps_taken();
    if steps > STEPS_PAID.load(Relaxed) {
        let owed = steps.saturating_sub(STEPS_PAID.fetch_max(steps, Relaxed));
        let deadline = sys::now() + LONGEST_WAIT.min(WAIT_PER_STEP * owed as u32);
        while sys::now() < deadline && pressure::is_help_coming() && steps_taken() > 0 {
            sync::sleep(BETWEEN_LOOKS);
        }
    }
}

fn steps_taken() -> usize {
    let Some(Marks { urgent, limit, .. }) = Marks::current() else { return 0 };
    (soft::usage().saturating_sub(urgent) / ((limit - urgent) / STEPS).max(1)).min(STEPS)
}

/// Follows the end of a run.
pub(super) fn reset() {
    STEPS_PAID.store(steps_taken(), Relaxed);
}
