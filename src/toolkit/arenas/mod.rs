//! The program's arenas and pools, as statistics, limits and reclaim passes see them.
//!
//! `list` finds them, `charge` counts them towards the limits, and `spares` keeps their tables for
//! the next one. The functions here take one arena's lock at a time and allocate under none, so a
//! failing allocation may call them.
//!
//! An arena that is built, or asked for a block as a back end, behind the re-entry guard serves the
//! heap. The heap counts and reports that memory, so such an arena is left out of everything here.

mod charge;
mod list;
mod spares;

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub(crate) use charge::{Charge, set_limits};
pub(crate) use list::Listed;
pub(crate) use list::has_had_any;
pub(crate) use list::on_fork;
pub(crate) use spares::Spares;

use crate::base::debug::Name;
use crate::base::stats::ArenaStats;
use crate::base::units::NodeId;
use crate::sys::ForkPhase;
use crate::thread_cache::ReentryGuard;
use crate::toolkit::error::Cause;
use crate::toolkit::source::{self, Private, Source};

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

/// What can be known of an arena without its lock or its source.
pub struct Identity {
    pub(crate) name: Name,
    pub(crate) node: Option<NodeId>,
    /// No other arena ever has this number.
    serial: u64,
    /// The serial of the arena whose blocks are this one's regions.
    outer: Option<u64>,
    /// Whether reclaim passes may call the source. It is true only if that borrows nothing.
    is_reclaimable: bool,
    has_had_inner: AtomicBool,
    serves_heap: AtomicBool,
}

impl Identity {
    /// `reclaimable` is the builder's setting. It is `Some(true)` only if `S` is `'static`.
    pub(crate) fn new<S: Source>(name: Name, source: &S, reclaimable: Option<bool>) -> Self {
        let outer = source.outer(Private).map(|outer| outer.identity());
        outer.inspect(|outer| outer.has_had_inner.store(true, Relaxed));
        Self {
            name,
            node: source.node(),
            serial: NEXT_SERIAL.fetch_add(1, Relaxed),
            outer: outer.map(|outer| outer.serial),
            is_reclaimable: reclaimable.unwrap_or_else(source::runs_no_users_code::<S>),
            has_had_inner: AtomicBool::new(false),
            serves_heap: AtomicBool::new(is_inside_heap()),
        }
    }

    pub(crate) fn is_inner(&self) -> bool {
        self.outer.is_some()
    }

    #[inline]
    pub(crate) fn serves_heap(&self) -> bool {
        self.serves_heap.load(Relaxed)
    }
}

#[inline]
fn is_inside_heap() -> bool {
    ReentryGuard::enter().is_none()
}

/// An arena or a pool on the list. One that has been leaked stays there after its source's borrows
/// have ended, so only [`release`](Self::release) calls the source.
pub(crate) trait Member: Sync {
    fn identity(&self) -> &Identity;

    fn stats(&self) -> ArenaStats;

    /// The free bytes that it is charged for.
    fn retained(&self) -> usize;

    /// How many of those have not been needed since the last call.
    fn take_idle(&self) -> usize;

    /// Gives about `goal` of them back to the source, and returns how many.
    ///
    /// # Safety
    /// Whatever the source borrows is still there.
    unsafe fn release(&self, goal: usize) -> usize;

    /// Refunds its charge, and takes no more.
    fn stop_counting(&self);

    /// Hands the memory that it does not use to `outer`, and returns how much.
    ///
    /// # Safety
    /// Its regions are blocks of `outer`.
    unsafe fn return_unused(&self, outer: &dyn Member) -> usize;

    /// Cuts a block down to `size` bytes where that is possible, or frees it if that is zero.
    ///
    /// # Safety
    /// The block at `address` is live, and the caller gives up all of it past `size`.
    unsafe fn truncate(&self, address: usize, size: usize);

    /// # Safety
    /// As [`ForkPhase::apply`].
    unsafe fn on_fork(&self, phase: ForkPhase);
}

/// The figures of every arena, oldest first.
pub(crate) fn stats() -> Vec<ArenaStats> {
    let mut all = Vec::new();
    list::visit(|_| true, |arena| all.push(arena.stats()));
    all
}

/// The free bytes that [`release`] could give back. It takes each arena's lock.
pub(crate) fn retained() -> usize {
    sum_over_reclaimable(|arena, _| arena.retained())
}

/// Gives about `goal` free bytes of the arenas that count back to the system, and returns how many.
pub(crate) fn release(goal: usize) -> usize {
    sum_over_reclaimable(|arena, released| match goal.saturating_sub(released) {
        0 => 0,
        wanted => {
            recall(arena);
            // SAFETY: the source of a reclaimable arena borrows nothing.
            unsafe { arena.release(wanted) }
        }
    })
}

/// As [`release`], for what has not been needed since the last call.
pub(crate) fn release_idle() -> usize {
    // SAFETY: the source of a reclaimable arena borrows nothing.
    sum_over_reclaimable(|arena, _| unsafe { arena.release(arena.take_idle()) })
}

/// `term` also gets the sum so far.
fn sum_over_reclaimable(term: impl Fn(&dyn Member, usize) -> usize) -> usize {
    let mut sum = 0;
    list::visit(|arena| arena.is_reclaimable, |arena| sum += term(arena, sum));
    sum
}

/// Takes back what the arenas inside `outer` do not use, and returns how much.
pub(crate) fn recall(outer: &dyn Member) -> usize {
    let (identity, mut returned) = (outer.identity(), 0);
    if identity.has_had_inner.load(Relaxed) {
        list::visit(
            |arena| arena.outer == Some(identity.serial),
            |inner| {
                recall(inner);
                // SAFETY: only `Within` names an outer arena, and takes its regions from that one.
                returned += unsafe { inner.return_unused(outer) };
            },
        );
    }
    returned
}

/// Makes `attempt`, and again each time that idle memory elsewhere has made room for it: that of
/// inner arenas, and under a limit of the process, that of any arena.
pub(crate) fn with_idle_memory<T>(
    arena: &Listed<impl Member>,
    size: usize,
    attempt: impl Fn() -> Result<T, Cause>,
) -> Result<T, Cause> {
    let mut outcome = attempt();
    if outcome.as_ref().is_err_and(Cause::is_temporary) && recall(&**arena) > 0 {
        outcome = attempt();
    }
    for goal in [size, usize::MAX] {
        if !matches!(outcome, Err(Cause::ProcessLimit { .. } | Cause::NodeLimit { .. })) {
            break;
        }
        // SAFETY: the arena's owner is alive, and with it the borrows of its source.
        if unsafe { arena.release(goal) } + release(goal) > 0 {
            outcome = attempt();
        }
    }
    outcome
}

/// Call when `arena` is asked for a block as a back end.
#[inline]
pub(crate) fn note_caller(arena: &impl Member, is_for_segment: bool) {
    if !arena.identity().serves_heap() && (is_for_segment || is_inside_heap()) {
        arena.identity().serves_heap.store(true, Relaxed);
        arena.stop_counting();
    }
}
