//! Named pieces of work, and the memory that each holds.

use core::fmt;
use core::pin::pin;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;
use std::sync::Arc;

use super::entered::{self, Entered};
use super::ledger::{UsageCounters, UsageTable, Weight};
use crate::thread_cache::with_reentry_guard;

/// Scopes nest this deep. A deeper one becomes its parent's sibling, so a chain of tasks that each
/// start the next holds bounded memory.
const DEEPEST: usize = 64;
/// Paths and operation types are cut to this many bytes.
const LONGEST_NAME: usize = 512;

pub(super) static SCOPES: UsageTable<Arc<Label>> = UsageTable::new(4096);

/// What reports group scopes by.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label {
    pub path: String,
    pub operation: Option<String>,
}

fn cut(name: &str) -> String {
    name[..name.floor_char_boundary(LONGEST_NAME)].to_owned()
}

struct Shared {
    label: Arc<Label>,
    step: Option<u64>,
    account: Arc<UsageCounters>,
    figures: Arc<Figures>,
}

/// What a scope has in common with its steps and operations.
struct Figures {
    parent: Option<Scope>,
    budget: AtomicUsize,
    live: AtomicUsize,
    peak: AtomicUsize,
}

/// A named piece of work, which is charged for what the global allocator hands out while the scope
/// is entered, until each block is freed, by any thread. Clones share their figures.
///
/// Blocks of 32 KiB and more count exactly. Smaller ones are sampled, so `n` bytes of them count
/// as `n ± sqrt(n × 21 KiB)` (one standard deviation, at worst): 15% of 1 MiB, 1.5% of 100 MiB.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
/// let query = nodalloc::scope("query").with_budget(1 << 20);
/// let rows = query.run(|| {
///     let _join = nodalloc::scope("join").with_operation("HashJoin").enter();
///     vec![0u8; 4 << 20]
/// });
/// assert!(query.is_over_budget());
/// drop(rows);
/// assert!(!query.is_over_budget() && query.peak_bytes() >= 4 << 20);
/// ```
#[derive(Clone)]
#[must_use = "a scope counts nothing until `enter`, `run` or `wrap` is called"]
pub struct Scope(Arc<Shared>);

/// A new [`Scope`], inside the one that this thread is in, if any. That nesting is fixed now:
/// entering the scope inside another later does not charge that other.
pub fn scope(name: impl AsRef<str>) -> Scope {
    let name = name.as_ref();
    super::watch_scopes();
    with_reentry_guard(|| {
        let mut parent = Scope::current();
        if let Some(deep) = parent.take_if(|parent| parent.lineage().count() >= DEEPEST) {
            parent.clone_from(&deep.0.figures.parent);
        }
        let path = match &parent {
            Some(parent) => cut(&format!("{}/{}", parent.path(), cut(name))),
            None => cut(name),
        };
        let operation = parent.as_ref().and_then(|parent| parent.0.label.operation.clone());
        let step = parent.as_ref().and_then(Scope::step);
        let [budget, live, peak] = [usize::MAX, 0, 0].map(AtomicUsize::new);
        let figures = Arc::new(Figures { parent, budget, live, peak });
        Scope::new(Label { path, operation }, step, figures)
    })
}

impl Scope {
    fn new(label: Label, step: Option<u64>, figures: Arc<Figures>) -> Self {
        let label = Arc::new(label);
        let account = SCOPES.open(Arc::clone(&label));
        Self(Arc::new(Shared { label, step, account, figures }))
    }

    fn renamed(&self, operation: Option<&str>, step: Option<u64>) -> Self {
        with_reentry_guard(|| {
            let label = Label { path: self.path().to_owned(), operation: operation.map(cut) };
            Self::new(label, step, Arc::clone(&self.0.figures))
        })
    }

    /// The innermost scope that this thread is in. Hand it to the threads and tasks that help.
    pub fn current() -> Option<Self> {
        entered::with_innermost(Self::clone)
    }

    /// This scope, labelled with a type of operation such as `MatMul`, which inner scopes inherit.
    /// Clones keep their own label, and still share the figures and the budget.
    pub fn with_operation(self, operation: impl AsRef<str>) -> Self {
        self.renamed(Some(operation.as_ref()), self.step())
    }

    /// As [`with_operation`](Self::with_operation), for a numbered step of a loop.
    pub fn with_step(self, step: u64) -> Self {
        self.renamed(self.operation(), Some(step))
    }

    /// Sets the budget, in bytes. Passing it never fails an allocation: ask
    /// [`is_over_budget`](Self::is_over_budget) where the work can stop or spill.
    pub fn with_budget(self, bytes: usize) -> Self {
        self.set_budget(Some(bytes));
        self
    }

    /// Changes or removes the budget, for every clone.
    pub fn set_budget(&self, bytes: Option<usize>) {
        self.0.figures.budget.store(bytes.unwrap_or(usize::MAX), Relaxed);
    }

    /// Charges this thread's allocations to the scope until the guard is dropped. In `async` code
    /// use [`wrap`](Self::wrap): a guard held across `await` would charge other tasks' work too.
    pub fn enter(&self) -> Entered {
        Entered::new(self.clone())
    }

    /// Runs `work` inside the scope.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        let _entered = self.enter();
        work()
    }

    /// A future that is inside the scope whenever it is polled, on any thread.
    pub fn wrap<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let scope = self.clone();
        async move {
            let mut future = pin!(future);
            core::future::poll_fn(|context| scope.run(|| future.as_mut().poll(context))).await
        }
    }

    /// The names of the outer scopes and this one, joined by `/`.
    pub fn path(&self) -> &str {
        &self.0.label.path
    }

    /// The type of operation.
    pub fn operation(&self) -> Option<&str> {
        self.0.label.operation.as_deref()
    }

    /// The step number.
    pub fn step(&self) -> Option<u64> {
        self.0.step
    }

    /// The budget in bytes.
    pub fn budget(&self) -> Option<usize> {
        Some(self.0.figures.budget.load(Relaxed)).filter(|&bytes| bytes != usize::MAX)
    }

    /// The bytes that this scope and those inside it have allocated, and nobody has freed.
    pub fn live_bytes(&self) -> usize {
        self.0.figures.live.load(Relaxed)
    }

    /// The highest that [`live_bytes`](Self::live_bytes) has been.
    pub fn peak_bytes(&self) -> usize {
        self.0.figures.peak.load(Relaxed)
    }

    /// Whether this scope, or one around it, holds more than its budget.
    pub fn is_over_budget(&self) -> bool {
        self.lineage().any(|scope| scope.live.load(Relaxed) > scope.budget.load(Relaxed))
    }

    fn lineage(&self) -> impl Iterator<Item = &Figures> {
        core::iter::successors(Some(&*self.0.figures), |it| Some(&*it.parent.as_ref()?.0.figures))
    }

    pub(crate) fn label(&self) -> Arc<Label> {
        Arc::clone(&self.0.label)
    }

    pub(super) fn charge(&self, weight: Weight) {
        SCOPES.charge(&self.0.account, weight);
        if let Some(step) = self.step() {
            self.0.account.steps.fetch_max(step.saturating_add(1), Relaxed);
        }
        for scope in self.lineage() {
            let live = scope.live.fetch_add(weight.bytes, Relaxed) + weight.bytes;
            scope.peak.fetch_max(live, Relaxed);
        }
    }

    pub(super) fn credit(&self, weight: Weight) {
        SCOPES.credit(&self.0.account, weight);
        for scope in self.lineage() {
            scope.live.fetch_sub(weight.bytes, Relaxed);
        }
    }

    pub(super) fn spend(&self, time: Duration) {
        self.0.account.spend(time);
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("path", &self.path())
            .field("operation", &self.operation())
            .field("step", &self.step())
            .field("budget", &self.budget())
            .field("live_bytes", &self.live_bytes())
            .field("peak_bytes", &self.peak_bytes())
            .finish()
    }
}
