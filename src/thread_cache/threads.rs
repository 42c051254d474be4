//! How many threads the program has, as far as they have shown themselves to the allocator.

use core::sync::atomic::Ordering::*;

use crate::sys::sync::AtomicUsize;

/// Those that have started, and those that have exited. Both only rise.
static STARTS: AtomicUsize = AtomicUsize::new(0);
static EXITS: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn note_start() {
    STARTS.fetch_add(1, SeqCst);
}

pub(crate) fn note_exit() {
    EXITS.fetch_add(1, SeqCst);
}

/// Changes whenever a thread starts.
pub(crate) fn starts() -> usize {
    STARTS.load(SeqCst)
}

#[inline]
fn alive() -> usize {
    let exits = EXITS.load(SeqCst);
    starts() - exits
}

/// Whether more than one is alive.
#[inline]
pub(crate) fn are_several() -> bool {
    alive() > 1
}

/// Whether all have exited, so that no thread of ours should keep the process alive.
pub(crate) fn is_deserted() -> bool {
    alive() == 0
}

/// In a forked child, whose one thread may be counted or not.
pub(crate) fn forget_others(is_counted: bool) {
    EXITS.store(starts() - usize::from(is_counted), SeqCst);
}
