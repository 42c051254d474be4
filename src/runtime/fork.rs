//! Forks. The forking thread holds every lock across the call, so the child finds none taken.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::watched;
use crate::base::debug;
use crate::heap::table;
use crate::process;
use crate::reclaim;
use crate::sys::{self, ForkPhase, Lock};
use crate::thread_cache::{self, ReentryGuard};

/// Held during start-up, which a child could neither finish nor begin again.
pub(super) static STARTING: Lock<()> = Lock::new(());

/// Outer locks come first: each one's holder may be waiting for those after it.
const LOCK_ORDER: [unsafe fn(ForkPhase); 7] = [
    start_up,
    watched::on_fork,
    reclaim::on_fork,
    thread_cache::on_fork,
    process::on_fork,
    table::on_fork,
    debug::on_fork,
];

sys::at_load!(register);

/// Runs at load, and again at start-up, since another library's constructor may allocate first.
pub(super) extern "C" fn register() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, Relaxed) {
        sys::at_fork(before, in_parent, in_child);
    }
}

unsafe fn start_up(phase: ForkPhase) {
    // A factory that forks does so inside start-up, which its thread finishes on both sides.
    if ReentryGuard::enter().is_some() {
        // SAFETY: the caller's promise; the thread is as much inside after the fork as before.
        unsafe { phase.apply(&STARTING) }
    }
}

extern "C" fn before() {
    // SAFETY: taking locks is always sound.
    LOCK_ORDER.iter().for_each(|on_fork| unsafe { on_fork(ForkPhase::Before) });
}

fn after(phase: ForkPhase) {
    // SAFETY: libc calls one of the two handlers below after `before`, on the same thread.
    LOCK_ORDER.iter().rev().for_each(|on_fork| unsafe { on_fork(phase) });
}

extern "C" fn in_parent() {
    after(ForkPhase::Parent);
}

extern "C" fn in_child() {
    after(ForkPhase::Child);
}
