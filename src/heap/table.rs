//! All heaps of the process. Looking one up takes no lock.

use core::ptr;
use core::sync::atomic::Ordering::*;

use allocator_api2::boxed::Box;

use super::depot::CentralCache;
use super::node_heap::{Heap, Key, Role};
use super::spills::Spills;
use super::store::Store;
use super::system::NoBackend;
use super::windows;
use crate::base::debug::Name;
use crate::base::quota::Quotas;
use crate::base::settings::HugePages;
use crate::base::units::NodeId;
use crate::process::{self, ProcessState};
use crate::sys::sync::{AtomicPtr, AtomicUsize};
use crate::sys::{ForkPhase, Lock, MemoryPolicy, Pages};
use crate::thread_cache::HeapId;
use crate::toolkit::backend::Backend;
use crate::toolkit::bfc::Bfc;
use crate::toolkit::source::Mapped;
use crate::topology::Topology;

/// A node has at most five heaps, or ten while sampling; each set to interleave over has one.
pub(crate) const MOST_HEAPS: usize = 8191;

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

fn find(key: &Key) -> Option<&'static Heap> {
    all().find(|heap| heap.key == *key)
}

/// The heap that stands for the system allocator, once a node has used it.
pub(crate) fn system() -> Option<&'static Heap> {
    all().find(|heap| heap.key.role == Role::System)
}

/// The heap for `key`, built by its node's factory if it is new. The caller holds no lock and is
/// behind the re-entry guard. A node whose choice is `base` has only the system heap.
pub(crate) fn heap_for(state: &'static ProcessState, key: Key) -> Option<&'static Heap> {
    if state.uses_base(key.node) && !matches!(key.role, Role::Sampled(_)) {
        return system_heap(key.node);
    }
    find(&key).or_else(|| {
        let factory = state.factory_name(key.node);
        // A hardened heap's free memory is zero, and users of the node's allocator wipe nothing.
        let is_shared = !cfg!(feature = "hardened");
        if state.uses_base(key.node) {
            add_plain(key)
        } else if is_shared && key.role == Role::General && key.policy == state.own_policy(key.node)
        {
            let backend = state.backend(key.node)?;
            add(key, factory, || backend)
        } else {
            let backend = state.build(key.node, key.policy)?;
            add(key, factory, || backend.leak())
        }
    })
}

fn system_heap(node: NodeId) -> Option<&'static Heap> {
    let key = Key { node, role: Role::System, policy: MemoryPolicy::Inherit };
    system().or_else(|| add(key, Name::new("base"), || &NoBackend))
}

/// The heap for allocations from inside the allocator. It runs no user's code.
pub(crate) fn internal() -> Option<&'static Heap> {
    let key = Key { node: NodeId::new(0), role: Role::Internal, policy: MemoryPolicy::Inherit };
    find(&key).or_else(|| add_plain(key))
}

fn add_plain(key: Key) -> Option<&'static Heap> {
    let source = Mapped::for_heap(key.policy, HugePages::Never);
    let bfc = Bfc::builder().name("internal").source(source).build().ok()?;
    let bfc = Box::try_new_in(bfc, Pages).ok()?;
    add(key, Name::new("bfc"), || Box::leak(bfc))
}

/// Adds a heap, unless another thread just has. An unused back end is dropped outside the lock.
fn add(
    key: Key,
    factory: Name,
    backend: impl FnOnce() -> &'static dyn Backend,
) -> Option<&'static Heap> {
    let node = match (key.role, key.policy) {
        (Role::Sampled(of), _) => get(of)?.node,
        (Role::Internal | Role::FirstTouch, _) | (_, MemoryPolicy::Interleave(_)) => None,
        _ => Some(key.node),
    };
    let quotas = match key.role {
        Role::Internal => Quotas::unlimited(),
        _ => Quotas::of(node),
    };
    let cpus = match key.role {
        Role::General | Role::FirstTouch => Topology::current().cpu_count(key.node),
        _ => 1,
    };
    let _adding = ADDING.lock();
    if let Some(heap) = if key.role == Role::System { system() } else { find(&key) } {
        return Some(heap);
    }
    let id = COUNT.load(Relaxed) + 1;
    let link = HEAPS.get(id)?;
    let depot = CentralCache::new(
        Store::new(HeapId(id as u16), backend(), quotas, Spills::new(&key.policy)),
        cpus,
    )?;
    let (is_placeable, remote_frees) = Default::default();
    let heap = Heap { key, node, factory, is_placeable, remote_frees, depot };
    let heap: &Heap = Box::leak(Box::try_new_in(heap, Pages).ok()?);
    link.store(ptr::from_ref(heap).cast_mut(), Release);
    COUNT.store(id, Release);
    Some(heap)
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    let backend_of = |heap: &Heap| {
        let backend = heap.store().backend;
        if !process::owns(backend) {
            // SAFETY: the caller's promise. While `ADDING` is held the table does not change, so
            // each back end is visited once before the fork and once after it.
            unsafe { backend.on_fork(phase) }
        }
    };
    // A back end may wait for a callback that needs the internal heap, or has yet to create it.
    let early = all().filter(|heap| heap.key.role != Role::Internal);
    early.clone().for_each(backend_of);
    // SAFETY: the caller's promise.
    unsafe {
        phase.around(&ADDING, || {
            let late = all().filter(|heap| !early.clone().any(|other| ptr::eq(other, *heap)));
            late.for_each(backend_of);
            all().for_each(|heap| heap.depot.on_fork(phase));
            windows::on_fork(phase);
        });
    }
}
