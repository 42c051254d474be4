//! All heaps of the process. Looking one up takes no lock.

use core::ptr;
use core::sync::atomic::Ordering::*;

use allocator_api2::boxed::Box;

use super::central::CentralCache;
use super::page_heap::{PageHeap, Setup};
use super::{Heap, Key, Origin, Role, Shard, system, windows};
use crate::base::debug::Name;
use crate::base::quota::Quotas;
use crate::base::settings::{HugePages, ProfileMode};
use crate::base::units::NodeId;
use crate::process::{self, ProcessState};
use crate::sys::sync::{AtomicPtr, AtomicUsize};
use crate::sys::{self, ForkPhase, Lock, MemoryPolicy, Pages};
use crate::thread_cache::HeapId;
use crate::toolkit::backend::Backend;
use crate::toolkit::bfc::Bfc;
use crate::toolkit::source::Mapped;

/// A node has at most five heaps, or ten while sampling; each set to interleave over has one.
const MOST_HEAPS: usize = 8191;

static HEAPS: [AtomicPtr<Heap>; MOST_HEAPS + 1] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
static COUNT: AtomicUsize = AtomicUsize::new(0);
static ADDING: Lock<()> = Lock::new(());

#[inline]
pub(crate) fn get(id: HeapId) -> Option<&'static Heap> {
    // SAFETY: the table holds null or leaked heaps.
    unsafe { HEAPS.get(id.0 as usize)?.load(Acquire).as_ref() }
}

pub(crate) fn all() -> impl Iterator<Item = &'static Heap> + Clone {
    (1..=COUNT.load(Acquire)).filter_map(|id| get(HeapId(id as u16)))
}

/// The shards of all heaps.
pub(crate) fn shards() -> impl Iterator<Item = &'static Shard> {
    all().flat_map(|heap| heap.pages.shards())
}

#[inline]
fn find(key: &Key) -> Option<&'static Heap> {
    all().find(|heap| heap.key == *key)
}

/// The heap for `key`, built by its node's factory if it is new. The caller holds no lock and is
/// behind the re-entry guard. A node whose choice is `base` has heaps only for sampled blocks.
#[inline]
pub(crate) fn origin_for(state: &'static ProcessState, key: &Key) -> Option<Origin> {
    if state.uses_base(key.node) && key.role.samples.is_none() {
        system::serve(key.node);
        return Some(Origin::System);
    }
    find(key).or_else(|| with_stack(|| build(state, key))).map(Origin::Heap)
}

/// Building a heap takes several KiB of stack. The first is built at load, where there is plenty.
#[cold]
fn with_stack(build: impl FnOnce() -> Option<&'static Heap>) -> Option<&'static Heap> {
    if all().next().is_none() { build() } else { sys::on_large_stack(build)? }
}

#[cold]
#[inline(never)]
fn build(state: &'static ProcessState, key: &Key) -> Option<&'static Heap> {
    // A hardened heap's free memory is zero, and users of the node's allocator wipe nothing.
    let is_shared = !cfg!(feature = "hardened") && key.role == Role::GENERAL;
    let backend = if state.uses_base(key.node) {
        return add_plain(key);
    } else if is_shared && key.policy == state.own_policy(key.node) {
        state.backend(key.node)?
    } else {
        state.build(key.node, key.policy)?.leak()
    };
    let config = state.config();
    // A user's back end, or a record of every allocation, has to see huge blocks too.
    let may_map = state.uses_only_builtins() && config.profile != ProfileMode::Track;
    let mapped = || Box::try_new_in(Mapped::with(key.policy, config.huge_pages, false), Pages).ok();
    let setup = Setup {
        backend,
        mappings: may_map.then(mapped).flatten().map(|it| &*Box::leak(it)),
        quotas: Quotas::of(key.counted_node()),
        asks_for_huge_pages: config.huge_pages == HugePages::Auto,
        releases: config.release_after.is_some(),
    };
    add(key, state.factory_name(key.node), setup)
}

/// The heap for allocations from inside the allocator. It runs no user's code.
pub(crate) fn internal() -> Option<&'static Heap> {
    const KEY: Key =
        Key { node: NodeId::new(0), role: Role::INTERNAL, policy: MemoryPolicy::Inherit };
    find(&KEY).or_else(|| with_stack(|| add_plain(&KEY)))
}

#[cold]
#[inline(never)]
fn plain_backend() -> Option<&'static dyn Backend> {
    let source = Mapped::for_heap(MemoryPolicy::Inherit, HugePages::Never);
    let bfc = Bfc::builder().name("internal").source(source).build().ok()?;
    Some(Box::leak(Box::try_new_in(bfc, Pages).ok()?))
}

fn add_plain(key: &Key) -> Option<&'static Heap> {
    let quotas =
        if key.role.is_counted { Quotas::of(key.counted_node()) } else { Quotas::unlimited() };
    let setup = Setup {
        backend: plain_backend()?,
        mappings: None,
        quotas,
        asks_for_huge_pages: false,
        releases: false,
    };
    add(key, Name::new("bfc"), setup)
}

/// Adds a heap, unless another thread just has. The loser's back end stays, empty.
#[inline(never)]
fn add(key: &Key, factory: Name, setup: Setup) -> Option<&'static Heap> {
    let (is_placeable, remote_frees) = Default::default();
    let (pages, central) = (PageHeap::new(setup, &key.policy), CentralCache::new());
    let heap = Heap {
        key: *key,
        node: key.counted_node(),
        factory,
        is_placeable,
        pages,
        central,
        remote_frees,
    };
    let mut heap = Box::try_new_in(heap, Pages).ok()?;
    let _adding = ADDING.lock();
    find(key).or_else(|| {
        let id = COUNT.load(Relaxed) + 1;
        let link = HEAPS.get(id)?;
        heap.pages.set_id(HeapId(id as u16));
        let heap: &Heap = Box::leak(heap);
        link.store(ptr::from_ref(heap).cast_mut(), Release);
        COUNT.store(id, Release);
        Some(heap)
    })
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    let backend_of = |heap: &Heap| {
        let backend = heap.pages.backend;
        if !process::owns(backend) {
            // SAFETY: the caller pairs the phases. While `ADDING` is held the table does not
            // change, so each back end is visited once before the fork and once after it.
            unsafe { backend.on_fork(phase) }
        }
    };
    // A back end may wait for a callback that needs the internal heap, or has yet to create it.
    let early = all().filter(|heap| heap.key.role != Role::INTERNAL);
    early.clone().for_each(backend_of);
    // SAFETY: the caller pairs the phases.
    unsafe {
        phase.around(&ADDING, || {
            let late = all().filter(|heap| !early.clone().any(|other| ptr::eq(other, *heap)));
            late.for_each(backend_of);
            for heap in all() {
                heap.central.on_fork(phase);
                heap.pages.on_fork(phase);
            }
            windows::on_fork(phase);
            super::moved::on_fork(phase);
        });
    }
}
