//! Where the slow paths meet the profiler and the trace hooks. Everything here but [`pop`] runs
//! behind the re-entry guard, outside the allocator's locks.

use core::alloc::Layout;
use core::ptr::NonNull;

use crate::backend::Block;
use crate::cache::{Own, SizeClass, Thread};
use crate::heap::Heap;
use crate::process::Config;
use crate::sys::ForkPhase;

/// Runs once, after start-up.
pub(super) fn start(_config: &Config) {}

/// Takes a block from `cache` while calls are watched, unless this one has to be seen.
#[inline(always)]
pub(super) fn pop(cache: Own, class: SizeClass, _size: usize) -> Option<NonNull<u8>> {
    cache.pop_watched(class)
}

/// Surrounds an allocation's slow path. `obtain` allocates from the heap that it is given.
#[inline(always)]
pub(super) fn allocate(
    thread: &mut Thread,
    heap: &'static Heap,
    _layout: Layout,
    obtain: impl Fn(&mut Thread, &'static Heap) -> Option<Block>,
) -> Option<Block> {
    obtain(thread, heap)
}

/// Surrounds a free's slow path. `is_outermost` is false for a free from behind the guard.
#[inline(always)]
pub(super) fn free(
    _is_outermost: bool,
    _heap: &Heap,
    _block: usize,
    _size: usize,
    free: impl FnOnce(),
) {
    free();
}

/// Surrounds an attempt to take a block that is not small from one size to another without a copy.
#[inline(always)]
pub(super) fn resize(
    _heap: &Heap,
    _block: usize,
    _sizes: (usize, usize),
    resize: impl FnOnce() -> Option<NonNull<u8>>,
) -> Option<NonNull<u8>> {
    resize()
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(_phase: ForkPhase) {}
