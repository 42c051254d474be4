//! A mutex that costs no atomic read-modify-write while one thread has it to itself.
//!
//! 1. A thread that takes the plain lock many times in a row becomes the bias owner. From then on it
//!    enters by setting `inside` and seeing that it is still the owner.
//! 2. Any other thread takes the plain lock, revokes the bias, and sleeps until `inside` is clear. Its
//!    heavy fence pairs with the owner's light one, so one of the two sees the other's store.
//! 3. The owner leaves by clearing `inside`, and wakes that thread if the bias is gone. The same
//!    fences see to it that the sleeper finds `inside` clear or is woken.
//! 4. Only one thread ever gets the bias. So only it writes `inside`, however late it learns that the
//!    bias was revoked.
//! 5. Each revocation doubles the run that earns the bias again, so the fences stay rare.
//!
//! Handing an arena to another core moves many cache lines. So where threads keep colliding, the
//! loser backs off for a few microseconds, and the holder gets a run of operations.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::*};
use core::time::Duration;

use lock_api::RawMutex;

use super::counting::count_acquisition;
use super::lock::{ForkPhase, RawLock};
use super::{sync, thread_token};

const FIRST_RUN: u32 = 1 << 10;
const MOST_DOUBLINGS: u32 = 8;
/// A thread that collides backs off for at most two to this power of pauses.
const MOST_BACK_OFF: u32 = 8;
const NOBODY: usize = 0;

pub(crate) type Lock<T> = lock_api::Mutex<RawBiased, T>;
pub(crate) type Guard<'a, T> = lock_api::MutexGuard<'a, RawBiased, T>;

const UNASKED: u32 = 0;
const WORKING: u32 = 1;
const MISSING: u32 = 2;
static FENCES: sync::AtomicU32 = sync::AtomicU32::new(UNASKED);

/// A new lock. The first asks the kernel for fences, which takes milliseconds if there are threads.
pub(crate) fn lock<const RUN: u32, T>(value: T) -> lock_api::Mutex<RawBiased<RUN>, T> {
    if FENCES.load(Relaxed) == UNASKED {
        FENCES.store(if sync::heavy_fence() { WORKING } else { MISSING }, Relaxed);
    }
    lock_api::Mutex::new(value)
}

/// Takes `lock` or releases it. Even the bias owner takes the plain lock here: otherwise a thread
/// that waits for it would hold that across the fork, and the child would find it held for ever.
/// Several heaps can share an arena, so calls nest. The last in the child runs `repair` first.
///
/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork<T>(phase: ForkPhase, lock: &Lock<T>, repair: impl FnOnce(&mut T)) {
    // SAFETY: the raw lock is only taken here, or released as it was taken.
    let (raw, thread) = (unsafe { lock.raw() }, thread_token());
    if phase == ForkPhase::Before {
        if raw.forker.load(Relaxed) != thread {
            raw.lock_plain(thread);
            raw.forker.store(thread, Relaxed);
        }
        raw.forks.fetch_add(1, Relaxed);
    } else if raw.forks.fetch_sub(1, Relaxed) == 1 {
        raw.forker.store(NOBODY, Relaxed);
        // SAFETY: the first `Before` took the lock without a guard.
        let mut guard = unsafe { lock.make_guard_unchecked() };
        if phase == ForkPhase::Child {
            repair(&mut guard);
        }
    }
}

pub(crate) struct RawBiased<const RUN: u32 = FIRST_RUN> {
    plain: RawLock,
    owner: sync::AtomicUsize,
    inside: sync::AtomicU32,
    /// How the holder came in. Only a holder writes this and the fields below.
    holds_plain: AtomicBool,
    candidate: AtomicUsize,
    latest: AtomicUsize,
    run: AtomicU32,
    doublings: AtomicU32,
    /// Rises when a thread takes over after a collision, and falls when one does without.
    back_off: AtomicU32,
    /// The thread that holds the lock for a fork, and how many times over.
    forker: AtomicUsize,
    forks: AtomicU32,
}

// SAFETY: the plain lock excludes all threads but the bias owner, and rule 2 excludes that one.
unsafe impl<const RUN: u32> RawMutex for RawBiased<RUN> {
    const INIT: Self = Self {
        plain: RawLock::INIT,
        owner: sync::AtomicUsize::new(NOBODY),
        inside: sync::AtomicU32::new(0),
        holds_plain: AtomicBool::new(false),
        candidate: AtomicUsize::new(NOBODY),
        latest: AtomicUsize::new(NOBODY),
        run: AtomicU32::new(0),
        doublings: AtomicU32::new(0),
        back_off: AtomicU32::new(0),
        forker: AtomicUsize::new(NOBODY),
        forks: AtomicU32::new(0),
    };
    type GuardMarker = lock_api::GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        let thread = thread_token();
        if self.owner.load(Relaxed) == thread {
            self.inside.store(1, Relaxed);
            sync::light_fence();
            if self.owner.load(Acquire) == thread {
                return count_acquisition();
            }
            self.leave();
        }
        self.lock_plain(thread);
    }

    /// Always fails: shutting the bias owner out means waiting for it.
    fn try_lock(&self) -> bool {
        false
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        if self.holds_plain.load(Relaxed) {
            self.holds_plain.store(false, Relaxed);
            // SAFETY: `holds_plain` says that the holder took the plain lock.
            unsafe { self.plain.unlock() }
        } else {
            self.leave();
        }
    }
}

impl<const RUN: u32> RawBiased<RUN> {
    /// Rule 3.
    #[inline(always)]
    fn leave(&self) {
        self.inside.store(0, Release);
        sync::light_fence();
        if self.owner.load(Relaxed) == NOBODY {
            self.wake_revoker();
        }
    }

    #[cold]
    fn wake_revoker(&self) {
        sync::futex_wake(&self.inside, 1);
    }

    #[inline(never)]
    fn lock_plain(&self, thread: usize) {
        let collided = !self.plain.try_lock();
        if collided {
            (0..1u32 << self.back_off.load(Relaxed)).for_each(|_| core::hint::spin_loop());
            self.plain.lock();
        }
        if self.owner.load(Relaxed) != NOBODY {
            self.revoke_bias();
        }
        self.holds_plain.store(true, Relaxed);
        let mut run = self.run.load(Relaxed) + 1;
        if self.latest.load(Relaxed) != thread {
            self.latest.store(thread, Relaxed);
            let back_off = self.back_off.load(Relaxed);
            let back_off =
                if collided { MOST_BACK_OFF.min(back_off + 2) } else { back_off.saturating_sub(1) };
            self.back_off.store(back_off, Relaxed);
            run = 0;
        }
        self.run.store(run, Relaxed);
        if run >= RUN << self.doublings.load(Relaxed) {
            self.grant_bias(thread);
        }
    }

    #[cold]
    fn grant_bias(&self, thread: usize) {
        self.run.store(0, Relaxed);
        if FENCES.load(Relaxed) == WORKING
            && [NOBODY, thread].contains(&self.candidate.load(Relaxed))
        {
            self.candidate.store(thread, Relaxed);
            // A fork can have caught an earlier thread with this token half-way through `lock`.
            self.inside.store(0, Relaxed);
            self.owner.store(thread, Relaxed);
        }
    }

    #[cold]
    fn revoke_bias(&self) {
        self.owner.store(NOBODY, SeqCst);
        if !sync::heavy_fence() {
            // A sandbox has taken the fence away since. No store stays in a buffer for this long.
            FENCES.store(MISSING, Relaxed);
            sync::sleep(Duration::from_millis(20));
        }
        while self.inside.load(Acquire) != 0 {
            sync::futex_wait(&self.inside, 1, None);
        }
        self.doublings.store(MOST_DOUBLINGS.min(self.doublings.load(Relaxed) + 1), Relaxed);
    }
}

#[cfg(all(test, not(nodalloc_loom)))]
mod tests {
    use super::*;

    /// A counter that loses updates unless the lock excludes.
    fn bump(lock: &Lock<u64>) {
        let mut count = lock.lock();
        let seen = core::hint::black_box(*count);
        (0..4).for_each(|_| core::hint::spin_loop());
        *count = seen + 1;
    }

    #[test]
    fn a_second_thread_revokes_the_bias_and_no_update_is_lost() {
        for _ in 0..200 {
            let counter: Lock<u64> = lock(0);
            // SAFETY: the raw lock is only looked at.
            let owner = || unsafe { counter.raw() }.owner.load(Relaxed);
            (0..=FIRST_RUN).for_each(|_| bump(&counter));
            assert_eq!(owner() == thread_token(), FENCES.load(Relaxed) == WORKING);
            let mut own = u64::from(FIRST_RUN) + 1;
            std::thread::scope(|scope| {
                let other = scope.spawn(|| (0..100).for_each(|_| bump(&counter)));
                while !other.is_finished() {
                    bump(&counter);
                    own += 1;
                }
            });
            assert_eq!(*counter.lock(), own + 100);
        }
    }
}
