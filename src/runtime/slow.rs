//! The slow paths of allocating and freeing. They run behind the re-entry guard, and abort rather
//! than unwind.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::route::{self, Target};
use super::start::{self, Caller};
use super::watched::{self, Request};
use super::{free_mark, threads};
use crate::base::debug::{self, Event, Name};
use crate::base::quota::{PROCESS, Quota};
use crate::base::units::Bytes;
use crate::heap::{self, AllocHint, Entry, Heap, Origin, reserve, system, table, zeroing};
use crate::observe::profile::{self, charge::Charge};
use crate::reclaim::{self, Trigger};
use crate::sys::{self, thread_slot};
use crate::thread_cache::{
    self, EXTENT_UNIT, HeapId, MEDIUM_MAX, OwnedCache, ReentryGuard, SMALL_MAX, SizeClass,
};
use crate::toolkit::backend::Block;

/// libc frees a few blocks after a thread's exit hooks have run, when a cache could never be
/// handed on. So a thread that has only freed gets its cache after this many.
const FREES_BEFORE_A_CACHE: usize = 64;

thread_slot!(UncachedFrees);

#[inline(always)]
pub(super) fn allocate(request: Request, caller: &Caller) -> Option<NonNull<u8>> {
    let allocate = if profile::has_scopes() { allocate_with_scopes } else { allocate_uncached };
    allocate(request, caller)
}

#[inline(never)]
fn allocate_with_scopes(request: Request, caller: &Caller) -> Option<NonNull<u8>> {
    if let Some(cache) = request.target.cache()
        && let Some(thread) = ReentryGuard::enter()
        && let Some(block) =
            sys::abort_on_panic(|| watched::allocate_cached(cache, request)).ok()?
    {
        drop(thread);
        // SAFETY: the block has just been taken for this request.
        return Some(unsafe { hand_over(&block, &request, caller) });
    }
    allocate_uncached(request, caller)
}

#[inline(never)]
fn allocate_uncached(request: Request, caller: &Caller) -> Option<NonNull<u8>> {
    let Request { layout, hint, target, .. } = request;
    if caller.is_c && start::started().is_none() {
        start::ensure_if_outside(caller);
    }
    // SAFETY: each block that this is given has just been taken for this request.
    let hand_over = |block: &Block| unsafe { hand_over(block, &request, caller) };
    sys::abort_on_panic(|| {
        let Some(mut thread) = ReentryGuard::enter() else {
            return reserve::allocate(layout, hint).as_ref().map(hand_over);
        };
        let state = start::state(caller);
        reclaim::before_slow_path(thread.own());
        let Some(origin) = route::origin_for(&mut thread, state, target, layout) else {
            let owner = || state.factory_name(state.topology().home_node());
            report(owner, layout, &PROCESS, "no allocator was built for this node");
            return None;
        };
        let block = watched::allocate(&mut thread, origin, &request, |thread, origin| {
            attempt(thread, origin, &request)
        });
        after_allocation(&thread, layout.size());
        drop(thread);
        block.as_ref().map(hand_over)
    })
}

/// Clears what the caller expects to be clear.
///
/// # Safety
/// `block` has just been taken for `request`.
#[inline(always)]
pub(super) unsafe fn hand_over(block: &Block, request: &Request, caller: &Caller) -> NonNull<u8> {
    // SAFETY: the block is ours, and as large as the request's layout.
    unsafe {
        if request.hint == AllocHint::Zeroed {
            zeroing::clear_block(block, request.layout.size());
        }
        if free_mark::IS_ON && caller.is_c && !block.fresh.contains(&0) {
            free_mark::clear(block.start);
        }
    }
    block.start
}

#[inline]
pub(super) fn after_allocation(thread: &ReentryGuard, size: usize) {
    let growth = heap::take_fresh_mark().inspect(|_| route::note_new_pages());
    reclaim::after_allocation(thread.own(), size, growth);
}

#[inline(always)]
fn attempt(thread: &mut ReentryGuard, origin: Origin, request: &Request) -> Option<Block> {
    let mut block = take(thread, origin, request);
    if block.is_none() {
        block = recover(thread, origin, request);
    }
    block
}

#[inline]
fn take(
    thread: &mut ReentryGuard,
    origin: Origin,
    &Request { layout, hint, .. }: &Request,
) -> Option<Block> {
    let class = SizeClass::of(layout).filter(|_| hint != AllocHint::Growing);
    let cached = origin.heap().zip(class).filter(|(heap, class)| heap.caches(class.size()));
    let cached = cached.and_then(|(heap, class)| {
        let cache = thread.cache_for(heap.id())?;
        // SAFETY: the cache is this heap's.
        let block = unsafe { cache.refill(class, heap) }?;
        set_hints(cache, block);
        NonNull::new(block as *mut u8)
    });
    cached.map(|start| Block { start, fresh: 0..0 }).or_else(|| origin.allocate(layout, hint))
}

/// Reclaims until the request fits, or else reports why it does not.
#[cold]
#[inline(never)]
fn recover(thread: &mut ReentryGuard, origin: Origin, request: &Request) -> Option<Block> {
    let (size, quotas) = (request.layout.size(), origin.quotas());
    let (own, mut block) = (thread.own(), None);
    let mut succeeds = || {
        table::shards().for_each(|shard| shard.refund());
        block = take(thread, origin, request);
        block.is_some()
    };
    reclaim::follow_cgroup();
    if size <= quotas.limit().unwrap_or(heap::LAST_ADDRESS).max(SMALL_MAX) && !succeeds() {
        reclaim::run_builtin(Trigger::Failure, own, succeeds);
    }
    if block.is_none() {
        let rounded = size.saturating_add(size.min(MEDIUM_MAX) / 8 + EXTENT_UNIT);
        let (quota, reason) = match (quotas.process, quotas.node) {
            (process, _) if process.refuses(rounded) => (process, "the process limit is reached"),
            (_, node) if node.refuses(rounded) => (node, "the node's limit is reached"),
            (process, _) => (process, "the back end has no more memory to give"),
        };
        report(|| origin.factory(), request.layout, quota, reason);
        quotas.note_refusal();
    }
    block
}

#[cold]
#[inline(never)]
fn report(owner: impl FnOnce() -> Name, layout: Layout, quota: &Quota, reason: &'static str) {
    debug::emit(Event::Failed {
        owner: owner(),
        size: Bytes(layout.size()),
        align: layout.align(),
        in_use: Bytes(quota.used()),
        limit: quota.limit().map(Bytes),
        reason,
    });
}

/// Lets the fast paths recognise blocks near `block`.
#[inline]
fn set_hints(cache: OwnedCache, block: usize) {
    heap::set_lookup_hint(cache, block);
    if start::is_all_ours() {
        // SAFETY: no node uses the system allocator.
        unsafe { heap::set_window_hint(cache, block) };
    }
}

/// Whether a thread whose current cache is of `current` frees a block of `heap` across nodes.
#[inline]
fn is_remote(current: HeapId, heap: HeapId) -> bool {
    let node = |id| table::get(id)?.node;
    current != heap && node(current).zip(node(heap)).is_some_and(|(here, there)| here != there)
}

/// Frees a block by what the page map says of it.
///
/// # Safety
/// `block` is a live block of ours, and is not used again. Only C's callers give no `layout`.
#[inline(never)]
pub(super) unsafe fn deallocate(block: *mut u8, layout: Option<Layout>) {
    let entry = heap::find(block as usize);
    if let Some(entry) = entry.filter(|entry| entry.is_marked) {
        sys::abort_on_panic(|| drop(Charge::detach(block as usize, entry)));
    }
    let current = thread_cache::current();
    if let Some(Entry { heap, class: Some(class), .. }) = entry
        && let Some(cache) = current.sibling_for(heap)
        // SAFETY: the entry says whose block it is, and its class.
        && unsafe { cache.push(class, block) }
    {
        let remote_frees = cache.remote_frees.load(Relaxed);
        cache.remote_frees.store(remote_frees + u64::from(is_remote(current.heap, heap)), Relaxed);
        return set_hints(cache, block as usize);
    }
    sys::abort_on_panic(|| {
        let mut thread = ReentryGuard::enter();
        let size = entry.map(Entry::size).or(layout.map(|layout| layout.size()));
        let Some((origin, size)) = Origin::of(entry).zip(size) else {
            sys::die(format_args!("double or foreign free: {block:p} is not a block of this heap"))
        };
        if let Some(thread) = &thread {
            if thread.is_new() && layout.is_some() {
                threads::note_rust_free();
            }
            reclaim::before_slow_path(thread.own());
        }
        if let Some(heap) = origin.heap().filter(|heap| is_remote(current.heap, heap.id())) {
            heap.remote_frees.fetch_add(1, Relaxed);
        }
        let is_outermost = thread.is_some();
        let mut guard = thread.as_mut();
        // SAFETY: the caller gives up the block; one that is not on the map is the system's.
        watched::deallocate(
            is_outermost,
            origin,
            block as usize,
            size,
            #[inline(always)]
            move || unsafe {
                match origin.heap().zip(entry) {
                    Some((heap, entry)) => {
                        give_back(guard.as_deref_mut(), heap, block as usize, entry.class)
                    }
                    None => layout.into_iter().for_each(|layout| system::deallocate(block, layout)),
                }
            },
        );
        if let Some(thread) = &thread {
            reclaim::after_free(thread.own(), size);
        }
    });
}

/// # Safety
/// As [`Heap::deallocate`].
#[inline]
unsafe fn give_back(
    thread: Option<&mut ReentryGuard>,
    heap: &Heap,
    block: usize,
    class: Option<SizeClass>,
) {
    // SAFETY: the caller gives up the block.
    unsafe { heap::moved::note_free(heap, block) };
    let cache = thread.filter(|_| class.is_some_and(|class| heap.caches(class.size()))).and_then(
        |thread| {
            if thread.cache().is_none() {
                UncachedFrees::set(UncachedFrees::get().saturating_add(1));
                (UncachedFrees::get() > FREES_BEFORE_A_CACHE).then_some(())?;
            }
            // A thread that only frees has to follow its node too, and its first cache must be that node's.
            route::origin_for(thread, start::started()?, Target::Ambient, Layout::new::<()>())?;
            thread.cache_for(heap.id())
        },
    );
    // SAFETY: the caller gives up the block, and the cache is this heap's.
    unsafe {
        match cache.zip(class) {
            Some((cache, class)) => cache.flush(class, block, heap),
            None => heap.deallocate(block, class),
        }
    }
}
