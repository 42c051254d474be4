//! Emptying other threads' caches, by the rules in `bin`.
//!
//! Closing a bin doubles as the test for idleness: one that is still closed a while later has not
//! been used, and the fast paths counted nothing to tell us so.

use core::ptr;
use core::sync::atomic::Ordering::*;

use super::bin::Epoch;
use super::cache::{HeapId, OwnedCache, Stacks, ThreadCache};
use super::class::SizeClass;
use super::list;
use crate::sys::sync::{self, AtomicUsize};
use crate::sys::{ForkPhase, Lock};

/// How many heavy fences have begun.
static FENCES: AtomicUsize = AtomicUsize::new(0);
/// The number of the latest that succeeded, plus one. Threads that queue here share a fence.
static FENCED: Lock<usize> = Lock::new(0);

/// Makes sure of a heavy fence that began after this call did. `None` if the kernel has none.
fn fence() -> Option<Epoch> {
    let wanted = FENCES.load(SeqCst);
    let mut fenced = FENCED.lock();
    if *fenced <= wanted {
        let number = FENCES.fetch_add(1, SeqCst);
        *fenced = sync::heavy_fence().then_some(number + 1)?;
    }
    Some(Epoch::after(*fenced - 1))
}

/// The bytes in the bins of all caches of `heap`.
pub(crate) fn cached_bytes(heap: HeapId) -> usize {
    let total = |cache: &ThreadCache, stacks: &mut Stacks| {
        let blocks = |class: SizeClass| cache.bins[class.index()].len(&stacks.of[class.index()]);
        let classes = SizeClass::all().take_while(|_| cache.heap == heap);
        classes.map(|class| blocks(class) * class.size()).sum::<usize>()
    };
    list::positions().filter_map(|position| list::visit(position, total)).sum()
}

/// Closes every bin of every cache.
pub(crate) fn close_all() {
    for position in list::positions() {
        list::visit(position, |cache, stacks| {
            // A cache without room has no open bin.
            let has_room = !stacks.share.is_empty();
            for (bin, stack) in cache.bins.iter().zip(&mut stacks.of).take_while(|_| has_room) {
                bin.close(stack, || Epoch::after(FENCES.load(SeqCst)));
            }
        });
    }
}

/// What a thief finds in a cache.
enum Found {
    Blocks(HeapId, SizeClass, usize),
    /// Blocks that it may take only after a heavy fence.
    Unfenced,
}

/// Moves blocks of a closed bin to `stolen`. The closed bins on the way give up their room.
/// `is_own` says that the thief owns the cache.
fn steal_from(
    cache: &ThreadCache,
    stacks: &mut Stacks,
    (is_own, fenced): (bool, Option<Epoch>),
    stolen: &mut [usize],
) -> Option<Found> {
    // A cache gets an owner under the list's lock, which we hold.
    let is_still = is_own || list::follow(&cache.sibling).is_none();
    let mut found = None;
    for class in SizeClass::all() {
        let (bin, stack) = (&cache.bins[class.index()], &mut stacks.of[class.index()]);
        let Some(closed) = stack.closed() else { continue };
        if bin.len(stack) == 0 {
            stacks.shrink(class, 0);
        } else if is_still || Some(closed) <= fenced {
            // SAFETY: a heavy fence followed the closing, or no other thread owns the cache.
            return Some(Found::Blocks(cache.heap, class, unsafe { bin.steal(stack, stolen) }));
        } else {
            found = Some(Found::Unfenced);
        }
    }
    stacks.share.return_unused();
    found
}

/// Empties the bins that are still closed into `receive`, which runs outside all locks and then
/// owns the blocks. Returns their size. `own` is any of the caller's caches.
pub(crate) fn steal_closed(
    own: OwnedCache,
    mut receive: impl FnMut(HeapId, SizeClass, &[usize]),
) -> usize {
    let (mut stolen, mut bytes) = ([0; 64], 0);
    // There is at most one fence, and only if another thread has blocks to take.
    let mut fenced = None;
    for position in list::positions() {
        while let Some(Some(found)) = list::visit(position, |cache, stacks| {
            let is_own = own.sibling_for(cache.heap).is_some_and(|own| ptr::eq(own.get(), cache));
            steal_from(cache, stacks, (is_own, fenced.flatten()), &mut stolen)
        }) {
            match found {
                Found::Blocks(heap, class, count) => {
                    receive(heap, class, &stolen[..count]);
                    bytes += count * class.size();
                }
                Found::Unfenced if fenced.is_none() => fenced = Some(fence()),
                Found::Unfenced => break,
            }
        }
    }
    bytes
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe { phase.apply(&FENCED) }
}

/// # Safety
/// No thread is running.
#[cfg(nodalloc_loom)]
pub(super) unsafe fn reset() {
    // SAFETY: nothing else uses the count now.
    unsafe { FENCED.data_ptr().write(0) };
}
