//! The machine on which loom runs the shipped code, for the tests in `tests/loom`.
//!
//! loom runs a test many times in one process, and each run must start as a new process would. So
//! all that changes lives in a [`World`], which lasts for one run, and not in the crate's statics.

mod atomic;
pub(super) mod os;
pub(crate) mod sync;
mod threads;

use core::cell::RefCell;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

pub use threads::{Handle, rest, spawn_on};

/// The most threads in a run, with the one that loom starts.
const THREADS: usize = loom::MAX_THREADS;

/// What a test runs on.
#[derive(Clone, Copy)]
pub struct Machine {
    /// The count of nodes.
    pub nodes: usize,
    /// The CPUs are numbered through the nodes in order.
    pub cpus_per_node: usize,
    /// Whether the kernel offers the heavy fence.
    pub has_heavy_fence: bool,
    /// The most preemptions in a run. `LOOM_MAX_PREEMPTIONS` overrides it.
    pub preemptions: usize,
    /// The most atomics that a run uses.
    pub atomics: usize,
}

struct World {
    machine: Machine,
    atomics: atomic::Pool,
    threads: Vec<threads::Thread>,
    /// What a thread's light fences and others' heavy ones meet on.
    fences: [sync::AtomicU32; THREADS],
    /// What releasing pages and using them meet on.
    pages: sync::AtomicU32,
    mappings: Vec<Range<usize>>,
    /// Thread slots, by thread and name.
    slots: BTreeMap<(usize, usize), usize>,
    /// Atomics are known by their addresses, so these must not be reused.
    kept: Vec<std::rc::Rc<dyn core::any::Any>>,
    clock: Duration,
    longest_timeout: Duration,
}

// All of loom's threads run on the test's own.
std::thread_local!(static WORLD: RefCell<Option<World>> = const { RefCell::new(None) });

/// `work` must not give loom a chance to switch threads.
fn world<R>(work: impl FnOnce(&mut World) -> R) -> R {
    WORLD.with_borrow_mut(|world| work(world.as_mut().expect("this runs only inside a model")))
}

/// Runs `test` in every order that `machine` allows. `reset` empties the statics that are not atomics.
pub(crate) fn explore(machine: Machine, reset: fn(), test: fn()) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut loom = loom::model::Builder::new();
    loom.preemption_bound.get_or_insert(machine.preemptions);
    loom.max_branches = 50_000;
    let runs = std::sync::Arc::new(core::sync::atomic::AtomicUsize::new(0));
    let counted = runs.clone();
    loom.check(move || {
        counted.fetch_add(1, Relaxed);
        reset();
        WORLD.set(Some(World {
            machine,
            atomics: atomic::Pool::new(machine.atomics),
            threads: Vec::new(),
            fences: Default::default(),
            pages: Default::default(),
            mappings: Vec::new(),
            slots: BTreeMap::new(),
            kept: Vec::new(),
            clock: Duration::ZERO,
            longest_timeout: Duration::ZERO,
        }));
        // loom's first thread has too small a stack.
        spawn_on(0, test);
    });
    WORLD.set(None);
    println!("{} runs", runs.load(Relaxed));
}

/// The longest wait that has ended with its timeout. One does only when no thread can run.
pub fn longest_timeout() -> Duration {
    world(|world| world.longest_timeout)
}

/// Says that the caller is about to use a block, so that loom tries it before and after a release.
pub fn touch_pages() {
    atomic::at(world(|world| (&raw const world.pages).addr())).load(Relaxed);
}

impl Drop for World {
    fn drop(&mut self) {
        for mapping in &self.mappings {
            // SAFETY: the run that made the mapping is over.
            unsafe { super::linux::unmap(mapping.start, mapping.len()) };
        }
    }
}
