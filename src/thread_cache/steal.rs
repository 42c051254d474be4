//! Emptying other threads' caches, by the rules in `bin`.
//!
//! Closing a bin doubles as the test for idleness: one that is still closed a while later has not
//! been used, and the fast paths counted nothing to tell us so.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::bin::Epoch;
use super::class::SizeClass;
use super::thread_cache::{HeapId, Ledger, OwnedCache, ThreadCache};
use super::{roster, thread};
use crate::sys::sync::AtomicUsize;
use crate::sys::{ForkPhase, Lock, sync};

static FENCES: AtomicUsize = AtomicUsize::new(0);

/// Held with any ledger but one's own, so that a fork can wait until no live thread's is taken.
static VISITOR: Lock<()> = Lock::new(());

/// Looks into a cache, unless its owner stays in a slow path.
fn visit<R>(cache: &ThreadCache, look: impl FnOnce(&mut Ledger) -> R) -> Option<R> {
    const TRIES: usize = 8;
    for _ in 0..TRIES {
        let visitor = VISITOR.lock();
        if let Some(mut ledger) = cache.ledger.try_lock() {
            return Some(look(&mut ledger));
        }
        drop(visitor);
        (!cache.is_lost.load(Relaxed)).then_some(())?;
        sync::yield_now();
    }
    None
}

/// The bytes in a cache's bins.
pub(crate) fn cached_bytes(cache: &ThreadCache) -> usize {
    let total = |ledger: &mut Ledger| {
        let blocks =
            |class: SizeClass| cache.bins[class.index()].len(&ledger.stacks[class.index()]);
        SizeClass::all().map(|class| blocks(class) * class.size()).sum()
    };
    visit(cache, total).unwrap_or(0)
}

/// Closes every bin of every cache.
pub(crate) fn close_all() {
    for cache in roster::all() {
        visit(cache, |ledger| {
            for (bin, stack) in cache.bins.iter().zip(&mut ledger.stacks) {
                bin.close(stack, || Epoch::after(FENCES.load(SeqCst)));
            }
        });
    }
}

/// Empties the bins that are still closed into `receive`, which runs outside all locks and then
/// owns the blocks. Returns their size. `own` is any of the caller's caches.
pub(crate) fn steal_closed(
    own: OwnedCache,
    mut receive: impl FnMut(HeapId, SizeClass, &[usize]),
) -> usize {
    let fenced = Epoch::after(FENCES.fetch_add(1, SeqCst));
    let has_fence = sync::heavy_fence();
    let (mut loot, mut bytes) = ([0; 256], 0);
    for cache in roster::all() {
        let is_own = own.sibling_for(cache.heap).is_some_and(|own| core::ptr::eq(own.get(), cache));
        // The next closed bin with blocks in it. Those found empty give up their room.
        let next_loot = |ledger: &mut Ledger, loot: &mut [usize]| {
            // A new owner takes this lock before it touches a bin.
            let is_still = has_fence || is_own || roster::follow(&cache.sibling).is_none();
            SizeClass::all().filter(|_| is_still).find_map(|class| {
                let stack = &mut ledger.stacks[class.index()];
                stack.is_closed_by(fenced).then_some(())?;
                // SAFETY: a heavy fence followed the closing, or no other thread owns the cache.
                let count = unsafe { cache.bins[class.index()].steal(stack, loot) };
                ledger.shrink(class, 0);
                (count > 0).then_some((class, count))
            })
        };
        while let Some((class, count)) = visit(cache, |it| next_loot(it, &mut loot)).flatten() {
            receive(cache.heap, class, &loot[..count]);
            bytes += count * class.size();
        }
    }
    bytes
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller's promise.
    unsafe {
        phase.apply(&VISITOR);
        roster::on_fork(phase);
    }
    if phase == ForkPhase::Child {
        thread::forget_other_threads();
        roster::all().for_each(|cache| cache.is_lost.store(cache.ledger.is_locked(), Relaxed));
    }
}
