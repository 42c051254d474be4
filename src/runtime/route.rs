//! Which heap serves a request.
//!
//! A node has two: one bound to it, for threads that are confined to it, and one that fills by
//! first touch, for threads that the kernel may move and for huge blocks, which several nodes'
//! threads tend to initialise. A machine with one node has one heap.
//!
//! A thread's affinity and memory policy matter only to pages that are new, so the kernel is asked
//! about them only when the thread takes some.

use core::alloc::Layout;
use core::sync::atomic::Ordering::Relaxed;

use super::threads;
use crate::base::settings::NumaMode;
use crate::base::units::NodeId;
use crate::heap::{HUGE_BLOCK, Key, Origin, Role, table};
use crate::process::ProcessState;
use crate::sys::{self, MemoryPolicy, thread_slot};
use crate::thread_cache::{self, HeapId, OwnedCache, ReentryGuard, SMALL_MAX};

thread_slot!(HasTakenNewPages);

/// Where a caller wants its memory.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, u8)]
pub(crate) enum Target {
    /// Where the thread's placement says, or else on its node.
    Ambient,
    /// On the thread's node.
    Local,
    Heap(HeapId),
}

impl Target {
    /// The thread's cache for this target, as far as that is known without a slow path.
    #[inline(always)]
    pub(super) fn cache(self) -> Option<OwnedCache> {
        let current = thread_cache::current();
        match self {
            Self::Ambient => Some(current),
            Self::Local => (!current.placed.load(Relaxed)).then_some(current),
            Self::Heap(heap) => current.remember(heap),
        }
    }
}

pub(super) fn note_new_pages() {
    HasTakenNewPages::set(1);
}

/// Where a request goes. On the way, the thread's current cache follows its node.
#[inline]
pub(crate) fn origin_for(
    thread: &mut ReentryGuard,
    state: &'static ProcessState,
    target: Target,
    layout: Layout,
) -> Option<Origin> {
    let current = thread.cache().and_then(|cache| Origin::with_id(cache.heap));
    let is_placed = thread.own().placed.load(Relaxed);
    match (target, current) {
        (Target::Heap(heap), Some(_)) => Origin::with_id(heap),
        (Target::Ambient, Some(_)) if is_placed => current,
        (_, Some(_)) if !is_placed && !state.places_memory() => current,
        _ => follow_thread(thread, state, target, current.filter(|_| !is_placed), layout),
    }
}

#[inline(never)]
fn follow_thread(
    thread: &mut ReentryGuard,
    state: &'static ProcessState,
    target: Target,
    last: Option<Origin>,
    layout: Layout,
) -> Option<Origin> {
    let home = home(state, last, layout)?;
    if thread.is_new() && threads::count_this() {
        thread.adopt_first(home.id());
    } else if last.is_some()
        && let Some(cache) = thread.cache_for(home.id())
    {
        cache.placed.store(false, Relaxed);
        thread.switch_to(cache);
    }
    match (target, home.heap().map(|heap| &heap.key)) {
        (Target::Heap(heap), _) => Origin::with_id(heap),
        (_, Some(&Key { node, policy: MemoryPolicy::Preferred(_), .. }))
            if layout.size() >= HUGE_BLOCK =>
        {
            origin(state, node, Role::GENERAL, MemoryPolicy::Inherit)
        }
        _ => Some(home),
    }
}

#[inline(never)]
fn origin(
    state: &'static ProcessState,
    node: NodeId,
    role: Role,
    policy: MemoryPolicy,
) -> Option<Origin> {
    table::origin_for(state, &Key { node, role, policy })
}

/// The general heap for where this thread is now. `last` is the one that it has been using.
pub(crate) fn home(
    state: &'static ProcessState,
    last: Option<Origin>,
    layout: Layout,
) -> Option<Origin> {
    let topology = state.topology();
    let mode = if state.places_memory() { state.config().numa } else { NumaMode::Off };
    if matches!(mode, NumaMode::Off | NumaMode::Interleave) {
        return last.or_else(|| {
            let nodes = topology.memory_nodes();
            let spread = (mode == NumaMode::Interleave).then_some(MemoryPolicy::Interleave(nodes));
            origin(state, nodes.iter().next()?, Role::GENERAL, spread.unwrap_or_default())
        });
    }
    let node = topology.home_node();
    if state.uses_base(node) {
        return origin(state, node, Role::GENERAL, MemoryPolicy::Inherit);
    }
    if let Some(heap) = last.and_then(Origin::heap).filter(|heap| heap.key.node == node)
        && HasTakenNewPages::get() == 0
        && !(layout.size() > SMALL_MAX && heap.pages.is_exhausted(layout))
    {
        return last;
    }
    HasTakenNewPages::set(0);
    if sys::inherits_policy() {
        return origin(state, node, Role::UNPLACED, MemoryPolicy::Inherit);
    }
    let is_confined = mode == NumaMode::Local && topology.thread_is_confined_to(node);
    origin(
        state,
        node,
        Role::GENERAL,
        if is_confined { MemoryPolicy::Preferred(node) } else { MemoryPolicy::Inherit },
    )
}
