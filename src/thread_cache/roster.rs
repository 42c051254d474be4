//! Every cache of the process, and the spare ones that exited threads have left for new threads.

use core::ptr;
use core::sync::atomic::Ordering::*;

use super::meta::MetadataArena;
use super::thread_cache::{HeapId, ThreadCache};
use super::watch::{Watcher, Watchers};
use crate::sys::sync::{AtomicPtr, fence};
use crate::sys::{ForkPhase, Lock};

static NEWEST: AtomicPtr<ThreadCache> = AtomicPtr::new(ptr::null_mut());

/// Spare caches, linked by `next_spare`. Heaps share a list only when there are very many.
static SPARES: [Lock<Option<&'static ThreadCache>>; 64] = [const { Lock::new(None) }; 64];

/// The cache that a link points to.
pub(super) fn follow(link: &AtomicPtr<ThreadCache>) -> Option<&'static ThreadCache> {
    // SAFETY: links are null or point to caches, and caches are never freed.
    unsafe { link.load(Acquire).as_ref() }
}

pub(super) fn point(link: &AtomicPtr<ThreadCache>, cache: Option<&'static ThreadCache>) {
    link.store(cache.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
}

pub(crate) fn all() -> impl Iterator<Item = &'static ThreadCache> {
    core::iter::successors(follow(&NEWEST), |cache| follow(&cache.older))
}

fn spares_of(heap: HeapId) -> &'static Lock<Option<&'static ThreadCache>> {
    &SPARES[heap.0 as usize % SPARES.len()]
}

/// A cache of `heap` that nobody owns: a spare one, still full, or else a new one.
pub(super) fn adopt(heap: HeapId, meta: &MetadataArena) -> Option<&'static ThreadCache> {
    take_spare(heap).or_else(|| {
        static TEMPLATE: ThreadCache = ThreadCache::new(HeapId::NONE);
        let record = meta.take_for_good(size_of::<ThreadCache>())?.cast::<ThreadCache>().as_ptr();
        // SAFETY: the record fits a cache and is ours for good; nobody writes the template.
        let cache = unsafe {
            // Copied in place, because the thread's stack may be small.
            record.copy_from_nonoverlapping(&TEMPLATE, 1);
            (*record).heap = heap;
            &*record
        };
        let _ = NEWEST.fetch_update(SeqCst, Acquire, |older| {
            cache.older.store(older, Release);
            Some(record)
        });
        Some(cache)
    })
}

fn take_spare(heap: HeapId) -> Option<&'static ThreadCache> {
    let mut first = spares_of(heap).lock();
    let mut before: Option<&ThreadCache> = None;
    let mut cache = (*first)?;
    while cache.heap != heap {
        (before, cache) = (Some(cache), follow(&cache.next_spare)?);
    }
    match before {
        Some(before) => point(&before.next_spare, follow(&cache.next_spare)),
        None => *first = follow(&cache.next_spare),
    }
    Some(cache)
}

/// Gives up ownership. The blocks stay, for the next owner or for a thief.
pub(super) fn abandon(cache: &'static ThreadCache) {
    point(&cache.sibling, None);
    point(&cache.recent, None);
    let mut first = spares_of(cache.heap).lock();
    point(&cache.next_spare, first.replace(cache));
}

#[cfg(nodalloc_loom)]
pub(crate) fn forget_spares() {
    // SAFETY: no thread is running.
    SPARES.iter().for_each(|spares| unsafe { spares.data_ptr().write(None) });
}

/// Starts or stops sending calls to the slow path for `watcher`, and withdraws every allowance.
/// Bins reopen as they are used.
pub(crate) fn watch(watcher: Watcher, on: bool) {
    if Watchers::set(watcher, on) && on {
        fence(SeqCst);
        let watchers = Watchers::now();
        all().flat_map(|cache| &cache.bins).for_each(|bin| bin.divert(watchers));
    }
    // An owner that is in the middle of a pop can keep the rest of its allowance.
    all().for_each(|cache| cache.allowance.store(0, Relaxed));
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller's promise.
    SPARES.iter().for_each(|spares| unsafe { phase.apply(spares) });
}
