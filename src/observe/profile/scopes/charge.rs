//! Charging a block to a scope, from its allocation through any `realloc` to its free.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use std::sync::Arc;

use super::budget::{self, Claim};
use super::record::{self, Label, Record, Scope};
use super::{entered, local, refusal};
use crate::heap::origin::owners::{self, Owner};
use crate::observe::profile::ledger::{Change, Map, Weight};
use crate::observe::profile::picking::{self, EXACT_FOR_SCOPES};
use crate::toolkit::backend::Block;

/// A budget has no room for the request.
pub(crate) struct Refused;

/// Whether a request fails at a budget that its thread enforces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Strictness {
    Strict,
    Lenient,
}

/// Runs `take`, and claims `bytes` if it succeeds. Where a budget is enforced the claim comes first.
#[inline(always)]
fn claim_for<T>(
    record: &Record,
    bytes: usize,
    strictness: Strictness,
    take: impl FnOnce() -> Option<T>,
) -> Result<Option<T>, Refused> {
    let is_strict = strictness == Strictness::Strict && entered::is_enforcing();
    let early = if is_strict { Some(claim_strictly(record, bytes)?) } else { None };
    let taken = take();
    match (early, &taken) {
        (Some(claim), None) => {
            claim.cancel();
            refusal::note_credit(bytes);
        }
        (Some(claim), Some(_)) => claim.commit(),
        (None, Some(_)) => record.charge(bytes),
        (None, None) => {}
    }
    Ok(taken)
}

#[inline(never)]
fn claim_strictly(record: &Record, bytes: usize) -> Result<Claim<'_>, Refused> {
    // Looking first keeps a hopeless request out of the inner scopes' figures.
    let claim = || Claim::new(record, bytes, entered::enforces);
    record.too_full(bytes, entered::enforces).map_or_else(claim, Err).or_else(|full| {
        let is_pardoned = refusal::pardon_or_note(full, bytes);
        is_pardoned.then(|| Claim::new(record, bytes, |_| false).ok()).flatten().ok_or(Refused)
    })
}

/// Counts a change for the reports.
#[inline(always)]
fn count(record: &Record, change: Change) {
    let Some(account) = record.account() else { return };
    let steps = record.identity().step.map_or(0, |step| step.saturating_add(1));
    if steps != 0 && steps > account.counters.steps.load(Relaxed) {
        account.counters.steps.fetch_max(steps, Relaxed);
    }
    local::count(&account.counters, change);
}

/// Charges the block that `take` gives, of `size` bytes, to this thread's scope as `bytes`. The
/// block is on the page map, and a small one is of a heap for samples. The caller is behind the
/// re-entry guard. `take` runs no code of the program's.
#[inline(always)]
pub(crate) fn allocate_cached(
    (bytes, size): (usize, usize),
    strictness: Strictness,
    take: impl FnOnce() -> Option<Block>,
) -> Result<Option<Block>, Refused> {
    entered::with_innermost(|record| allocate_for(record, (bytes, size), strictness, take))
        .unwrap_or(Ok(None))
}

/// As [`allocate_cached`], for a `take` that may run callbacks, which may leave scopes.
#[inline(never)]
pub(crate) fn allocate(
    (bytes, size): (usize, usize),
    strictness: Strictness,
    take: &mut dyn FnMut() -> Option<Block>,
) -> Result<Option<Block>, Refused> {
    match Scope::current() {
        Some(scope) => allocate_for(scope.record(), (bytes, size), strictness, take),
        None => Ok(take()),
    }
}

#[inline(always)]
fn allocate_for(
    record: &Record,
    (bytes, size): (usize, usize),
    strictness: Strictness,
    take: impl FnOnce() -> Option<Block>,
) -> Result<Option<Block>, Refused> {
    let block = claim_for(record, bytes, strictness, take)?;
    if let Some(block) = &block {
        count(record, Change::charge(Weight::new(bytes, size)));
        Charge(Owner { id: record.address(), bytes, size }).attach(block.start);
    }
    Ok(block)
}

/// What a block has cost its scope, while the page map does not have it. Dropping it credits that.
pub(crate) struct Charge(Owner);

impl Charge {
    /// Takes a block's charge off the map. The caller holds the block, which `entry` describes.
    #[inline]
    pub(crate) fn detach(block: usize, entry: crate::heap::Entry) -> Option<Self> {
        owners::take(block, entry).map(Self)
    }

    /// Without memory for the map, the block is credited now.
    #[inline]
    pub(crate) fn attach(self, block: NonNull<u8>) {
        if owners::set(block.addr().get(), self.0).is_some() {
            core::mem::forget(self);
        }
    }

    #[inline]
    fn record(&self) -> &Record {
        // SAFETY: the id is a record's address, and the bytes that this has claimed keep it.
        unsafe { &*ptr::with_exposed_provenance(self.0.id) }
    }

    /// Whether `realloc` to `size` has to carry this charge along. In a scope, the small blocks that
    /// were passed over are sampled again when they move, so those that were picked must be too.
    pub(crate) fn outlasts(&self, size: usize) -> bool {
        self.0.bytes == self.0.size || size >= EXACT_FOR_SCOPES || !entered::is_inside()
    }

    /// What the block counts for at `size`. A sample stands for the same bytes until it is exact.
    fn weight_at(&self, size: usize) -> usize {
        let Owner { bytes, size: old, .. } = self.0;
        match size {
            _ if bytes == old || size >= EXACT_FOR_SCOPES => size,
            _ if size < old => (bytes * size / old).max(size),
            _ => bytes.max(size),
        }
    }
}

impl Drop for Charge {
    #[inline(always)]
    fn drop(&mut self) {
        let Owner { bytes, size, .. } = self.0;
        count(self.record(), Change::credit(Weight::new(bytes, size)));
        refusal::note_credit(bytes);
        // SAFETY: a charge has claimed its bytes from the record's whole lineage.
        unsafe { budget::credit(self.record().into(), bytes) };
    }
}

/// What this thread's scope is charged for a block that counts exactly.
#[inline]
pub(crate) fn exact(size: usize) -> usize {
    if entered::is_inside() { size } else { 0 }
}

/// Whether a block that has no charge gets one when it grows to `size` on this thread.
#[inline]
pub(crate) fn adopts(size: usize) -> bool {
    size >= EXACT_FOR_SCOPES && entered::is_inside()
}

/// Runs `resize`, which takes `block` to `size` and leaves it where a charge can be attached. The
/// scope of `old`, or else this thread's, is charged for the difference.
pub(crate) fn reallocate(
    block: NonNull<u8>,
    old: Option<Charge>,
    size: usize,
    resize: &mut dyn FnMut() -> Option<NonNull<u8>>,
) -> Option<NonNull<u8>> {
    let Some(scope) = old.as_ref().map(|it| it.record().share()).or_else(Scope::current) else {
        return resize();
    };
    let (record, bytes) = (scope.record(), old.as_ref().map_or(size, |it| it.weight_at(size)));
    let (had, old_size) = old.as_ref().map_or((0, 0), |it| (it.0.bytes, it.0.size));
    let gain = bytes.saturating_sub(had);
    let Ok(Some(moved)) = claim_for(record, gain, Strictness::Strict, resize) else {
        old.into_iter().for_each(|charge| charge.attach(block));
        return None;
    };
    core::mem::forget(old);
    // SAFETY: the old charge had claimed these bytes, and `scope` keeps the records.
    unsafe { budget::credit(record.into(), had.saturating_sub(bytes)) };
    count(record, Change::credit(Weight::new(had, old_size)));
    count(record, Change::charge(Weight::new(bytes, size)));
    Charge(Owner { id: record.address(), bytes, size }).attach(moved);
    picking::follow_budget();
    Some(moved)
}

/// Charges time on a slow path to this thread's scope.
pub(crate) fn spend(time: Duration) {
    entered::with_innermost(|record| record.account().map(|it| it.counters.spend(time)));
}

/// Visits the label, the address and the charge of each block that a scope has. The caller is behind
/// the re-entry guard.
pub(crate) fn each_block(mut visit: impl FnMut(&Arc<Label>, usize, Owner)) {
    let holders = record::holders();
    let labels: Map<_, _> = holders.iter().map(|it| (it.record().address(), it.label())).collect();
    owners::for_each(|address, owner| {
        labels.get(&owner.id).into_iter().for_each(|label| visit(label, address, owner));
    });
}
