//! Blocks whose pages the program has moved to other nodes.
//!
//! Such a block must not be reused as its heap's own. So while it lives, frees of its class take the
//! slow path, and its own free drops its pages.

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocator_api2::vec::Vec;

use super::{Heap, lookup};
use crate::sys::{self, ForkPhase, Lock, Pages};
use crate::thread_cache::{self, SizeClass};

struct Moved {
    block: Range<usize>,
    class: Option<SizeClass>,
}

/// In order of address.
static BLOCKS: Lock<Vec<Moved, Pages>> = Lock::new(Vec::new_in(Pages));
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Call before pages of the live block around `address` move, if it is one of ours. Returns false
/// if there is no memory to note that.
pub(crate) fn note_move(address: usize) -> bool {
    let Some((start, entry)) = lookup::block_around(address) else { return true };
    let mut blocks = BLOCKS.lock();
    if let Err(at) = blocks.binary_search_by_key(&start, |it| it.block.start) {
        if blocks.try_reserve(128).is_err() {
            return false;
        }
        blocks.insert(at, Moved { block: start..start + entry.size(), class: entry.class });
        COUNT.store(blocks.len(), Relaxed);
        entry.class.inspect(|&class| thread_cache::watch_frees(class, true));
    }
    true
}

/// Whether pages of the live block at `start` have moved.
#[inline]
pub(super) fn contains(start: usize) -> bool {
    COUNT.load(Relaxed) > 0
        && BLOCKS.lock().binary_search_by_key(&start, |it| it.block.start).is_ok()
}

/// Call before a block of `heap` is freed on the slow path.
///
/// # Safety
/// The caller gives up the block at `start`.
#[inline]
pub(crate) unsafe fn note_free(heap: &Heap, start: usize) {
    if COUNT.load(Relaxed) > 0 {
        // SAFETY: the caller gives up the block.
        unsafe { bring_home(heap, start) };
    }
}

/// # Safety
/// As [`note_free`].
#[cold]
#[inline(never)]
unsafe fn bring_home(heap: &Heap, start: usize) {
    let (page, mut blocks) = (sys::page_size(), BLOCKS.lock());
    let Ok(at) = blocks.binary_search_by_key(&start, |it| it.block.start) else { return };
    let Moved { block, class } = blocks.remove(at);
    COUNT.store(blocks.len(), Relaxed);
    if let Some(class) = class.filter(|_| blocks.iter().all(|it| it.class != class)) {
        thread_cache::watch_frees(class, false);
    }
    // The pages that it shares stay where they are for a neighbour that has moved too.
    let below = at.checked_sub(1).map_or(0, |below| blocks[below].block.end.next_multiple_of(page));
    let above = blocks.get(at).map_or(usize::MAX, |above| above.block.start / page * page);
    drop(blocks);
    let touched =
        (block.start / page * page).max(below)..block.end.next_multiple_of(page).min(above);
    let whole = block.start.next_multiple_of(page)..block.end / page * page;
    // SAFETY: these are whole pages of the block, which the caller gives up.
    let is_dropped = !whole.is_empty() && unsafe { heap.pages.discard(whole.clone()) };
    let kept = if is_dropped {
        [touched.start..whole.start, whole.end..touched.end]
    } else {
        [touched, 0..0]
    };
    for (pages, node) in kept.into_iter().zip(heap.node.into_iter().cycle()) {
        let _ = sys::move_pages(pages.start, pages.len() / page, |_| node, drop);
    }
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe { phase.apply(&BLOCKS) }
}
