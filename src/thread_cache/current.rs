//! A thread's caches. One is current, and serves the fast paths; the others, in a ring with it,
//! take blocks of other heaps.
//!
//! A thread without a usable cache points at a placeholder whose bins never open, so the fast
//! paths need no check for it. During a slow path it points at [`INSIDE`]: that is the re-entry
//! guard, which sends a callback's allocations elsewhere.

use core::ptr;
use core::sync::atomic::Ordering::*;

use super::cache::{HeapId, OwnedCache, ThreadCache};
use super::list::{self, Retired, follow, point};
use crate::sys::hot_slot;

static NEW: ThreadCache = ThreadCache::new(HeapId::NONE);
static INSIDE: ThreadCache = ThreadCache::new(HeapId::NONE);
static EXITED: ThreadCache = ThreadCache::new(HeapId::NONE);

hot_slot!(Current = NEW);

/// The cache for a fast path. Across a Rust `dylib`'s border that is always a placeholder.
#[inline(always)]
pub(crate) fn current() -> OwnedCache {
    own(Current::peek())
}

#[inline(always)]
fn own(word: usize) -> OwnedCache {
    // SAFETY: the slot holds a placeholder or a cache that this thread owns until it exits.
    unsafe { OwnedCache::new(&*(word as *const ThreadCache)) }
}

#[inline(always)]
fn set_current(cache: &'static ThreadCache) {
    Current::set(ptr::from_ref(cache) as usize);
}

impl OwnedCache {
    /// The owner's cache for `heap`, if it has one.
    #[inline(always)]
    pub(crate) fn sibling_for(self, heap: HeapId) -> Option<OwnedCache> {
        let mut cache = self.get();
        while cache.heap != heap {
            cache = follow(&cache.sibling).filter(|&next| !ptr::eq(next, self.get()))?;
        }
        // SAFETY: a ring has one owner.
        Some(unsafe { OwnedCache::new(cache) })
    }

    /// The sibling that [`Self::remember`] last noted, if it is for `heap`.
    #[inline(always)]
    pub(crate) fn recent_for(self, heap: HeapId) -> Option<OwnedCache> {
        let recent = follow(&self.recent).filter(|recent| recent.heap == heap)?;
        // SAFETY: it is in the same ring, and the note is dropped when the ring is.
        Some(unsafe { OwnedCache::new(recent) })
    }

    /// As [`Self::sibling_for`], and notes the result.
    #[inline]
    pub(crate) fn remember(self, heap: HeapId) -> Option<OwnedCache> {
        // A placeholder finds no real heap, and so is never written.
        let sibling = self.sibling_for(heap).filter(|_| heap != HeapId::NONE)?;
        point(&self.recent, Some(sibling.get()));
        Some(sibling)
    }
}

#[cold]
fn adopt(heap: HeapId, link: impl FnOnce(&'static ThreadCache)) -> Option<OwnedCache> {
    let cache = list::adopt(heap, link)?;
    cache.placed.store(false, Relaxed);
    // SAFETY: adopting the cache made it ours.
    Some(unsafe { OwnedCache::new(cache) })
}

/// This thread, for the length of a slow path. Meanwhile its caches are out of others' reach.
pub(crate) struct ReentryGuard {
    current: OwnedCache,
}

impl ReentryGuard {
    /// Returns `None` if this call comes from inside a slow path.
    #[inline]
    pub(crate) fn enter() -> Option<Self> {
        let current = own(Current::get());
        (!ptr::eq(current.get(), &INSIDE)).then(|| {
            set_current(&INSIDE);
            Self { current }
        })
    }

    /// The current cache, or a placeholder.
    pub(crate) fn own(&self) -> OwnedCache {
        self.current
    }

    /// The current cache, unless the thread has none yet or has exited.
    #[inline]
    pub(crate) fn cache(&self) -> Option<OwnedCache> {
        Some(self.current).filter(|cache| cache.heap != HeapId::NONE)
    }

    /// Whether the thread has had no cache yet.
    #[inline]
    pub(crate) fn is_new(&self) -> bool {
        ptr::eq(self.current.get(), &NEW)
    }

    /// Gives a new thread its first cache. The caller sees to it that [`Self::exit`] follows.
    #[cold]
    pub(crate) fn adopt_first(&mut self, heap: HeapId) -> Option<OwnedCache> {
        self.is_new().then_some(())?;
        self.current = adopt(heap, |cache| point(&cache.sibling, Some(cache)))?;
        Some(self.current)
    }

    /// The thread's cache for `heap`. A thread that has any cache gets it now if need be.
    #[inline]
    pub(crate) fn cache_for(&mut self, heap: HeapId) -> Option<OwnedCache> {
        let current = self.cache()?;
        current.sibling_for(heap).or_else(|| {
            adopt(heap, |cache| {
                point(&cache.sibling, follow(&current.sibling));
                point(&current.sibling, Some(cache));
            })
        })
    }

    /// Gives up the thread's caches for good. `retire` gets those that are not kept for other threads.
    pub(crate) fn exit(&mut self, mut retire: impl FnMut(Retired)) {
        let first = self.current.get();
        self.current = own(ptr::from_ref(&EXITED) as usize);
        let mut next = follow(&first.sibling);
        while let Some(cache) = next {
            next = follow(&cache.sibling).filter(|_| !ptr::eq(cache, first));
            list::abandon(cache).into_iter().for_each(&mut retire);
        }
    }

    /// Makes one of the thread's caches current.
    pub(crate) fn switch_to(&mut self, cache: OwnedCache) {
        self.current = cache;
    }
}

impl Drop for ReentryGuard {
    #[inline]
    fn drop(&mut self) {
        set_current(self.current.get());
    }
}

/// Runs `work` behind the re-entry guard: what it allocates comes from the internal heap, and
/// is neither cached, limited nor watched.
pub(crate) fn with_reentry_guard<R>(work: impl FnOnce() -> R) -> R {
    let _thread = ReentryGuard::enter();
    work()
}
