//! The system calls that a service's seccomp filter commonly kills for: systemd's `@resources`.
//!
//! 1. A thread without a filter may make them. A filter can come at any time and for one thread, so
//!    we ask the kernel before each call.
//! 2. A filter cannot be read. To learn what it does, a short-lived copy of the process makes the call.
//! 3. Filters are only ever added, so a verdict holds while the thread's count of them is the same.
//! 4. All threads have the filters that the process had while it was one thread. They share the
//!    verdicts on those. Verdicts on later filters are each thread's own.
//! 5. Where we cannot tell, the call counts as forbidden.

use core::ffi::{c_int, c_long};
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{ALL_SIGNALS, Errno, checked, read_fields, with_signals_blocked};
use crate::sys::thread_slot;

/// Copying a large process is slow, so a program that keeps starting filtered threads gets no more.
const MOST_TRIALS: usize = 32;

/// A system call that is made only after [`Restricted::check`].
#[derive(Clone, Copy)]
pub(super) enum Restricted {
    Mbind,
    MovePages,
    SetAffinity,
    SetScheduler,
}

/// Two bits for each call, tried and survived, and above them the count of filters that they are for.
#[derive(Clone, Copy)]
struct Verdicts(usize);

impl Verdicts {
    const COUNT_SHIFT: u32 = 8;

    fn none_for(filters: usize) -> Self {
        Self(filters << Self::COUNT_SHIFT)
    }

    fn filters(self) -> usize {
        self.0 >> Self::COUNT_SHIFT
    }

    fn survives(self, call: Restricted) -> Option<bool> {
        let bits = self.0 >> (2 * call as u32);
        (bits & 1 != 0).then_some(bits & 2 != 0)
    }

    fn with(self, call: Restricted, survives: bool) -> Self {
        Self(self.0 | (1 | usize::from(survives) << 1) << (2 * call as u32))
    }
}

static SHARED_VERDICTS: AtomicUsize = AtomicUsize::new(0);
thread_slot!(OwnVerdicts);

super::at_load!(note_inherited_filters);

extern "C" fn note_inherited_filters() {
    if is_filtered()
        && status_number("Threads:") == Some(1)
        && let Some(filters) = filter_count()
    {
        SHARED_VERDICTS.store(Verdicts::none_for(filters).0, Relaxed);
    }
}

fn is_filtered() -> bool {
    // SAFETY: the call touches no memory.
    let mode = checked(|| unsafe { libc::prctl(libc::PR_GET_SECCOMP, 0usize, 0usize, 0usize) });
    // A kernel without seccomp does not know the question.
    !matches!(mode, Ok(0) | Err(Errno(libc::EINVAL)))
}

/// Linux tells it since 5.9.
fn filter_count() -> Option<usize> {
    status_number("Seccomp_filters:").filter(|&count| count > 0)
}

fn status_number(name: &str) -> Option<usize> {
    let mut number = None;
    let visit = |line: &str| number = number.or(line.strip_prefix(name).and_then(parse));
    fn parse(text: &str) -> Option<usize> {
        text.trim().parse().ok()
    }
    read_fields(format_args!("/proc/thread-self/status"), b'\n', visit).ok().and(number)
}

impl Restricted {
    /// `EPERM` unless this thread survives the call. The kernel may still refuse it.
    pub(super) fn check(self) -> Result<(), Errno> {
        let is_safe = !is_filtered() || self.verdict(Self::try_in_child) == Some(true);
        is_safe.then_some(()).ok_or(Errno(libc::EPERM))
    }

    /// As [`Self::check`], from what is known already.
    pub(super) fn is_known_safe(self) -> bool {
        !is_filtered() || self.verdict(|_| None) == Some(true)
    }

    #[cold]
    fn verdict(self, find_out: fn(Self) -> Option<bool>) -> Option<bool> {
        let (shared, own) = (Verdicts(SHARED_VERDICTS.load(Relaxed)), Verdicts(OwnVerdicts::get()));
        if shared.survives(self) == Some(false) || own.survives(self) == Some(false) {
            // No later filter can undo a kill.
            return Some(false);
        }
        let filters = filter_count()?;
        let known = [shared, own].into_iter().find(|known| known.filters() == filters);
        let known = known.unwrap_or(Verdicts::none_for(filters));
        known.survives(self).or_else(|| {
            let survives = find_out(self)?;
            let learned = known.with(self, survives).0;
            if shared.filters() == filters {
                SHARED_VERDICTS.fetch_or(learned, Relaxed);
            } else {
                OwnVerdicts::set(learned);
            }
            Some(survives)
        })
    }

    fn number(self) -> c_long {
        match self {
            Self::Mbind => libc::SYS_mbind,
            Self::MovePages => libc::SYS_move_pages,
            Self::SetAffinity => libc::SYS_sched_setaffinity,
            Self::SetScheduler => libc::SYS_sched_setscheduler,
        }
    }

    /// Whether a copy of this thread survives the call.
    ///
    /// The raw `clone` runs no fork handlers. The child has no exit signal, so the program gets no
    /// `SIGCHLD`, and its `wait` does not see the child. It does not share our memory, because
    /// before Linux 5.16 its death would then be ours too.
    fn try_in_child(self) -> Option<bool> {
        static TRIALS: AtomicUsize = AtomicUsize::new(0);
        if TRIALS.fetch_add(1, Relaxed) >= MOST_TRIALS {
            return Some(false);
        }
        let flags = libc::CLONE_UNTRACED as usize;
        let (first, second) = if cfg!(target_arch = "s390x") { (0, flags) } else { (flags, 0) };
        // With signals blocked, no handler of the program's runs in the child or ends our wait.
        with_signals_blocked(ALL_SIGNALS, || {
            // SAFETY: the child has its own copy of memory, and only makes system calls.
            let clone = || unsafe { libc::syscall(libc::SYS_clone, first, second, 0usize, 0usize) };
            let child = checked(clone).ok()?;
            if child == 0 {
                self.call_and_exit();
            }
            let (mut status, usage): (c_int, _) = (0, ptr::null_mut::<libc::rusage>());
            // SAFETY: the kernel only writes `status`.
            checked(|| unsafe {
                libc::syscall(libc::SYS_wait4, child, &raw mut status, libc::__WALL, usage)
            })
            .ok()?;
            Some(status == 0)
        })
    }

    fn call_and_exit(self) -> ! {
        const NOTHING: usize = 0;
        // SAFETY: with zeroes for arguments none of these calls touches memory.
        unsafe {
            // A process that is not dumpable leaves no core, not even with a handler behind a pipe.
            if libc::prctl(libc::PR_SET_DUMPABLE, NOTHING, NOTHING, NOTHING, NOTHING) != 0 {
                libc::_exit(1);
            }
            libc::syscall(self.number(), NOTHING, NOTHING, NOTHING, NOTHING, NOTHING, NOTHING);
            libc::_exit(0)
        }
    }
}
