//! Where the slow paths meet the profiler and the trace hooks. Everything here runs behind the
//! re-entry guard, outside the allocator's locks.

use core::alloc::Layout;
use core::ptr::NonNull;
use core::time::Duration;

use super::route::Target;
use super::start;
use crate::heap::{self, AllocHint, Key, Origin, Role, system, table};
use crate::observe::profile::charge::{self, Refused, Strictness};
use crate::observe::profile::{self, Pick, Sampler, ThreadBytes, history, samples, threads};
use crate::observe::report::file;
use crate::observe::trace::{self, Event, SlowPath};
use crate::reclaim;
use crate::sys::{self, MemoryPolicy, thread_slot};
use crate::thread_cache::{
    HeapId, OwnedCache, ReentryGuard, SMALL_MAX, SizeClass, Watcher, Watchers,
};
use crate::toolkit::backend::Block;

thread_slot!(
    /// The heap whose small blocks this thread last sampled for a scope, above the heap for those.
    LatestTwin
);

/// What a slow path is asked for.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) layout: Layout,
    /// What the program asked for. The layout may have room to grow as well.
    pub(super) size: usize,
    pub(super) hint: AllocHint,
    pub(super) target: Target,
    pub(super) payer: Payer,
}

/// Which scope a new block is charged to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Payer {
    /// The one that the thread is in, if any.
    Thread(Strictness),
    /// The caller has a charge to attach, so the block has to be one that can have an owner.
    Caller,
}

#[inline(always)]
fn is_observed() -> bool {
    Watchers::now().any() || trace::has_collectors()
}

/// A block from a thread's cache, where only scopes are watching. That skips the upkeep of a slow
/// path. `cache` is the one for the request's target.
#[inline]
pub(super) fn allocate_cached(
    cache: OwnedCache,
    request: Request,
) -> Result<Option<Block>, Refused> {
    let Request { layout, hint, payer, .. } = request;
    let (Payer::Thread(strictness), Some(class)) = (payer, SizeClass::of(layout)) else {
        return Ok(None);
    };
    let watchers = Watchers::now();
    let has_others = watchers.has(Watcher::EveryCall) || watchers.has(Watcher::ReleaseTick);
    if has_others
        || profile::is_running()
        || hint == AllocHint::Growing
        || cache.heap == HeapId::NONE
    {
        return Ok(None);
    }
    let (sampler, size) = (Sampler::of(Some(cache)), layout.size());
    let take = |cache: OwnedCache| {
        let start = serving(class).find_map(|class| cache.pop_watched(class))?;
        Some(Block { start, fresh: 0..0 })
    };
    // Larger blocks count exactly, and leave the countdown alone.
    let mark = (size <= SMALL_MAX).then(|| sampler.mark());
    let bytes = if mark.is_some() { sampler.pick(size).for_scope } else { charge::exact(size) };
    let block = match if bytes != 0 && class.is_small() { twin_cache(cache) } else { Some(cache) } {
        Some(cache) if bytes == 0 => take(cache),
        Some(cache) => charge::allocate_cached((bytes, size), strictness, || take(cache))?,
        None => None,
    };
    match (&block, mark) {
        (None, Some(mark)) => sampler.move_to(mark),
        _ => sampler.follow_budget(),
    }
    Ok(block)
}

/// The classes whose cached blocks may serve a request of `class`. A medium one takes a few larger
/// ones, which keeps far fewer blocks idle than a bin deep enough for each class would.
#[inline(always)]
pub(super) fn serving(class: SizeClass) -> impl Iterator<Item = SizeClass> {
    const BORROWED_CLASSES: usize = 3;
    let borrowed = if class.is_small() { 0 } else { BORROWED_CLASSES };
    (class.index()..class.index() + borrowed + 1).filter_map(SizeClass::from_index)
}

#[inline]
fn twin_cache(cache: OwnedCache) -> Option<OwnedCache> {
    let latest = LatestTwin::get();
    (latest >> u16::BITS == usize::from(cache.heap.0))
        .then(|| cache.sibling_for(HeapId(latest as u16)))?
}

/// Surrounds an allocation's slow path. `allocate` allocates from the heap that it is given.
#[inline(always)]
pub(super) fn allocate(
    thread: &mut ReentryGuard,
    origin: Origin,
    request: &Request,
    allocate: impl Fn(&mut ReentryGuard, Origin) -> Option<Block>,
) -> Option<Block> {
    // A budget's refusal is the program's own doing, and no failure of the heap.
    let block = match is_observed() {
        true => allocate_observed(thread, origin, request, &allocate).ok()?,
        false => allocate(thread, origin),
    };
    if block.is_none() {
        sys::keeping_errno(file::request_failed);
    }
    block
}

#[inline(never)]
fn allocate_observed(
    thread: &mut ReentryGuard,
    origin: Origin,
    &Request { layout, size, payer, .. }: &Request,
    allocate: &dyn Fn(&mut ReentryGuard, Origin) -> Option<Block>,
) -> Result<Option<Block>, Refused> {
    let path = if size > SMALL_MAX { SlowPath::Allocate } else { SlowPath::Refill };
    let sampler = Sampler::of(cache_of(thread, origin));
    let Pick { for_scope, for_site } = sampler.pick(size);
    let has_owner = for_scope != 0 || payer == Payer::Caller;
    // The fast path frees a small block without the page map, and the system's are not on it.
    let is_unseen = SizeClass::small(layout).is_some() || origin.heap().is_none();
    let twin = twin_for(origin, for_site > 0, has_owner && is_unseen);
    if has_owner && is_unseen && twin.is_none() {
        return Ok(None);
    }
    let source = twin.unwrap_or(origin);
    // A call that is here only because it is watched has not taken a slow path.
    let mut take = || match twin {
        Some(twin) if path == SlowPath::Refill => allocate(thread, twin),
        _ => cached(thread, source, layout)
            .or_else(|| timed(path, size, || allocate(thread, source))),
    };
    let block = match payer {
        Payer::Thread(strictness) if has_owner => {
            sys::keeping_errno(|| charge::allocate((for_scope, size), strictness, &mut take))
        }
        _ => Ok(take()),
    };
    sampler.follow_budget();
    let Some(block) = block? else { return Ok(None) };
    note_block(source, block.start.as_ptr() as usize, size, for_site);
    reclaim::note_visit(cache_of(thread, origin));
    Ok(Some(block))
}

#[inline(never)]
fn twin_for(origin: Origin, is_sampled: bool, is_owned: bool) -> Option<Origin> {
    match (is_sampled, is_owned) {
        (true, _) => twin_of(origin, Role::sampling),
        (_, true) => twin_of(origin, Role::scoping).inspect(|twin| {
            LatestTwin::set(usize::from(origin.id().0) << u16::BITS | usize::from(twin.id().0));
        }),
        _ => None,
    }
}

#[inline(never)]
fn note_block(source: Origin, address: usize, size: usize, weight: usize) {
    if source.has_stacks() {
        sys::keeping_errno(|| samples::remember(address, size, weight));
    }
    if Watchers::now().has(Watcher::EveryCall) {
        allocated(address, usable_size(address, size));
    }
}

/// The heap for the sampled blocks of `origin`.
#[inline(never)]
fn twin_of(origin: Origin, role: fn(Role, HeapId) -> Role) -> Option<Origin> {
    let of_system =
        || Some(Key { node: system::node()?, role: Role::GENERAL, policy: MemoryPolicy::Inherit });
    let key = origin.heap().map(|heap| heap.key).or_else(of_system)?;
    table::origin_for(start::started()?, &Key { role: role(key.role, origin.id()), ..key })
}

fn cache_of(thread: &ReentryGuard, origin: Origin) -> Option<OwnedCache> {
    thread.cache()?.sibling_for(origin.id())
}

/// What the fast path would have given. Once nobody watches, the slow path has to reopen the bin.
fn cached(thread: &ReentryGuard, origin: Origin, layout: Layout) -> Option<Block> {
    let cache = cache_of(thread, origin).filter(|_| Watchers::now().any())?;
    Some(Block { start: cache.pop_watched(SizeClass::of(layout)?)?, fresh: 0..0 })
}

/// Surrounds a free's slow path. `is_outermost` is false for a free from behind the guard.
#[inline(always)]
pub(super) fn deallocate(
    is_outermost: bool,
    origin: Origin,
    block: usize,
    size: usize,
    mut free: impl FnMut(),
) {
    if origin.has_stacks() {
        drop(samples::detach(block));
    }
    if !is_observed()
        || !is_outermost
        || origin.heap().is_some_and(|heap| !heap.key.role.is_counted)
    {
        return free();
    }
    deallocate_observed(origin, block, size, &mut { free });
}

#[inline(never)]
fn deallocate_observed(origin: Origin, block: usize, size: usize, free: &mut dyn FnMut()) {
    let sees_every_call = Watchers::now().has(Watcher::EveryCall);
    if sees_every_call {
        freed(block, size);
    }
    match size {
        // These may be here only because they are watched.
        ..=SMALL_MAX if sees_every_call || origin.samples().is_some() => free(),
        ..=SMALL_MAX => timed(SlowPath::Flush, size, free),
        _ => timed(SlowPath::Free, size, free),
    }
}

/// Surrounds an attempt to take a block that is not small from one size to another without a copy.
#[inline(always)]
pub(super) fn resize(
    thread: &ReentryGuard,
    origin: Origin,
    block: usize,
    (old, new): (usize, usize),
    resize: impl FnOnce() -> Option<NonNull<u8>>,
) -> Option<NonNull<u8>> {
    if !is_observed() && !origin.has_stacks() {
        return resize();
    }
    // A block that grows is a new allocation. If it is picked, it has to move to the twin heap;
    // and whenever it moves, the allocation that follows must find the countdown as it was.
    let countdown = Sampler::of(thread.cache());
    let mark = countdown.mark();
    let for_site = if new > old { countdown.pick(new).for_site } else { 0 };
    let old_usable = usable_size(block, old);
    // A block that is remapped leaves its address to other threads at once.
    let sample = origin.has_stacks().then(|| samples::detach(block)).flatten();
    let may_stay = for_site == 0 || origin.has_stacks();
    let Some(start) = may_stay.then(|| timed(SlowPath::Resize, new, resize)).flatten() else {
        countdown.move_to(mark);
        sample.into_iter().for_each(|sample| sample.attach(block));
        return None;
    };
    let address = start.as_ptr() as usize;
    if let Some(mut sample) = sample.filter(|_| new <= old) {
        sample.shrink(new);
        sample.attach(address);
    } else if for_site != 0 {
        sys::keeping_errno(|| samples::remember(address, new, for_site));
    }
    if Watchers::now().has(Watcher::EveryCall) {
        freed(block, old_usable);
        allocated(address, usable_size(address, new));
    }
    Some(start)
}

/// A block's size after rounding, which is what its free will report.
fn usable_size(block: usize, size: usize) -> usize {
    heap::find(block).map_or(size, |entry| entry.size())
}

fn allocated(address: usize, size: usize) {
    single_call(ThreadBytes { allocated: size as u64, freed: 0 }, || Event::Allocated {
        address,
        size,
    });
}

fn freed(address: usize, size: usize) {
    single_call(ThreadBytes { allocated: 0, freed: size as u64 }, || Event::Freed {
        address,
        size,
    });
}

fn single_call(bytes: ThreadBytes, event: impl Fn() -> Event) {
    sys::keeping_errno(|| {
        threads::count(bytes);
        if profile::traces_calls() && !trace::send(false, event) {
            trace::refresh();
        }
    });
}

/// Runs a slow path, and tells those who want to know how long it took.
#[inline]
fn timed<R>(path: SlowPath, size: usize, work: impl FnOnce() -> R) -> R {
    let is_traced = trace::has_collectors() && trace::poll();
    let is_sampling = profile::is_sampling();
    if !is_traced && !is_sampling {
        return work();
    }
    let start = sys::now();
    let result = work();
    note_time(path, size, start, (is_traced, is_sampling));
    result
}

#[inline(never)]
fn note_time(path: SlowPath, size: usize, start: Duration, (is_traced, is_sampling): (bool, bool)) {
    let took = sys::now().saturating_sub(start);
    sys::keeping_errno(|| {
        if is_sampling {
            samples::spend(took);
        }
        if is_traced {
            trace::send(true, || Event::SlowPath { path, size, start, took });
        }
        if is_traced || profile::is_running() {
            history::record(start);
        }
    });
}
