//! What a budget has refused, and what the refused caller may still allocate to say so.

use core::sync::atomic::Ordering::Relaxed;
use core::{fmt, ptr};

use super::record::{self, Record, Scope};
use super::{entered, hooks, local};
use crate::base::units::Bytes;
use crate::sys;
use crate::thread_cache::with_reentry_guard;

const NAMED_CHILDREN: usize = 3;
/// After a refusal a thread may hold this much past the budget, in blocks of up to [`GRACE_BLOCK`].
const GRACE: usize = 32 << 10;
const GRACE_BLOCK: usize = 16 << 10;

sys::thread_slot!(
    /// 0 until a refusal in this call of `enforce`, and then one more than the grace that is left.
    GraceLeft
);

/// A request that would have passed a budget.
///
/// ```
/// let tenant = nodalloc::scope("tenant").with_budget(1 << 20);
/// let query = tenant.child("query");
/// let _room = query.reserve(768 << 10)?;
/// assert_eq!(
///     query.reserve(512 << 10).unwrap_err().to_string(),
///     "scope \"tenant\" has no room for 512 KiB: it uses 768 KiB of its budget of 1 MiB; \
///      largest inside it: \"tenant/query\" 768 KiB"
/// );
/// # Ok::<(), nodalloc::profile::BudgetError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BudgetError {
    /// The path of the innermost scope that is full.
    pub scope: String,
    /// Its budget.
    pub budget: usize,
    /// The bytes that it held or had reserved.
    pub used: usize,
    /// The bytes that were asked for. For a block that grows, those that it would have gained.
    pub requested: usize,
    /// Up to three of the scopes directly inside it, largest first: the path, and the bytes held
    /// or reserved.
    pub largest_children: Vec<(String, usize)>,
}

impl fmt::Display for BudgetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [requested, used, budget] = [self.requested, self.used, self.budget].map(Bytes);
        write!(f, "scope {:?} has no room for {requested}: ", self.scope)?;
        write!(f, "it uses {used} of its budget of {budget}")?;
        for (at, (path, bytes)) in self.largest_children.iter().enumerate() {
            let lead = if at == 0 { "; largest inside it:" } else { "," };
            write!(f, "{lead} {path:?} {}", Bytes(*bytes))?;
        }
        Ok(())
    }
}

impl core::error::Error for BudgetError {}

/// What can be noted inside an allocation.
#[derive(Clone)]
pub(super) struct Refusal {
    full: Scope,
    budget: usize,
    used: usize,
    requested: usize,
}

impl Refusal {
    pub(super) fn new(full: &Record, requested: usize) -> Self {
        let (budget, used) = (full.limit(), full.claimed.load(Relaxed));
        Self { full: full.share(), budget, used, requested }
    }

    /// It allocates behind the re-entry guard, where no budget or limit applies.
    pub(super) fn explain(&self) -> BudgetError {
        with_reentry_guard(|| {
            let Self { ref full, budget, used, requested } = *self;
            let holders = record::holders();
            let is_child = |it: &&Record| {
                !it.identity().is_alias && it.parent().is_some_and(|it| ptr::eq(it, full.record()))
            };
            let children = holders.iter().map(Scope::record).filter(is_child);
            let mut children: Vec<_> =
                children.map(|it| (&it.identity().path, it.claimed.load(Relaxed))).collect();
            children.sort_unstable_by_key(|&(path, bytes)| (core::cmp::Reverse(bytes), path));
            let largest = children.into_iter().take(NAMED_CHILDREN);
            let largest_children = largest.map(|(path, bytes)| (path.clone(), bytes)).collect();
            BudgetError { scope: full.path().to_owned(), budget, used, requested, largest_children }
        })
    }
}

/// Why a budget refused an allocation in this thread's latest call of [`Scope::enforce`]. It is
/// `None` if none did, so an allocation that failed there met another limit.
pub fn last_refusal() -> Option<BudgetError> {
    local::with(|local| local.refusal.borrow().clone())?.map(|refusal| refusal.explain())
}

/// Precedes a call of `enforce`.
pub(super) fn reset() {
    if !entered::is_enforcing() {
        GraceLeft::set(0);
    }
    drop(local::with(|local| local.refusal.take()));
}

/// Decides a request that `full` has no room for. Returns true if it may pass all the same.
#[cold]
pub(super) fn pardon_or_note(full: &Record, bytes: usize) -> bool {
    let grace = GraceLeft::get();
    if bytes < grace && bytes <= GRACE_BLOCK {
        GraceLeft::set(grace - bytes);
        return true;
    }
    // A panic has to get as far as its message.
    if std::thread::panicking() {
        return true;
    }
    if grace == 0 {
        GraceLeft::set(GRACE + 1);
    }
    drop(local::with(|local| local.refusal.replace(Some(Refusal::new(full, bytes)))));
    hooks::ask_for_room(full, bytes);
    false
}

/// A thread that frees gets its grace back, so it can format one error after another.
#[inline]
pub(super) fn note_credit(bytes: usize) {
    if GraceLeft::get() != 0 {
        GraceLeft::set(GraceLeft::get().saturating_add(bytes).min(GRACE + 1));
    }
}
