//! Keeps other threads out of users' back ends across a fork, since those may have locks that
//! their `on_fork` leaves alone.
//!
//! One gate serves them all, and closes only when no other thread is inside. So back ends can call
//! each other without finding it shut.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use crate::sys::{self, ForkPhase, Lock, sync};
use crate::toolkit::arena::{Wrapper, forward_backend};
use crate::toolkit::backend::Backend;
use crate::toolkit::threads::Threads;

/// A thread that stays inside for this long is waiting for the forking one, so the fork goes ahead.
const FORK_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a fork looks whether the others have left.
const POLL: Duration = Duration::from_micros(50);
/// How long a call stands back for a waiting fork, which busy threads would otherwise starve.
const BACK_OFF: Duration = Duration::from_millis(2);
const NOBODY: usize = 0;

/// The gate is closed while a fork holds this lock.
static INSIDE: Lock<Threads> = Lock::new(Threads::NONE);
static IS_WANTED: AtomicBool = AtomicBool::new(false);
/// The thread that has closed the gate, and for how many back ends.
static FORKER: AtomicUsize = AtomicUsize::new(NOBODY);
static CLOSINGS: AtomicUsize = AtomicUsize::new(0);

/// A back end behind the gate.
pub(super) struct Gated<B>(pub B);

// SAFETY: the back end never changes, and its blocks are passed on as they are.
unsafe impl<B: Backend> Wrapper for Gated<B> {
    type Inner = B;

    fn enter<T>(&self, call: impl FnOnce(&B) -> T) -> T {
        let _visit = (!is_forker()).then(Visit::begin);
        call(&self.0)
    }

    unsafe fn around_fork(&self, phase: ForkPhase, call: impl FnOnce()) {
        if phase == ForkPhase::Before {
            if !is_forker() {
                close();
            }
            CLOSINGS.fetch_add(1, Relaxed);
        }
        call();
        if phase != ForkPhase::Before && CLOSINGS.fetch_sub(1, Relaxed) == 1 {
            FORKER.store(NOBODY, Relaxed);
            IS_WANTED.store(false, Relaxed);
            // SAFETY: the caller pairs the phases, and `close` took the lock without a guard.
            let mut inside = unsafe { INSIDE.make_guard_unchecked() };
            if phase == ForkPhase::Child {
                *inside = Threads::NONE;
            }
        }
    }
}

forward_backend!([B: Backend] Gated<B>);

fn is_forker() -> bool {
    FORKER.load(Relaxed) == sys::thread_token()
}

fn close() {
    let deadline = sys::now() + FORK_TIMEOUT;
    let mut inside = INSIDE.lock();
    while inside.others() && sys::now() < deadline {
        IS_WANTED.store(true, Relaxed);
        lock_api::MutexGuard::unlocked(&mut inside, || sync::sleep(POLL));
    }
    core::mem::forget(inside);
    FORKER.store(sys::thread_token(), Relaxed);
}

/// This thread's stay inside the gate.
struct Visit;

impl Visit {
    fn begin() -> Self {
        if IS_WANTED.load(Relaxed) {
            sync::sleep(BACK_OFF);
        }
        INSIDE.lock().enter();
        Self
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        INSIDE.lock().leave();
    }
}
