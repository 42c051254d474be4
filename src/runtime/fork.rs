//! Forks. The forking thread holds every lock across the call, so the child finds none taken.
//!
//! glibc takes locks of its own after the handlers, and allocates under two of them: that of the
//! list of streams, and that of the handlers. Those are dealt with before any of ours is taken.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use core::time::Duration;

use super::{services, threads};
use crate::base::debug;
use crate::heap::table;
use crate::observe::profile;
use crate::sys::{self, ForkPhase, Lock, sync, thread_slot};
use crate::thread_cache::{self, ReentryGuard};
use crate::toolkit::{arenas, huge_pages};
use crate::{process, reclaim};

/// Held during start-up, which a child could neither finish nor begin again.
pub(super) static STARTING: Lock<()> = Lock::new(());

/// Outer locks come first: each one's holder may be waiting for those after it.
const LOCK_ORDER: [unsafe fn(ForkPhase); 11] = [
    start_up,
    registrations,
    sys::lock_streams,
    observers,
    reclaim::on_fork,
    arenas::on_fork,
    process::on_fork,
    table::on_fork,
    huge_pages::on_fork,
    thread_cache::on_fork,
    debug::on_fork,
];

thread_slot!(HoldsLocks);

static FORKS: AtomicUsize = AtomicUsize::new(0);
static REGISTRATIONS: AtomicUsize = AtomicUsize::new(0);
const POLL: Duration = Duration::from_micros(100);

/// Runs at load, and again at start-up, since another library's constructor may allocate first.
pub(super) fn register() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, Relaxed) {
        sys::at_fork(before, in_parent, in_child);
    }
}

/// Runs `register`, which adds fork handlers, while no fork holds our locks.
#[cfg(any(feature = "preload", feature = "override-malloc"))]
pub(crate) fn between_forks<R>(register: impl FnOnce() -> R) -> R {
    while (REGISTRATIONS.fetch_add(1, SeqCst), FORKS.load(SeqCst)).1 > 0 {
        REGISTRATIONS.fetch_sub(1, SeqCst);
        sync::sleep(POLL);
    }
    let result = register();
    REGISTRATIONS.fetch_sub(1, SeqCst);
    result
}

unsafe fn registrations(phase: ForkPhase) {
    // Before glibc 2.36 a fork holds the handlers' lock throughout. A registration then waits for
    // this fork, and has not begun to allocate.
    const TIMEOUT: Duration = Duration::from_secs(1);
    match phase {
        ForkPhase::Before => {
            FORKS.fetch_add(1, SeqCst);
            let deadline = sys::now() + TIMEOUT;
            while REGISTRATIONS.load(SeqCst) > 0 && sys::now() < deadline {
                sync::sleep(POLL);
            }
        }
        ForkPhase::Parent => _ = FORKS.fetch_sub(1, SeqCst),
        ForkPhase::Child => [&FORKS, &REGISTRATIONS].iter().for_each(|it| it.store(0, SeqCst)),
    }
}

fn is_inside() -> bool {
    ReentryGuard::enter().is_none()
}

unsafe fn start_up(phase: ForkPhase) {
    // A factory that forks does so inside start-up, which its thread finishes on both sides.
    if !is_inside() {
        // SAFETY: the caller pairs the phases, and the thread is as much inside after as before.
        unsafe { phase.apply(&STARTING) }
    }
}

unsafe fn observers(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe {
        #[cfg(feature = "perfetto")]
        crate::observe::trace::timeline::on_fork(phase);
        profile::on_fork(phase);
    }
}

/// A program with one thread may fork in a signal handler, which may have interrupted the holder of
/// one of our locks. That holder lives on in the child, and no other thread can have one.
fn needs_locks() -> bool {
    let ours = sys::own_threads();
    match sys::thread_count() {
        Some(1) => false,
        Some(count) => count > 1 + ours || !is_inside(),
        None => thread_cache::threads::are_several() || !is_inside(),
    }
}

extern "C" fn before() {
    let needs_locks = needs_locks();
    if needs_locks {
        // SAFETY: taking locks is always sound.
        LOCK_ORDER.iter().for_each(|on_fork| unsafe { on_fork(ForkPhase::Before) });
    }
    HoldsLocks::set(needs_locks.into());
}

/// Releases the locks, and says whether any were held.
fn after(phase: ForkPhase) -> bool {
    let held = HoldsLocks::get() != 0;
    // SAFETY: libc calls one of the two handlers below after `before`, on the same thread.
    LOCK_ORDER.iter().rev().filter(|_| held).for_each(|on_fork| unsafe { on_fork(phase) });
    held
}

extern "C" fn in_parent() {
    after(ForkPhase::Parent);
}

extern "C" fn in_child() {
    let held_locks = after(ForkPhase::Child);
    threads::forget_others();
    // SAFETY: this is the child.
    unsafe { services::on_fork(ForkPhase::Child) };
    if let Some(_guard) = ReentryGuard::enter() {
        if !held_locks {
            // SAFETY: the phases are paired. Observers take their locks only behind the guard.
            [ForkPhase::Before, ForkPhase::Child]
                .into_iter()
                .for_each(|it| unsafe { observers(it) });
        }
        threads::start_ours();
    }
}
