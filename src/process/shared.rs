//! The one state that belongs to the whole process.

use super::{Config, ProcessState, slot};
use crate::base::debug::{self, Level};
use crate::process::registry::Registry;
use crate::sys::ForkPhase;
use crate::sys::sync::OnceLock;
use crate::toolkit::backend::Backend;

static STATE: OnceLock<ProcessState> = OnceLock::new();

/// Runs no user's code and allocates nothing. The first call wins.
fn create(config: &Config, is_system_allocator: bool) -> &'static ProcessState {
    STATE.get_or_init(|| {
        let config = config.with_environment();
        if config.log != Level::Silent {
            debug::set_level(config.log);
        }
        let mut state = ProcessState::new(config);
        (state.is_global, state.is_system_allocator) = (true, is_system_allocator);
        state
    })
}

/// The process-wide state, with every node decided. The first call's arguments win, and other
/// threads wait for it. Users' factories run inside it, and must not get here again by allocating.
#[cold]
pub(crate) fn start(config: &Config, is_system_allocator: bool) -> &'static ProcessState {
    let state = create(config, is_system_allocator);
    state.decision();
    state
}

/// The process-wide state, if anything has asked for it yet.
#[inline]
pub(crate) fn existing() -> Option<&'static ProcessState> {
    STATE.get()
}

/// Lets the global allocator start the process with its own settings, if it is nodalloc.
pub(crate) fn offer_start() {
    drop(core::hint::black_box(Box::new(0u8)));
}

fn backends() -> impl Iterator<Item = &'static dyn Backend> {
    STATE.get().into_iter().flat_map(ProcessState::built)
}

/// Whether `backend` is a node's own, which [`on_fork`] takes care of.
pub(crate) fn owns(backend: &dyn Backend) -> bool {
    backends().any(|own| core::ptr::addr_eq(own, backend))
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases. While `FILLING` is held, the back ends stay the same ones.
    unsafe { phase.around(&slot::FILLING, || backends().for_each(|it| it.on_fork(phase))) }
}

impl ProcessState {
    /// The process-wide state. It has the settings of the global allocator if that is nodalloc, or
    /// else the defaults; in both cases the `NODALLOC_` variables win.
    pub fn global() -> &'static Self {
        STATE.get().unwrap_or_else(|| {
            offer_start();
            create(&Config::new(), false)
        })
    }
}

impl Registry {
    /// The registry of [`ProcessState::global`]. If nodalloc is the global allocator, its first
    /// lookup is over: use [`Config::factories`] or [`register_factory!`](crate::register_factory).
    pub fn global() -> &'static Self {
        ProcessState::global().registry()
    }
}
