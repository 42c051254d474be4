//! Start-up, which happens in the first slow path.

use core::sync::atomic::Ordering::Relaxed;

use super::{fork, hardened, services};
use crate::heap::{PROCESS, Quota};
use crate::process::{self, Config, ProcessState};
use crate::reclaim;
use crate::sys;
use crate::sys::sync::{AtomicBool, OnceLock};
use crate::thread_cache;
use crate::topology;

/// Who is calling: the first caller's settings are the process's.
pub(crate) struct Caller {
    pub(crate) config: Config,
    /// Whether `malloc` is ours, so that there is no system allocator to fall back on.
    pub(crate) is_system_allocator: bool,
}

impl Caller {
    /// For calls that bring no settings of their own.
    pub(crate) const DEFAULT: &Self = &Self { config: Config::new(), is_system_allocator: false };
}

static STATE: OnceLock<&'static ProcessState> = OnceLock::new();
static IS_ALL_OURS: AtomicBool = AtomicBool::new(false);

/// The process's state. The caller is behind the re-entry guard.
#[inline]
pub(crate) fn state(caller: &Caller) -> &'static ProcessState {
    started().unwrap_or_else(|| start(caller))
}

#[inline]
pub(crate) fn started() -> Option<&'static ProcessState> {
    STATE.get().copied()
}

/// Whether it is settled that no node uses the system allocator.
#[inline]
pub(crate) fn is_all_ours() -> bool {
    IS_ALL_OURS.load(Relaxed)
}

/// The process's state, from outside the allocator. A `NumaAlloc` gets to start it first.
pub(crate) fn ensure() -> &'static ProcessState {
    started().unwrap_or_else(|| {
        drop(core::hint::black_box(Box::new(0u8)));
        thread_cache::with_reentry_guard(|| state(Caller::DEFAULT))
    })
}

#[cold]
fn start(caller: &Caller) -> &'static ProcessState {
    let is_system_allocator = caller.is_system_allocator || sys::OVERRIDES_MALLOC;
    fork::register();
    let _starting = fork::STARTING.lock();
    if let Some(state) = started() {
        return state;
    }
    let state = process::start(caller.config, is_system_allocator);
    let (config, machine) = (state.config(), state.topology());
    PROCESS.set_limit(config.limit.map(topology::resolve));
    let node_limit = config.node_limit.map(topology::resolve);
    for node in machine.nodes().iter() {
        Quota::of(node).set_limit(node_limit);
        thread_cache::budget_for_cpus(machine.cpu_count(node));
    }
    reclaim::store_soft_limit(config.soft_limit.map(topology::resolve));
    config.release_after.inspect(|&period| reclaim::set_period(period));
    thread_cache::prepare_threads(reclaim::wake_scavenger);
    sys::prepare_heavy_fence();
    IS_ALL_OURS.store(!state.any_base(), Relaxed);
    hardened::start(state);
    STATE.get_or_init(|| state);
    services::start(config);
    state
}
