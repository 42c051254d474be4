//! A thread's caches. One is current, and serves the fast paths; the others, in a ring with it,
//! take blocks of other heaps.
//!
//! A thread without a usable cache points at a placeholder whose bins never open, so the fast
//! paths need no check for it. During a slow path it points at [`INSIDE`]: that is the re-entry
//! guard, which sends a callback's allocations elsewhere.

use core::ptr;
use core::sync::atomic::Ordering::*;

use super::meta::MetadataArena;
use super::roster::{self, follow, point};
use super::thread_cache::{HeapId, OwnedCache, ThreadCache};
use crate::sys::sync::{AtomicUsize, OnceLock};
use crate::sys::{self, ExitHook, hot_slot};

static NEW: ThreadCache = ThreadCache::new(HeapId::NONE);
static INSIDE: ThreadCache = ThreadCache::new(HeapId::NONE);
static EXITED: ThreadCache = ThreadCache::new(HeapId::NONE);

hot_slot!(Current = NEW);

struct Exits {
    hook: Option<ExitHook>,
    after_last: fn(),
}

static EXITS: OnceLock<Exits> = OnceLock::new();
static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
static THREADS_ALIVE: AtomicUsize = AtomicUsize::new(0);

/// Call before any thread asks for a cache. `after_last` runs when none has one any more.
pub(crate) fn prepare_threads(after_last: fn()) {
    EXITS.get_or_init(|| Exits { hook: ExitHook::new(on_exit), after_last });
}

/// Whether every thread that had a cache has exited.
pub(crate) fn is_deserted() -> bool {
    THREADS_ALIVE.load(SeqCst) == 0
}

/// Asks the kernel whether there are threads that have yet to use the allocator.
pub(crate) fn look_for_threads() {
    if !has_threads() && sys::has_other_threads() {
        THREADS_SEEN.fetch_add(2, Relaxed);
    }
}

/// Whether a second thread has been seen, since the start or the last fork.
pub(crate) fn has_threads() -> bool {
    THREADS_SEEN.load(Relaxed) > 1
}

pub(super) fn forget_other_threads() {
    let survivors = usize::from(current().heap != HeapId::NONE);
    THREADS_SEEN.store(survivors, Relaxed);
    THREADS_ALIVE.store(survivors, Relaxed);
}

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

extern "C" fn on_exit(_: *mut core::ffi::c_void) {
    let first = current().get();
    set_current(&EXITED);
    let mut next = follow(&first.sibling);
    while let Some(cache) = next {
        next = follow(&cache.sibling).filter(|_| !ptr::eq(cache, first));
        roster::abandon(cache);
    }
    if first.heap != HeapId::NONE && THREADS_ALIVE.fetch_sub(1, SeqCst) == 1 {
        EXITS.get().inspect(|exits| (exits.after_last)());
    }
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

    /// The thread's cache for `heap`, which it gets now if need be. Its first becomes current.
    #[inline]
    pub(crate) fn cache_for(&mut self, heap: HeapId, meta: &MetadataArena) -> Option<OwnedCache> {
        self.current.sibling_for(heap).or_else(|| self.adopt(heap, meta))
    }

    #[cold]
    fn adopt(&mut self, heap: HeapId, meta: &MetadataArena) -> Option<OwnedCache> {
        let is_new = ptr::eq(self.current.get(), &NEW);
        if self.cache().is_none() && !(is_new && EXITS.get()?.hook.as_ref()?.arm()) {
            return None;
        }
        let cache = roster::adopt(heap, meta)?;
        cache.placed.store(false, Relaxed);
        // SAFETY: adopting the cache made it ours.
        let own = unsafe { OwnedCache::new(cache) };
        if is_new {
            THREADS_SEEN.fetch_add(1, Relaxed);
            THREADS_ALIVE.fetch_add(1, Relaxed);
            point(&cache.sibling, Some(cache));
            self.current = own;
        } else {
            point(&cache.sibling, follow(&self.current.sibling));
            point(&self.current.sibling, Some(cache));
        }
        // A thief that found the cache without an owner has finished once this lock is free.
        drop(cache.ledger.lock());
        Some(own)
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
