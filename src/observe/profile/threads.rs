//! Bytes allocated and freed by each thread.
//!
//! A thread's word is 0 before its first count, [`EXITED`] after its exit, and otherwise points at
//! its counters, which [`RUNNING`] keeps alive until that same thread removes them.

use core::hash::BuildHasherDefault;
use core::ptr;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, OnceLock};

use super::ledger::Map;
use crate::heap::reserve;
use crate::sys::{self, ExitHook, ForkPhase, Lock};
use crate::thread_cache::with_reentry_guard;

const EXITED: usize = 1;

static EXIT_HOOK: OnceLock<Option<ExitHook>> = OnceLock::new();
static COUNTING: AtomicBool = AtomicBool::new(false);
static RUNNING: Lock<Map<usize, (u32, Arc<Counters>)>> =
    Lock::new(Map::with_hasher(BuildHasherDefault::new()));
static OF_EXITED: Counters = Counters { allocated: AtomicU64::new(0), freed: AtomicU64::new(0) };

sys::thread_slot!(OwnCounters);

/// On cache lines of its own, since its thread writes it on every call.
#[derive(Default)]
#[repr(align(128))]
struct Counters {
    allocated: AtomicU64,
    freed: AtomicU64,
}

impl Counters {
    fn read(&self) -> ThreadBytes {
        ThreadBytes { allocated: self.allocated.load(Relaxed), freed: self.freed.load(Relaxed) }
    }

    fn add(&self, bytes: ThreadBytes) {
        self.allocated.fetch_add(bytes.allocated, Relaxed);
        self.freed.fetch_add(bytes.freed, Relaxed);
    }
}

/// What a thread has asked of the global allocator while [`count_threads`](super::count_threads)
/// was on. The figures are exact sums of block sizes, after rounding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ThreadBytes {
    /// Bytes allocated.
    pub allocated: u64,
    /// Bytes freed, whichever thread allocated them.
    pub freed: u64,
}

/// One thread's line in [`threads`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct ThreadUsage {
    /// The kernel's number for the thread. The line without one sums up the threads that exited.
    pub id: Option<u32>,
    /// Its name.
    pub name: Option<String>,
    /// Its counts.
    pub bytes: ThreadBytes,
}

fn with_own<R>(work: impl FnOnce(&Counters) -> R) -> Option<R> {
    let own = OwnCounters::get();
    // SAFETY: a word above `EXITED` points at counters that `RUNNING` keeps until this thread
    // exits, and the reference ends with this call.
    (own > EXITED).then(|| work(unsafe { &*ptr::with_exposed_provenance(own) }))
}

pub(super) fn set_counting(on: bool) {
    EXIT_HOOK.get_or_init(|| ExitHook::new(on_exit));
    COUNTING.store(on, Release);
}

pub(super) fn is_counting() -> bool {
    COUNTING.load(Acquire)
}

pub(crate) fn count(bytes: ThreadBytes) {
    if !is_counting() {
        return;
    }
    if OwnCounters::get() == 0 && reserve::is_whole() {
        OwnCounters::set(EXITED);
        if EXIT_HOOK.get().and_then(Option::as_ref).is_some_and(ExitHook::arm) {
            let counters = Arc::<Counters>::default();
            OwnCounters::set(Arc::as_ptr(&counters).expose_provenance());
            RUNNING.lock().insert(OwnCounters::get(), (sys::thread_id(), counters));
        }
    }
    with_own(|own| own.add(bytes)).unwrap_or_else(|| OF_EXITED.add(bytes));
}

/// This thread's counts. The difference between two calls is what the code between them did.
pub fn thread_bytes() -> ThreadBytes {
    with_own(Counters::read).unwrap_or_default()
}

/// The counts of every thread that has any, in no order.
pub fn threads() -> Vec<ThreadUsage> {
    with_reentry_guard(|| {
        let line = |id, counters: &Counters| ThreadUsage { id, name: None, bytes: counters.read() };
        let running = RUNNING.lock();
        let lines = running.values().map(|(id, counters)| line(Some(*id), counters));
        let mut lines: Vec<_> = lines.chain([line(None, &OF_EXITED)]).collect();
        drop(running);
        lines.retain(|line| line.bytes != ThreadBytes::default());
        lines.iter_mut().for_each(|line| line.name = line.id.and_then(sys::thread_name));
        lines
    })
}

extern "C" fn on_exit(_: *mut core::ffi::c_void) {
    with_reentry_guard(|| {
        let mut running = RUNNING.lock();
        let own = running.remove(&OwnCounters::get());
        OwnCounters::set(EXITED);
        own.iter().for_each(|(_, counters)| OF_EXITED.add(counters.read()));
    });
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the fork handlers call this once in each phase, in order, as `apply` requires.
    unsafe { phase.apply(&RUNNING) };
    if phase == ForkPhase::Child {
        let keep = |&address: &usize, (id, counters): &mut (u32, Arc<Counters>)| {
            *id = sys::thread_id();
            if address != OwnCounters::get() {
                OF_EXITED.add(counters.read());
            }
            address == OwnCounters::get()
        };
        with_reentry_guard(|| RUNNING.lock().retain(keep));
    }
}
