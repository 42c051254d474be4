//! The caches of the process: those of living threads, and a few spare ones that exited threads
//! have left, still full, for the next.
//!
//! 1. A thread reaches a cache that it does not own only while it holds the list's lock.
//! 2. So a cache that has left the list belongs to whoever removed it.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::*;

use allocator_api2::vec::Vec;
use arrayvec::ArrayVec;

use super::cache::{ARRAYS, HeapId, RECORDS, Stacks, ThreadCache};
use super::class::SizeClass;
use super::watch::{Watcher, Watchers};
use crate::sys::sync::{self, AtomicPtr, fence};
use crate::sys::{ForkPhase, Lock, Pages};

struct List {
    all: Vec<&'static ThreadCache, Pages>,
    spare: ArrayVec<&'static ThreadCache, 16>,
}

impl List {
    const fn new() -> Self {
        Self { all: Vec::new_in(Pages), spare: ArrayVec::new_const() }
    }
}

static LIST: Lock<List> = Lock::new(List::new());

/// The cache that a link within a thread's ring points to.
pub(super) fn follow(link: &AtomicPtr<ThreadCache>) -> Option<&'static ThreadCache> {
    // SAFETY: links are null or point into the ring, whose caches live until their thread exits.
    unsafe { link.load(Acquire).as_ref() }
}

pub(super) fn point(link: &AtomicPtr<ThreadCache>, cache: Option<&'static ThreadCache>) {
    link.store(cache.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
}

/// Shows `visit` every cache, under the list's lock.
pub(crate) fn for_each(mut visit: impl FnMut(&ThreadCache)) {
    LIST.lock().all.iter().for_each(|cache| visit(cache));
}

/// The positions to [`visit`]. A cache only moves to a lower one, so none is missed.
pub(super) fn positions() -> impl Iterator<Item = usize> {
    (0..LIST.lock().all.len()).rev()
}

/// Looks into a cache, unless it has gone or its owner stays in a slow path.
pub(super) fn visit<R>(
    position: usize,
    look: impl FnOnce(&ThreadCache, &mut Stacks) -> R,
) -> Option<R> {
    const TRIES: usize = 8;
    for _ in 0..TRIES {
        let list = LIST.lock();
        let cache = list.all.get(position).filter(|cache| !cache.is_lost.load(Relaxed))?;
        if let Some(mut stacks) = cache.stacks.try_lock() {
            return Some(look(cache, &mut stacks));
        }
        drop(list);
        sync::yield_now();
    }
    None
}

/// A cache of `heap` for this thread: a spare one, or else a new one. `link` puts it in the
/// thread's ring, before a thief can look at it again.
pub(super) fn adopt(
    heap: HeapId,
    link: impl FnOnce(&'static ThreadCache),
) -> Option<&'static ThreadCache> {
    static TEMPLATE: ThreadCache = ThreadCache::new(HeapId::NONE);
    let mut list = LIST.lock();
    let cache = match list.spare.iter().rposition(|cache| cache.heap == heap) {
        Some(at) => list.spare.remove(at),
        None => {
            let room = if list.all.len() < list.all.capacity() { 0 } else { 512 };
            list.all.try_reserve(room).ok()?;
            let record = RECORDS.allocate(size_of::<ThreadCache>())?.cast::<ThreadCache>().as_ptr();
            // SAFETY: the record fits a cache and is ours; nobody writes the template.
            let cache = unsafe {
                // Copied in place, because the thread's stack may be small.
                record.copy_from_nonoverlapping(&TEMPLATE, 1);
                (*record).heap = heap;
                &*record
            };
            cache.position.store(list.all.len(), Relaxed);
            list.all.push(cache);
            cache
        }
    };
    link(cache);
    Some(cache)
}

/// Gives up ownership, and keeps the cache as a spare. Returns the oldest spare if there are too many.
pub(super) fn abandon(cache: &'static ThreadCache) -> Option<Retired> {
    let mut list = LIST.lock();
    point(&cache.sibling, None);
    point(&cache.recent, None);
    let oldest = list.spare.is_full().then(|| list.spare.remove(0));
    list.spare.push(cache);
    let position = oldest?.position.load(Relaxed);
    let retired = list.all.swap_remove(position);
    list.all.get(position).inspect(|moved| moved.position.store(position, Relaxed));
    Some(Retired(retired.into()))
}

/// A cache that has left the list.
pub(crate) struct Retired(NonNull<ThreadCache>);

impl Retired {
    pub(crate) fn cache(&self) -> &ThreadCache {
        // SAFETY: the record lives until `destroy`.
        unsafe { self.0.as_ref() }
    }

    /// Hands its blocks to `receive`, and frees its records.
    pub(crate) fn destroy(self, mut receive: impl FnMut(SizeClass, &[usize])) {
        let mut stacks = self.cache().stacks.lock();
        for class in SizeClass::all() {
            let stack = &mut stacks.of[class.index()];
            let len = self.cache().bins[class.index()].settle(stack);
            if len > 0 {
                receive(class, &stack.slots.as_mut_slice()[..len]);
            }
            stack.slots.clear(&ARRAYS);
            stacks.shrink(class, 0);
        }
        stacks.share.return_unused();
        drop(stacks);
        // SAFETY: `adopt` took the record like this, and by rule 2 nobody else can reach it.
        unsafe { RECORDS.deallocate(self.0.cast(), size_of::<ThreadCache>()) };
    }
}

/// Starts or stops sending calls to the slow path for `watcher`, and ends every countdown. Bins
/// reopen as they are used.
pub(crate) fn watch(watcher: Watcher, on: bool) {
    let has_begun = Watchers::set(watcher, on) && on;
    fence(SeqCst);
    let watchers = Watchers::now();
    for_each(|cache| {
        for (class, bin) in SizeClass::all().zip(&cache.bins).filter(|_| has_begun) {
            bin.divert(class, watchers);
        }
        // An owner that is in the middle of a pop can keep the rest of its countdown.
        cache.countdown.expire();
    });
}

/// Starts or stops sending the frees of one class to the slow path.
pub(crate) fn watch_frees(class: SizeClass, on: bool) {
    if super::watch::set_frees_watched(class, on) && on {
        fence(SeqCst);
        for_each(|cache| cache.bins[class.index()].divert(class, Watchers::now()));
    }
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe { phase.apply(&LIST) };
    if phase == ForkPhase::Child {
        for_each(|cache| {
            if cache.stacks.is_locked() {
                cache.is_lost.store(true, Relaxed);
            }
        });
    }
}

/// # Safety
/// No thread is running.
#[cfg(nodalloc_loom)]
pub(super) unsafe fn reset() {
    // SAFETY: nothing else uses the list now, and its memory went with the last run.
    unsafe { LIST.data_ptr().write(List::new()) };
}
