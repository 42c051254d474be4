//! Where the slow paths meet the profiler and the trace hooks. Everything here runs behind the
//! re-entry guard, outside the allocator's locks.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::start;
use crate::heap::{self, Key, Origin, Role, system, table};
use crate::observe::profile::{self, Sampler, ThreadBytes, history, samples, threads};
use crate::observe::report::file;
use crate::observe::trace::{self, Event, SlowPath};
use crate::reclaim;
use crate::sys::{self, MemoryPolicy};
use crate::thread_cache::{OwnedCache, ReentryGuard, SMALL_MAX, SizeClass, Watcher, Watchers};
use crate::toolkit::backend::Block;

#[inline(always)]
fn is_observed() -> bool {
    Watchers::now().any() || trace::has_collectors()
}

fn is_sampled(origin: Origin) -> bool {
    origin.samples().is_some()
}

/// Surrounds an allocation's slow path. `allocate` allocates from the heap that it is given.
#[inline(always)]
pub(super) fn allocate(
    thread: &mut ReentryGuard,
    origin: Origin,
    layout: Layout,
    allocate: impl Fn(&mut ReentryGuard, Origin) -> Option<Block>,
) -> Option<Block> {
    let block = match is_observed() {
        true => allocate_observed(thread, origin, layout, &allocate),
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
    layout: Layout,
    allocate: &dyn Fn(&mut ReentryGuard, Origin) -> Option<Block>,
) -> Option<Block> {
    let size = layout.size();
    let path = if size > SMALL_MAX { SlowPath::Allocate } else { SlowPath::Refill };
    let sampled = Sampler::of(cache_of(thread, origin))
        .pick(size)
        .and_then(|pick| Some((pick, twin_of(origin)?)));
    // A call that is here only because it is watched has not taken a slow path.
    let block = match sampled {
        Some((_, twin)) if path == SlowPath::Refill => allocate(thread, twin),
        Some((_, twin)) => timed(path, size, || allocate(thread, twin)),
        None => cached(thread, origin, layout)
            .or_else(|| timed(path, size, || allocate(thread, origin))),
    }?;
    let address = block.start.as_ptr() as usize;
    if let Some((pick, _)) = sampled {
        sys::keeping_errno(|| samples::remember(address, size, pick));
    }
    if Watchers::now().has(Watcher::EveryCall) {
        allocated(address, usable_size(address, size));
    }
    reclaim::note_visit(cache_of(thread, origin));
    Some(block)
}

/// The heap for the sampled blocks of `origin`.
#[inline(never)]
fn twin_of(origin: Origin) -> Option<Origin> {
    let of_system =
        || Some(Key { node: system::node()?, role: Role::GENERAL, policy: MemoryPolicy::Inherit });
    let key = origin.heap().map(|heap| heap.key).or_else(of_system)?;
    table::origin_for(start::started()?, &Key { role: key.role.sampling(origin.id()), ..key })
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
    free: impl FnOnce(),
) {
    if is_sampled(origin) {
        samples::forget(block);
    }
    if !is_observed()
        || !is_outermost
        || origin.heap().is_some_and(|heap| !heap.key.role.is_counted)
    {
        return free();
    }
    let sees_every_call = Watchers::now().has(Watcher::EveryCall);
    if sees_every_call {
        freed(block, size);
    }
    match size {
        // These may be here only because they are watched.
        ..=SMALL_MAX if sees_every_call || is_sampled(origin) => free(),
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
    if !is_observed() && !is_sampled(origin) {
        return resize();
    }
    // A block that grows is a new allocation. If it is picked, it has to move to the twin heap;
    // and whenever it moves, the allocation that follows must find the countdown as it was.
    let countdown = Sampler::of(thread.cache());
    let mark = countdown.mark();
    let pick = if new > old { countdown.pick(new) } else { None };
    let old_usable = usable_size(block, old);
    let may_stay = pick.is_none() || is_sampled(origin);
    let Some(start) = may_stay.then(|| timed(SlowPath::Resize, new, resize)).flatten() else {
        countdown.move_to(mark);
        return None;
    };
    let address = start.as_ptr() as usize;
    if is_sampled(origin) && new > old {
        samples::forget(block);
        pick.inspect(|&pick| sys::keeping_errno(|| samples::remember(address, new, pick)));
    } else if is_sampled(origin) {
        samples::shrink(block, new);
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
    result
}
