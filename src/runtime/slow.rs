//! The slow paths of allocating and freeing. They run behind the re-entry guard, and abort rather
//! than unwind.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::route::{self, Target};
use super::start::{self, Caller};
use super::watched;
use crate::base::debug::{self, Event, Name};
use crate::base::units::Bytes;
use crate::heap::{self, AllocHint, Entry, Heap, PROCESS, Quota, reserve, system, table};
use crate::reclaim::{self, Trigger};
use crate::sys::{self, thread_slot};
use crate::thread_cache::{self, HeapId, OwnedCache, ReentryGuard, SMALL_MAX, SizeClass, Upstream};
use crate::toolkit::backend::Block;

/// libc frees a few blocks after a thread's exit hooks have run, when a cache could never be
/// handed on. So a thread that has only freed gets its cache after this many.
const FREES_BEFORE_A_CACHE: usize = 64;

thread_slot!(UncachedFrees);

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) layout: Layout,
    pub(crate) hint: AllocHint,
    pub(crate) target: Target,
}

#[inline(never)]
pub(crate) fn allocate(request: Request, caller: &Caller) -> Option<NonNull<u8>> {
    let block = supply(request, caller)?;
    if request.hint == AllocHint::Zeroed {
        // SAFETY: the block is ours, and this long.
        unsafe { block.clear(0..request.layout.size()) };
    }
    Some(block.start)
}

/// A block as it comes, whatever the hint.
#[inline(always)]
pub(crate) fn supply(request: Request, caller: &Caller) -> Option<Block> {
    let Request { layout, hint, target } = request;
    sys::abort_on_panic(|| {
        let Some(mut thread) = ReentryGuard::enter() else {
            return reserve::allocate(layout, hint);
        };
        let state = start::state(caller);
        reclaim::before_slow_path(thread.own());
        let Some(heap) = route::heap_for(&mut thread, state, target, layout.size()) else {
            let owner = state.factory_name(state.topology().home_node());
            report(owner, layout, &PROCESS, "no allocator was built for this node");
            return None;
        };
        watched::allocate(&mut thread, heap, layout, |thread, heap| {
            let block = attempt(thread, heap, request).or_else(|| recover(thread, heap, request));
            reclaim::after_allocation(heap, layout.size());
            block
        })
    })
}

#[inline]
fn attempt(thread: &mut ReentryGuard, heap: &Heap, request: Request) -> Option<Block> {
    let may_be_cached = |&class: &_| heap.caches(class) && request.hint != AllocHint::Growing;
    let cached = SizeClass::of(request.layout).filter(may_be_cached).and_then(|class| {
        let cache = thread.cache_for(heap.id(), heap.meta())?;
        // SAFETY: the cache is this heap's.
        let block = unsafe { cache.refill(class, heap) }?;
        learn_neighbourhood(cache, block);
        NonNull::new(block as *mut u8)
    });
    match cached {
        Some(start) => Some(Block { start, fresh: 0..0 }),
        None => heap.allocate(request.layout, request.hint),
    }
}

/// Reclaims until the request fits, or else reports why it does not.
#[cold]
fn recover(thread: &mut ReentryGuard, heap: &Heap, request: Request) -> Option<Block> {
    let (size, quotas) = (request.layout.size(), heap.store().quotas);
    let largest_possible = quotas.limit().unwrap_or(heap::LAST_ADDRESS).max(SMALL_MAX);
    let mut block = None;
    if size <= largest_possible {
        reclaim::run_builtin(Trigger::Failure, thread.own(), || {
            block = attempt(thread, heap, request);
            block.is_some()
        });
    }
    if block.is_none() {
        let (quota, reason) = match (quotas.process, quotas.node) {
            (process, _) if process.refuses(size.saturating_add(size.min(1 << 20) / 8 + 4096)) => {
                (process, "the process limit is reached")
            }
            (_, node) if node.refuses(size.saturating_add(size.min(1 << 20) / 8 + 4096)) => {
                (node, "the node's limit is reached")
            }
            (process, _) => (process, "the back end has no more memory to give"),
        };
        report(heap.factory, request.layout, quota, reason);
        quotas.note_refusal();
    }
    block
}

#[cold]
fn report(owner: Name, layout: Layout, quota: &Quota, reason: &'static str) {
    debug::emit(Event::Failed {
        owner,
        size: Bytes(layout.size()),
        align: layout.align(),
        in_use: Bytes(quota.used()),
        limit: quota.limit().map(Bytes),
        reason,
    });
}

#[inline]
fn learn_neighbourhood(cache: OwnedCache, block: usize) {
    heap::teach_leaf(cache, block);
    if start::is_all_ours() {
        // SAFETY: no node uses the system allocator.
        unsafe { heap::teach_window(cache, block) };
    }
}

/// Whether a thread whose current cache is of `current` frees a block of `heap` across nodes.
#[inline]
fn is_remote(current: HeapId, heap: HeapId) -> bool {
    let node = |id| table::get(id)?.node;
    current != heap && node(current).zip(node(heap)).is_some_and(|(here, there)| here != there)
}

/// Frees a block by what the address map says of it.
///
/// # Safety
/// `block` is a live block of ours, and is not used again. `layout` is its layout, if the system
/// allocator can have supplied it.
#[inline(never)]
pub(crate) unsafe fn free(block: *mut u8, layout: Layout) {
    let entry = heap::find(block as usize);
    let current = thread_cache::current();
    if let Some(Entry { heap, class: Some(class), .. }) = entry
        && let Some(cache) = current.sibling_for(heap)
        // SAFETY: the entry says whose block it is, and its class.
        && unsafe { cache.push(class, block) }
    {
        let remote_frees = cache.remote_frees.load(Relaxed);
        cache.remote_frees.store(remote_frees + u64::from(is_remote(current.heap, heap)), Relaxed);
        return learn_neighbourhood(cache, block as usize);
    }
    sys::abort_on_panic(|| {
        let mut thread = ReentryGuard::enter();
        let Some(heap) = entry.map_or_else(table::system, |entry| table::get(entry.heap)) else {
            sys::die(format_args!("{block:p} is being freed, and is not a block of this heap"))
        };
        if let Some(thread) = &thread {
            reclaim::before_slow_path(thread.own());
        }
        if is_remote(current.heap, heap.id()) {
            heap.remote_frees.fetch_add(1, Relaxed);
        }
        let size = entry.map_or(layout, Entry::layout).size();
        watched::free(thread.is_some(), heap, block as usize, size, || {
            // SAFETY: the caller's promise; a block that is not on the map is the system's.
            unsafe {
                match entry {
                    Some(entry) => give_back(thread.as_mut(), heap, block as usize, entry.class),
                    None => system::free(heap.store().quotas, block, layout),
                }
            }
        });
        // glibc calls C's `free` under a lock that starting a thread takes.
        let is_rust = || start::started().is_some_and(|state| !state.is_system_allocator);
        reclaim::after_free(size, || thread.is_some() && is_rust());
    });
}

/// # Safety
/// As [`Heap::free`].
#[inline]
unsafe fn give_back(
    thread: Option<&mut ReentryGuard>,
    heap: &Heap,
    block: usize,
    class: Option<SizeClass>,
) {
    let cache =
        thread.filter(|_| class.is_some_and(|class| heap.caches(class))).and_then(|thread| {
            if thread.cache().is_none() {
                UncachedFrees::set(UncachedFrees::get().saturating_add(1));
                (UncachedFrees::get() > FREES_BEFORE_A_CACHE).then_some(())?;
            }
            // A thread that only frees has to follow its node too, and its first cache must be that node's.
            route::heap_for(thread, start::started()?, Target::Ambient, 0)?;
            thread.cache()?;
            thread.cache_for(heap.id(), heap.meta())
        });
    // SAFETY: the caller's promise, and the cache is this heap's.
    unsafe {
        match cache.zip(class) {
            Some((cache, class)) => cache.spill(class, block, heap),
            None => heap.free(block, class),
        }
    }
}
