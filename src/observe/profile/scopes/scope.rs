//! What a program can do with a [`Scope`].

use core::fmt;
use core::pin::pin;
use core::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;

use super::entered::{self, Entered};
use super::hooks::ScopeHook;
use super::local;
use super::record::{Label, NO_BUDGET, Name, Record, Scope};
use super::refusal::{self, BudgetError};
use super::reservation::Reservation;
use crate::observe::profile::{self, picking};

/// Scopes nest this deep. A deeper one becomes its parent's sibling, so a chain of tasks that each
/// start the next holds bounded memory.
const DEEPEST: usize = 64;
/// Paths and operation types are cut to this many bytes.
const LONGEST_NAME: usize = 512;

fn cut(name: &str, room: usize) -> &str {
    &name[..name.floor_char_boundary(room)]
}

/// A new [`Scope`], inside the one that this thread is in, if any. That nesting is fixed now:
/// entering the scope inside another later does not charge that other.
pub fn scope(name: impl AsRef<str>) -> Scope {
    let name = name.as_ref();
    profile::watch_scopes(local::prepare);
    entered::with_innermost(|outer| inside(outer, name)).unwrap_or_else(|| outermost(name))
}

fn outermost(name: &str) -> Scope {
    let name = Name { path: [cut(name, LONGEST_NAME), "", ""], operation: None };
    local::take_record(name).into_scope(None, None, false)
}

fn inside(outer: &Record, name: &str) -> Scope {
    let base = outer.base();
    let parent = base.parent().filter(|_| base.identity().depth + 1 >= DEEPEST).unwrap_or(base);
    let (prefix, labelled) = (parent.identity().path.as_str(), outer.identity());
    let slash = cut("/", LONGEST_NAME - prefix.len());
    let path = [prefix, slash, cut(name, LONGEST_NAME - prefix.len() - slash.len())];
    let name = Name { path, operation: labelled.operation.as_deref() };
    local::take_record(name).into_scope(Some(parent), labelled.step, false)
}

impl Scope {
    fn figures(&self) -> &Record {
        self.record().base()
    }

    fn renamed(&self, operation: Option<&str>, step: Option<u64>) -> Self {
        let operation = operation.map(|it| cut(it, LONGEST_NAME));
        let name = Name { path: [self.path(), "", ""], operation };
        local::take_record(name).into_scope(Some(self.figures()), step, true)
    }

    /// The innermost scope that this thread is in. Hand it to the threads and tasks that help.
    pub fn current() -> Option<Self> {
        entered::with_innermost(Record::share)
    }

    /// A new scope inside this one, whichever scope the calling thread is in.
    pub fn child(&self, name: impl AsRef<str>) -> Self {
        inside(self.record(), name.as_ref())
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

    /// Sets the budget, in bytes. It fails allocations only inside [`enforce`](Self::enforce).
    /// Elsewhere, ask [`is_over_budget`](Self::is_over_budget) where the work can stop or spill.
    pub fn with_budget(self, bytes: usize) -> Self {
        self.set_budget(Some(bytes));
        self
    }

    /// Changes or removes the budget, for every clone.
    pub fn set_budget(&self, bytes: Option<usize>) {
        self.figures().budget.store(bytes.unwrap_or(NO_BUDGET), Relaxed);
        self.figures().check_budget();
    }

    /// Charges this thread's allocations to the scope until the guard is dropped. In `async` code
    /// use [`wrap`](Self::wrap): a guard held across `await` would charge other tasks' work too.
    pub fn enter(&self) -> Entered {
        Entered::new(self.clone(), false)
    }

    /// Runs `work` inside the scope.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        let _entered = self.enter();
        work()
    }

    /// Runs `work` inside the scope, where an allocation that would pass this budget or an outer
    /// one fails. [`last_refusal`](crate::profile::last_refusal) then says which.
    ///
    /// Keep `work` to calls that can fail, such as `try_reserve`: where `push` or `Box::new` is
    /// refused, Rust aborts the process. After a refusal there is room to format an error.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
    /// let query = nodalloc::scope("query").with_budget(1 << 20);
    /// let mut rows = Vec::<u8>::new();
    /// assert!(query.enforce(|| rows.try_reserve(512 << 10)).is_ok());
    /// assert!(query.enforce(|| rows.try_reserve(1 << 30)).is_err());
    /// assert_eq!(nodalloc::profile::last_refusal().unwrap().scope, "query");
    /// ```
    pub fn enforce<R>(&self, work: impl FnOnce() -> R) -> R {
        let _entered = self.enter_enforcing();
        work()
    }

    fn enter_enforcing(&self) -> Entered {
        refusal::reset();
        let entered = Entered::new(self.clone(), true);
        picking::follow_budget();
        entered
    }

    /// Sets `bytes` aside, within this budget and all outer ones or not at all. Allocations in this
    /// scope and those inside it draw on the room first, and no other scope can have it.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation, BudgetError> {
        Reservation::new(self.figures().share(), bytes)
    }

    /// Sets a hook that frees some of this scope's memory. It is called when this scope or an outer
    /// one passes its budget or refuses a request, and when the process is over its soft limit.
    ///
    /// The hook is given the bytes that are wanted, and returns those that it has freed or has told
    /// the work to free. Hooks are called one at a time on a thread of their own, largest scope
    /// first, until there is enough. They may allocate and take locks.
    pub fn on_pressure(&self, hook: impl Fn(usize) -> usize + Send + Sync + 'static) -> ScopeHook {
        ScopeHook::new(self.figures().share(), Box::new(hook))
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
        &self.record().identity().path
    }

    /// The type of operation.
    pub fn operation(&self) -> Option<&str> {
        self.record().identity().operation.as_deref()
    }

    /// The step number.
    pub fn step(&self) -> Option<u64> {
        self.record().identity().step
    }

    /// The budget in bytes.
    pub fn budget(&self) -> Option<usize> {
        Some(self.figures().budget.load(Relaxed)).filter(|&bytes| bytes != NO_BUDGET)
    }

    /// The bytes that this scope and those inside it have allocated, and nobody has freed.
    pub fn live_bytes(&self) -> usize {
        self.figures().live()
    }

    /// The bytes that the reservations of this scope and those inside it have left.
    pub fn reserved_bytes(&self) -> usize {
        self.figures().reserved.load(Relaxed)
    }

    /// The highest that [`live_bytes`](Self::live_bytes) has been.
    pub fn peak_bytes(&self) -> usize {
        self.figures().note_peak();
        self.figures().peak.load(Relaxed)
    }

    /// Whether this scope, or one around it, holds more than its budget.
    pub fn is_over_budget(&self) -> bool {
        self.figures().lineage().any(|scope| scope.live() > scope.budget.load(Relaxed))
    }

    /// The caller is behind the re-entry guard.
    pub(crate) fn label(&self) -> Arc<Label> {
        let record = self.record();
        record.account().map_or_else(|| record.new_label(), |account| Arc::clone(&account.label))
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
