//! What a program has to ask for: sampling, the report file, and the control socket.

#[cfg_attr(
    not(all(
        target_os = "linux",
        target_pointer_width = "64",
        not(any(nodalloc_portable, nodalloc_loom, miri))
    )),
    path = "no_control.rs"
)]
mod control;

use crate::base::settings::ProfileMode;
use crate::observe::profile;
use crate::observe::report::file;
use crate::process::Config;
use crate::sys::{self, ForkPhase};

/// Runs once, at the end of start-up, inside an allocation. It starts no thread.
pub(super) fn start(config: &Config) {
    config.profile_interval.into_iter().for_each(profile::set_interval);
    sys::keeping_errno(|| {
        if config.control {
            control::enable();
        }
        let path = config.report.map(|path| path.as_path());
        let reports = path.is_some_and(|path| file::arrange(path, config.report_every));
        if reports || config.profile != ProfileMode::Off {
            profile::start();
        }
    });
}

/// Starts the threads that are missing. It runs where the caller holds none of the C library's
/// locks: at load, in a forked child, and as the program starts a thread.
pub(super) fn start_threads() {
    file::keep_writing();
    control::start_thread();
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    if phase == ForkPhase::Child {
        // SAFETY: a child has one thread, and reports do not fork, so it is not writing one.
        unsafe { file::after_fork_in_child() };
        control::forget_threads();
    }
}
