//! Which heap serves a request.
//!
//! A node has three: one bound to it, for threads that are confined to it; one that fills by first
//! touch, for threads that the kernel may move; and one for wide blocks, which several nodes'
//! threads tend to initialise. A machine with one node has one heap.

use core::sync::atomic::Ordering::Relaxed;

use crate::base::settings::NumaMode;
use crate::heap::{Heap, Key, Role, table};
use crate::process::ProcessState;
use crate::sys::MemoryPolicy;
use crate::thread_cache::{OwnedCache, ReentryGuard, SMALL_MAX, Upstream};

/// Blocks of this size and more are left to first touch, unless a placement says otherwise.
const WIDE: usize = 32 << 20;
/// A thread that is not confined asks the kernel again after so many slow paths for small blocks.
const MISSES_PER_AFFINITY_CHECK: u64 = 4;

/// Where a caller wants its memory.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// Where the thread's placement says, or else on its node.
    Ambient,
    /// On the thread's node.
    Local,
    Heap(&'static Heap),
}

/// The heap for a request of `size` bytes. On the way, the thread's current cache follows its node.
#[inline]
pub(crate) fn heap_for(
    thread: &mut ReentryGuard,
    state: &'static ProcessState,
    target: Target,
    size: usize,
) -> Option<&'static Heap> {
    let current = thread.cache().and_then(|cache| Some((cache, table::get(cache.heap)?)));
    let is_placed = current.is_some_and(|(cache, _)| cache.placed.load(Relaxed));
    match (target, current) {
        (Target::Heap(heap), Some(_)) => return Some(heap),
        (Target::Ambient, Some((_, heap))) if is_placed => return Some(heap),
        (_, Some((_, heap))) if !is_placed && !state.places_memory() => return Some(heap),
        _ => {}
    }
    let home = home(state, current.filter(|_| !is_placed), size)?;
    if !is_placed && let Some(cache) = thread.cache_for(home.id(), home.meta()) {
        cache.placed.store(false, Relaxed);
        thread.switch_to(cache);
    }
    match target {
        Target::Heap(heap) => Some(heap),
        _ if size >= WIDE && state.places_memory() && home.node.is_some() => {
            let key = Key { node: home.key.node, role: Role::Wide, policy: MemoryPolicy::Inherit };
            table::heap_for(state, key)
        }
        _ => Some(home),
    }
}

/// The general heap for where this thread is now. `last` is the one that it has been using.
pub(crate) fn home(
    state: &'static ProcessState,
    last: Option<(OwnedCache, &'static Heap)>,
    size: usize,
) -> Option<&'static Heap> {
    let topology = state.topology();
    let general = |node, policy| table::heap_for(state, Key { node, role: Role::General, policy });
    let mode = if state.places_memory() { state.config().numa } else { NumaMode::Off };
    if matches!(mode, NumaMode::Off | NumaMode::Interleave) {
        return last.map(|(_, heap)| heap).or_else(|| {
            let nodes = topology.memory_nodes();
            let spread = (mode == NumaMode::Interleave).then_some(MemoryPolicy::Interleave(nodes));
            general(nodes.iter().next()?, spread.unwrap_or_default())
        });
    }
    let node = topology.home_node();
    if let Some((cache, heap)) = last.filter(|(_, heap)| heap.key.node == node) {
        let misses = cache.misses.load(Relaxed) + 1;
        cache.misses.store(misses, Relaxed);
        let may_be_confined_now = mode == NumaMode::Local
            && heap.key.policy == MemoryPolicy::Inherit
            && heap.key.role == Role::General
            && (size > SMALL_MAX || misses.is_multiple_of(MISSES_PER_AFFINITY_CHECK));
        if !may_be_confined_now {
            return Some(heap);
        }
    }
    let is_confined = mode == NumaMode::Local && topology.thread_is_confined_to(node);
    general(node, if is_confined { MemoryPolicy::Preferred(node) } else { MemoryPolicy::Inherit })
}
