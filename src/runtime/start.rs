//! Start-up. It happens at load, or in the first slow path if that comes earlier.

use core::sync::atomic::Ordering::*;

use super::{fork, services, threads};
use crate::process::{self, Config, ProcessState};
use crate::sys::sync::{AtomicBool, AtomicU32};
use crate::thread_cache::{ReentryGuard, with_reentry_guard};
use crate::{reclaim, sys};

/// Who is calling: the first caller's settings are the process's.
pub(crate) struct Caller {
    pub(crate) config: Config,
    /// Whether the call is one of the `malloc` family, so that there is no system allocator.
    pub(crate) is_c: bool,
}

impl Caller {
    /// For calls that bring no settings of their own.
    pub(crate) const DEFAULT: &Self = &Self { config: Config::new(), is_c: false };
}

const NOT_STARTED: u32 = 0;
const SOME_BASE: u32 = 1;
const ALL_OURS: u32 = 2;
static STAGE: AtomicU32 = AtomicU32::new(NOT_STARTED);

#[inline]
pub(crate) fn started() -> Option<&'static ProcessState> {
    (STAGE.load(Acquire) != NOT_STARTED).then(process::existing)?
}

/// Whether it is settled that no node uses the system allocator.
#[inline]
pub(crate) fn is_all_ours() -> bool {
    STAGE.load(Relaxed) == ALL_OURS
}

/// The process's state. The caller is behind the re-entry guard.
#[inline]
pub(super) fn state(caller: &Caller) -> &'static ProcessState {
    started().unwrap_or_else(|| start(caller))
}

/// The process's state, from outside a slow path. A `NumaAlloc` has settings, so it gets to go first.
pub(crate) fn ensure(caller: &Caller) -> &'static ProcessState {
    started().unwrap_or_else(|| {
        // Where `malloc` is ours and Rust's allocator is not, the offer leads back here.
        static IS_OFFERED: AtomicBool = AtomicBool::new(false);
        if !(caller.is_c && IS_OFFERED.swap(true, Relaxed)) {
            process::offer_start();
        }
        with_reentry_guard(|| sys::keeping_errno(|| state(caller)))
    })
}

/// As [`ensure`], unless this call comes from inside start-up.
#[cold]
pub(crate) fn ensure_if_outside(caller: &Caller) {
    if ReentryGuard::enter().is_some() {
        ensure(caller);
    }
}

sys::at_load!(at_load);

/// Nothing starts here unless nodalloc is the global allocator or `malloc`.
extern "C" fn at_load() {
    fork::register();
    process::offer_start();
    if started().is_some() {
        with_reentry_guard(threads::start_ours);
    }
}

#[cold]
#[inline(never)]
fn start(caller: &Caller) -> &'static ProcessState {
    fork::register();
    let _starting = fork::STARTING.lock();
    if let Some(state) = started() {
        return state;
    }
    let state = process::start(&caller.config, caller.is_c || sys::OVERRIDES_MALLOC);
    reclaim::apply_settings(state.config());
    threads::prepare();
    sys::prepare_heavy_fence();
    STAGE.store(if state.any_base() { SOME_BASE } else { ALL_OURS }, Release);
    services::start(state.config());
    state
}
