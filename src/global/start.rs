//! Start-up, which happens in the first slow path, and forks.

use core::sync::atomic::Ordering::Relaxed;

use super::{hardened, watched};
use crate::heap::{Account, PROCESS, table};
use crate::process::{self, Config, ProcessState};
use crate::sys::sync::{AtomicBool, OnceLock};
use crate::sys::{self, ForkPhase};
use crate::{cache, debug, reclaim, topology};

/// Who is calling: the first caller's settings are the process's.
pub(super) struct Caller {
    pub(super) config: Config,
    /// Whether `malloc` is ours, so that there is no system allocator to fall back on.
    pub(super) is_system_allocator: bool,
}

impl Caller {
    /// For calls that bring no settings of their own.
    pub(super) const DEFAULT: &Self = &Self { config: Config::new(), is_system_allocator: false };
}

static STATE: OnceLock<&'static ProcessState> = OnceLock::new();
static IS_ALL_OURS: AtomicBool = AtomicBool::new(false);

/// The process's state. The caller is behind the re-entry guard.
#[inline]
pub(super) fn state(caller: &Caller) -> &'static ProcessState {
    started().unwrap_or_else(|| start(caller))
}

#[inline]
pub(super) fn started() -> Option<&'static ProcessState> {
    STATE.get().copied()
}

/// Whether it is settled that no node uses the system allocator.
#[inline]
pub(super) fn is_all_ours() -> bool {
    IS_ALL_OURS.load(Relaxed)
}

/// The process's state, from outside the allocator. A `NumaAlloc` gets to start it first.
pub(super) fn ensure() -> &'static ProcessState {
    started().unwrap_or_else(|| {
        drop(core::hint::black_box(Box::new(0u8)));
        cache::guarded(|| state(Caller::DEFAULT))
    })
}

#[cold]
fn start(caller: &Caller) -> &'static ProcessState {
    let is_system_allocator = caller.is_system_allocator || sys::OVERRIDES_MALLOC;
    let state = process::start(caller.config, is_system_allocator);
    let mut is_first = false;
    STATE.get_or_init(|| {
        let (config, machine) = (state.config(), state.topology());
        PROCESS.set_limit(config.limit.map(topology::resolve));
        let node_limit = config.node_limit.map(topology::resolve);
        for node in machine.nodes().iter() {
            Account::of(node).set_limit(node_limit);
            cache::budget_for_cpus(machine.cpu_count(node));
        }
        reclaim::store_soft_limit(config.soft_limit.map(topology::resolve));
        config.release_after.inspect(|&period| reclaim::set_period(period));
        cache::prepare_threads(reclaim::wake_scavenger);
        sys::prepare_heavy_fence();
        sys::at_fork(before_fork, in_parent, in_child);
        IS_ALL_OURS.store(!state.any_base(), Relaxed);
        hardened::start(state);
        is_first = true;
        state
    });
    if is_first {
        watched::start(state.config());
    }
    state
}

/// Outer locks come first: each one's holder may be waiting for those after it.
const LOCK_ORDER: [unsafe fn(ForkPhase); 5] =
    [watched::on_fork, reclaim::on_fork, cache::on_fork, table::on_fork, debug::on_fork];

extern "C" fn before_fork() {
    // SAFETY: taking locks is always sound.
    LOCK_ORDER.iter().for_each(|on_fork| unsafe { on_fork(ForkPhase::Before) });
}

fn after_fork(phase: ForkPhase) {
    // SAFETY: libc calls one of the two handlers below after `before_fork`, on the same thread.
    LOCK_ORDER.iter().rev().for_each(|on_fork| unsafe { on_fork(phase) });
}

extern "C" fn in_parent() {
    after_fork(ForkPhase::Parent);
}

extern "C" fn in_child() {
    after_fork(ForkPhase::Child);
}
