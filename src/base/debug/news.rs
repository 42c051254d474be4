//! Lets a reader of the channel sleep until there is a new event.

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::sys::sync;

static COUNT: AtomicU32 = AtomicU32::new(0);
static SLEEPERS: AtomicU32 = AtomicU32::new(0);

/// Take it before reading the channel, and pass it to [`wait_past`] afterwards.
pub(crate) fn latest() -> u32 {
    COUNT.load(SeqCst)
}

pub(crate) fn announce() {
    COUNT.fetch_add(1, SeqCst);
    if SLEEPERS.load(SeqCst) > 0 {
        sync::futex_wake(&COUNT, i32::MAX);
    }
}

/// Sleeps until there has been an announcement since `seen`. It may return early.
pub(crate) fn wait_past(seen: u32) {
    SLEEPERS.fetch_add(1, SeqCst);
    sync::futex_wait(&COUNT, seen, None);
    SLEEPERS.fetch_sub(1, SeqCst);
}
