//! Which heap has each address window to itself. A cache that knows such a window can accept a
//! freed block on its address alone.
//!
//! Back ends return what addresses they like. When a second heap gets memory in a window, every
//! cache forgets the window before any of that memory is handed out.

use core::sync::atomic::Ordering::*;

use super::page_map::ADDRESS_BITS;
use crate::sys::sync::AtomicU16;
use crate::sys::{ForkPhase, Lock, WINDOW_SHIFT};
use crate::thread_cache::{self, HeapId, OwnedCache};

const EMPTY: u16 = 0;
const SHARED: u16 = HeapId::NONE.0;

static OWNERS: [AtomicU16; 1 << (ADDRESS_BITS - WINDOW_SHIFT)] =
    [const { AtomicU16::new(EMPTY) }; _];
static CHANGING: Lock<()> = Lock::new(());

/// Notes that `heap` is about to hand out `address`, which the page map has accepted.
#[inline]
pub(super) fn enter(address: usize, heap: HeapId) {
    let window = (address >> WINDOW_SHIFT) % OWNERS.len();
    if ![heap.0, SHARED].contains(&OWNERS[window].load(Acquire)) {
        change_owner(window, heap);
    }
}

#[cold]
fn change_owner(window: usize, heap: HeapId) {
    let _changing = CHANGING.lock();
    let is_alone = [EMPTY, heap.0].contains(&OWNERS[window].load(Relaxed));
    if !is_alone {
        thread_cache::for_each(|cache| {
            if cache.window() == Some(window) {
                // SAFETY: no window promises nothing.
                unsafe { cache.set_window(None) };
            }
        });
    }
    OWNERS[window].store(if is_alone { heap.0 } else { SHARED }, Release);
}

/// Tells a cache without a window that of `address`, if its heap is alone there.
///
/// # Safety
/// No heap hands out blocks of the system allocator, which are not recorded here.
#[inline]
pub(crate) unsafe fn set_window_hint(cache: OwnedCache, address: usize) {
    let window = address >> WINDOW_SHIFT;
    let is_alone = || OWNERS.get(window).is_some_and(|owner| owner.load(Relaxed) == cache.heap.0);
    if cache.window().is_none() && is_alone() {
        let _changing = CHANGING.lock();
        // SAFETY: `change_owner` takes the window back before another heap uses it.
        unsafe { cache.set_window(is_alone().then_some(window)) };
    }
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe { phase.apply(&CHANGING) }
}
