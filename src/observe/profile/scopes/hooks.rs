//! The program's hooks for scopes that are over budget and for a process under pressure.
//!
//! An allocation only notes what is wanted, and rings. The hooks' thread waits behind the re-entry
//! guard, so it does not count as one of the program's. Running hooks makes it one, so afterwards
//! it hands over to a new thread.

use core::cmp::Reverse;
use core::fmt;
use core::hash::BuildHasherDefault;
use core::panic::AssertUnwindSafe;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use core::time::Duration;
use std::sync::Arc;

use super::record::{Record, Scope};
use crate::base::debug::{self, Event};
use crate::observe::profile::ledger::Map;
use crate::sys::sync::{self, AtomicU32};
use crate::sys::{self, ForkPhase, Lock};
use crate::thread_cache::{is_deserted, with_reentry_guard};

/// The least time between two rounds.
const PAUSE: Duration = Duration::from_millis(10);
/// How often the waiting thread looks whether it is still needed.
const POLL: Duration = Duration::from_secs(1);

static HOOKS: Lock<Map<usize, Arc<Hook>>> = Lock::new(Map::with_hasher(BuildHasherDefault::new()));
/// Set under the lock of [`HOOKS`].
static HAS_THREAD: AtomicBool = AtomicBool::new(false);
/// 1 while a round is due.
static BELL: AtomicU32 = AtomicU32::new(0);
static PRESSURE_GOAL: AtomicUsize = AtomicUsize::new(0);

struct Hook {
    scope: Scope,
    is_removed: AtomicBool,
    call: Box<dyn Fn(usize) -> usize + Send + Sync>,
}

/// Keeps a hook that [`Scope::on_pressure`] has set. Once this is dropped the hook is not called
/// again, but a call that has begun may still finish.
#[must_use = "the hook is removed when this is dropped"]
pub struct ScopeHook(Arc<Hook>);

impl ScopeHook {
    pub(super) fn new(scope: Scope, call: Box<dyn Fn(usize) -> usize + Send + Sync>) -> Self {
        with_reentry_guard(|| {
            let hook = Arc::new(Hook { scope, is_removed: AtomicBool::new(false), call });
            HOOKS.lock().insert(Arc::as_ptr(&hook).addr(), Arc::clone(&hook));
            start_hook_thread();
            // What was wanted before there was a hook is stale, but the scope may still be over.
            if hook.scope.record().lineage().any(|it| it.wanted.load(Relaxed) != 0) {
                ring();
            }
            Self(hook)
        })
    }

    /// Leaves the hook in place for the rest of the process.
    pub fn keep(self) {
        core::mem::forget(self);
    }
}

impl Drop for ScopeHook {
    fn drop(&mut self) {
        self.0.is_removed.store(true, Relaxed);
        with_reentry_guard(|| HOOKS.lock().remove(&Arc::as_ptr(&self.0).addr()));
    }
}

impl fmt::Debug for ScopeHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScopeHook").field(&self.0.scope).finish()
    }
}

fn ring() {
    if HAS_THREAD.load(SeqCst) && BELL.swap(1, SeqCst) == 0 {
        sync::futex_wake(&BELL, 1);
    }
}

/// Asks hooks to bring `record` to `bytes` under its budget.
#[cold]
pub(super) fn ask_for_room(record: &Record, bytes: usize) {
    // Nothing that hooks free makes room for more than the whole budget.
    let wanted = bytes.saturating_add(1);
    if bytes <= record.budget.load(Relaxed)
        && record.wanted.load(Relaxed) < wanted
        && record.wanted.fetch_max(wanted, SeqCst) == 0
    {
        ring();
    }
}

/// Asks the scopes' hooks to free about `goal` bytes, and returns at once. It takes no lock.
pub(crate) fn note_pressure(goal: usize) {
    if goal > 0 && HAS_THREAD.load(Relaxed) {
        PRESSURE_GOAL.store(goal, SeqCst);
        ring();
    }
}

/// Starts the thread if there are hooks. The caller is behind the re-entry guard, and holds none of
/// the C library's locks.
pub(crate) fn start_hook_thread() {
    let claims = || {
        let hooks = HOOKS.lock();
        !hooks.is_empty() && !HAS_THREAD.swap(true, SeqCst)
    };
    if crate::observe::profile::has_scopes() && !HAS_THREAD.load(SeqCst) && claims() {
        BELL.store(1, SeqCst);
        if !spawn() {
            HAS_THREAD.store(false, SeqCst);
            let (problem, remedy) = ("cannot start a thread", "scopes' hooks are not called");
            debug::emit(Event::Fallback { node: None, problem, remedy });
        }
    }
}

fn spawn() -> bool {
    sys::spawn(c"nodalloc-hooks", serve)
}

extern "C" fn serve() {
    while with_reentry_guard(await_bell) {
        if let Some(round) = with_reentry_guard(Round::due) {
            round.run();
            sync::sleep(PAUSE);
            if with_reentry_guard(spawn) {
                return;
            }
        }
    }
}

/// Returns false if the thread is no longer needed.
fn await_bell() -> bool {
    loop {
        sync::futex_wait(&BELL, 0, Some(POLL));
        if BELL.swap(0, SeqCst) != 0 {
            return true;
        }
        let hooks = HOOKS.lock();
        if hooks.is_empty() || is_deserted() {
            HAS_THREAD.store(false, SeqCst);
            return false;
        }
    }
}

struct Round {
    /// Largest scope first.
    hooks: Vec<Arc<Hook>>,
    /// The bytes that are wanted within each full scope's budget.
    full: Vec<(usize, Scope)>,
    pressure: usize,
}

impl Round {
    fn due() -> Option<Self> {
        let mut hooks: Vec<_> = HOOKS.lock().values().cloned().collect();
        hooks.sort_by_cached_key(|hook| Reverse(hook.scope.live_bytes()));
        let records = hooks.iter().flat_map(|hook| hook.scope.record().lineage());
        let wanted = |it: &Record| Some((it.wanted.swap(0, SeqCst).checked_sub(1)?, it.share()));
        let full: Vec<_> = records.filter_map(wanted).collect();
        let pressure = PRESSURE_GOAL.swap(0, SeqCst);
        (pressure > 0 || !full.is_empty()).then_some(Self { hooks, full, pressure })
    }

    fn run(self) {
        for (wanted, scope) in &self.full {
            let record = scope.record();
            let needed = record.claimed.load(Relaxed).saturating_add(*wanted);
            let inside = self.hooks.iter().filter(|hook| hook.scope.record().is_within(record));
            call_until(needed.saturating_sub(record.budget.load(Relaxed)), inside);
        }
        call_until(self.pressure, self.hooks.iter());
        // A goal that came meanwhile does not know what has been freed. If need be it comes again.
        PRESSURE_GOAL.store(0, SeqCst);
    }
}

fn call_until<'a>(mut goal: usize, hooks: impl Iterator<Item = &'a Arc<Hook>>) {
    for hook in hooks {
        let before = hook.scope.live_bytes();
        if goal > 0 && before > 0 && !hook.is_removed.load(Relaxed) {
            // The panic has been printed, and the other hooks are still needed.
            let promised = std::panic::catch_unwind(AssertUnwindSafe(|| (hook.call)(goal)));
            let freed = before.saturating_sub(hook.scope.live_bytes());
            goal = goal.saturating_sub(freed.max(promised.unwrap_or(0)));
        }
    }
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe { phase.apply(&HOOKS) };
    if phase == ForkPhase::Child {
        HAS_THREAD.store(false, SeqCst);
    }
}
