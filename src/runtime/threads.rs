//! The program's threads as they start and exit, and the moments at which ours may start.
//!
//! Starting a thread takes locks of the C library and the loader, and an allocation's caller may
//! hold one. So ours start only at load, in a forked child, and where the program itself has just
//! started one.

use core::sync::atomic::Ordering::Relaxed;

use super::services;
use crate::heap::{system, table};
use crate::observe::profile;
use crate::reclaim;
use crate::sys::sync::OnceLock;
use crate::sys::{self, ExitHook, thread_slot};
use crate::thread_cache::{ReentryGuard, Retired, threads};

static EXIT_HOOK: OnceLock<Option<ExitHook>> = OnceLock::new();

thread_slot!(Stage);
const UNKNOWN: usize = 0;
const COUNTED: usize = 1;
const EXITED: usize = 2;

/// Runs once, at start-up.
pub(super) fn prepare() {
    EXIT_HOOK.get_or_init(|| ExitHook::new(on_exit));
}

/// Arranges for this thread's exit to be seen. The caller is behind the re-entry guard, and has
/// counted its start.
pub(crate) fn watch_exit() -> bool {
    let is_armed = EXIT_HOOK.get().and_then(Option::as_ref).is_some_and(ExitHook::arm);
    if is_armed {
        Stage::set(COUNTED)
    } else {
        threads::note_exit()
    }
    is_armed
}

/// Counts this thread, unless it is counted already. Returns whether its exit will be seen.
pub(crate) fn count_this() -> bool {
    match Stage::get() {
        UNKNOWN => {
            threads::note_start();
            watch_exit()
        }
        stage => stage == COUNTED,
    }
}

/// Follows a free by Rust code on a thread without a cache. The standard library frees a new
/// thread's start-up data before it runs any of the program's code, so the first is a safe point.
#[cold]
pub(super) fn note_rust_free() {
    if Stage::get() == UNKNOWN && count_this() {
        start_ours();
    }
}

/// Starts those of our threads that are missing. The caller is behind the re-entry guard, and
/// holds none of the C library's locks.
pub(crate) fn start_ours() {
    sys::keeping_errno(|| {
        services::start_threads();
        reclaim::start_scavenger();
        profile::start_hook_thread();
    });
}

extern "C" fn on_exit(_: *mut core::ffi::c_void) {
    if let Some(mut thread) = ReentryGuard::enter() {
        sys::abort_on_panic(|| thread.exit(retire));
    }
    Stage::set(EXITED);
    threads::note_exit();
    profile::note_thread_exit();
    reclaim::note_thread_exit();
}

fn retire(retired: Retired) {
    let (cache, heap) = (retired.cache(), table::get(retired.cache().heap));
    match heap {
        Some(heap) => _ = heap.remote_frees.fetch_add(cache.remote_frees.load(Relaxed), Relaxed),
        None => _ = system::charge(cache.credit.load(Relaxed), 0, || Some(())),
    }
    retired.destroy(|class, blocks| {
        // SAFETY: the blocks have left a bin of this heap and class.
        _ = heap.inspect(|heap| unsafe { heap.deallocate_idle(class, blocks) })
    });
}

/// For a forked child, where only this thread lives on.
pub(super) fn forget_others() {
    threads::forget_others(Stage::get() == COUNTED);
    sys::forget_own_threads();
    reclaim::forget_threads();
}
