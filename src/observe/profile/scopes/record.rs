//! A scope's record, and the references that keep it.
//!
//! 1. Each [`Scope`] is one reference, and a record with claimed bytes has one more. So a block
//!    keeps its scopes without being counted itself.
//! 2. A record's [`Identity`] changes only while it has no reference, in the hands of a [`Spare`].
//! 3. A record is in [`ALL`] from its allocation until it is freed, and comes from the internal heap.

use core::cell::UnsafeCell;
use core::hash::BuildHasherDefault;
use core::mem::ManuallyDrop;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};
use std::sync::Arc;

use super::local;
use crate::heap::reserve;
use crate::observe::profile::ledger::{Map, UsageCounters, UsageTable};
use crate::sys::{self, ForkPhase, Lock};
use crate::thread_cache::with_reentry_guard;

pub(super) const NO_BUDGET: usize = usize::MAX;
const SHARDS: usize = 16;

pub(super) static SCOPES: UsageTable<Arc<Label>> = UsageTable::new(4096);
static ALL: [Lock<Map<usize, ()>>; SHARDS] =
    [const { Lock::new(Map::with_hasher(BuildHasherDefault::new())) }; _];

/// What reports group scopes by.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label {
    pub path: String,
    pub operation: Option<String>,
}

/// A record's line in the reports.
pub(super) struct Account {
    pub label: Arc<Label>,
    pub counters: Arc<UsageCounters>,
}

#[derive(Default)]
pub(super) struct Identity {
    pub path: String,
    pub operation: Option<String>,
    pub step: Option<u64>,
    pub parent: Option<Scope>,
    /// Whether this is only its parent under another operation or step.
    pub is_alias: bool,
    /// How many scopes are around it.
    pub depth: usize,
}

/// On cache lines of its own, since every charge writes it. The `budget` module explains the sums.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Record {
    references: AtomicUsize,
    pub claimed: AtomicUsize,
    pub reserved: AtomicUsize,
    pub room: AtomicUsize,
    pub budget: AtomicUsize,
    pub peak: AtomicUsize,
    /// 0, or one more than the bytes that hooks are asked to make room for within the budget.
    pub wanted: AtomicUsize,
    /// Null until it is first needed.
    account: AtomicPtr<Account>,
    identity: UnsafeCell<Identity>,
    /// The number and size of each reservation, oldest first.
    pub tickets: Lock<Vec<(usize, usize)>>,
}

impl Record {
    #[inline]
    pub(super) fn identity(&self) -> &Identity {
        // SAFETY: by rule 2 only `Spare::into_scope` and `release` write it, and neither lends it out.
        unsafe { &*self.identity.get() }
    }

    #[inline]
    pub(super) fn parent(&self) -> Option<&Self> {
        self.identity().parent.as_ref().map(Scope::record)
    }

    /// This record, and then those around it.
    #[inline]
    pub(super) fn lineage(&self) -> impl Iterator<Item = &Self> {
        core::iter::successors(Some(self), |record| record.parent())
    }

    pub(super) fn is_within(&self, outer: &Self) -> bool {
        self.lineage().any(|record| ptr::eq(record, outer))
    }

    /// The record that has this one's figures and budget.
    #[inline]
    pub(super) fn base(&self) -> &Self {
        self.parent().filter(|_| self.identity().is_alias).unwrap_or(self)
    }

    #[inline]
    pub(super) fn live(&self) -> usize {
        self.claimed.load(Relaxed).saturating_sub(self.reserved.load(Relaxed))
    }

    /// One more reference to a record that has some.
    #[inline]
    pub(super) fn share(&self) -> Scope {
        if self.references.fetch_add(1, Relaxed) > isize::MAX as usize {
            sys::die(format_args!("too many clones of a scope"));
        }
        Scope(NonNull::from(self))
    }

    pub(super) fn address(&self) -> usize {
        ptr::from_ref(self).expose_provenance()
    }

    /// `None` if there is no memory to open it.
    #[inline]
    pub(super) fn account(&self) -> Option<&Account> {
        // SAFETY: an account is freed only by a `Spare`, when nobody else has the record.
        unsafe { self.account.load(Acquire).as_ref() }.or_else(|| self.open_account())
    }

    #[cold]
    fn open_account(&self) -> Option<&Account> {
        with_reentry_guard(|| {
            reserve::is_whole().then_some(())?;
            let label = self.new_label();
            let new =
                Box::into_raw(Box::new(Account { counters: SCOPES.open(label.clone()), label }));
            if self.account.compare_exchange(ptr::null_mut(), new, Release, Relaxed).is_err() {
                // SAFETY: it came from a box, and nobody else has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
            self.account()
        })
    }

    pub(super) fn new_label(&self) -> Arc<Label> {
        let Identity { path, operation, .. } = self.identity();
        Arc::new(Label { path: path.clone(), operation: operation.clone() })
    }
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
#[must_use = "a scope counts nothing until `enter`, `run` or `wrap` is called"]
pub struct Scope(NonNull<Record>);

// SAFETY: references are counted atomically, and the last one may release the record on any thread.
unsafe impl Send for Scope {}
// SAFETY: by rule 2 a shared record changes only through its atomics and its lock.
unsafe impl Sync for Scope {}
impl UnwindSafe for Scope {}
impl RefUnwindSafe for Scope {}

impl Scope {
    #[inline]
    pub(super) fn record(&self) -> &Record {
        // SAFETY: by rule 1 this reference keeps it.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    /// The caller owns one of the references to `record`, and gives it up.
    #[inline]
    pub(super) unsafe fn adopt(record: NonNull<Record>) -> Self {
        Self(record)
    }
}

impl Clone for Scope {
    #[inline]
    fn clone(&self) -> Self {
        self.record().share()
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        if self.record().references.fetch_sub(1, AcqRel) == 1 {
            release(Spare(self.0));
        }
    }
}

/// Follows the last reference. It loops, since a free may get here on a small stack.
fn release(mut spare: Spare) {
    loop {
        // SAFETY: rule 2, a spare's holder has its identity to itself.
        let parent = unsafe { (*spare.record().identity.get()).parent.take() };
        local::keep_record(spare);
        match parent.map(ManuallyDrop::new) {
            Some(it) if it.record().references.fetch_sub(1, AcqRel) == 1 => spare = Spare(it.0),
            _ => return,
        }
    }
}

/// A record without references. It keeps its name and account, which its next use often has too.
pub(super) struct Spare(NonNull<Record>);

/// A path in pieces, and an operation.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub path: [&'a str; 3],
    pub operation: Option<&'a str>,
}

impl Spare {
    /// The caller is behind the re-entry guard.
    fn new() -> Self {
        let record = Box::leak(Box::<Record>::default());
        shard(record.address()).lock().insert(record.address(), ());
        Self(NonNull::from(record))
    }

    fn record(&self) -> &Record {
        // SAFETY: it is freed only when this is dropped.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(super) fn has(&self, name: Name<'_>) -> bool {
        let Identity { path, operation, .. } = self.record().identity();
        let mut pieces = name.path.iter().filter(|piece| !piece.is_empty());
        pieces.try_fold(path.as_str(), |rest, piece| rest.strip_prefix(piece)) == Some("")
            && operation.as_deref() == name.operation
    }

    /// `spare` under another name, or else a new record.
    pub(super) fn named(spare: Option<Self>, name: Name<'_>) -> Self {
        with_reentry_guard(|| {
            let spare = spare.unwrap_or_else(Self::new);
            spare.close_account();
            // SAFETY: rule 2, a spare's holder has its identity to itself.
            let Identity { path, operation, .. } = unsafe { &mut *spare.record().identity.get() };
            path.clear();
            path.extend(name.path);
            match (operation, name.operation) {
                (Some(old), Some(new)) => new.clone_into(old),
                (old, new) => *old = new.map(str::to_owned),
            }
            spare
        })
    }

    fn close_account(&self) {
        if let Some(account) = NonNull::new(self.record().account.load(Relaxed)) {
            self.record().account.store(ptr::null_mut(), Relaxed);
            // SAFETY: it came from a box, and only this record pointed at it.
            drop(unsafe { Box::from_raw(account.as_ptr()) });
        }
    }

    #[inline]
    pub(super) fn into_scope(
        self,
        parent: Option<&Record>,
        step: Option<u64>,
        is_alias: bool,
    ) -> Scope {
        let this = ManuallyDrop::new(self);
        let record = this.record();
        // SAFETY: rule 2, a spare's holder has its identity to itself.
        let identity = unsafe { &mut *record.identity.get() };
        identity.depth = parent.map_or(0, |parent| parent.identity().depth + 1);
        (identity.parent, identity.step, identity.is_alias) =
            (parent.map(Record::share), step, is_alias);
        record.budget.store(NO_BUDGET, Relaxed);
        record.peak.store(0, Relaxed);
        record.wanted.store(0, Relaxed);
        record.references.store(1, Release);
        Scope(this.0)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        with_reentry_guard(|| {
            let address = self.record().address();
            shard(address).lock().remove(&address);
            self.close_account();
            // SAFETY: it came from a box, has no reference, and can no longer be found in `ALL`.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        });
    }
}

pub(super) fn shard_index(address: usize, shards: usize) -> usize {
    address / size_of::<Record>() % shards
}

fn shard(address: usize) -> &'static Lock<Map<usize, ()>> {
    &ALL[shard_index(address, SHARDS)]
}

/// Every scope that has claimed bytes. The caller is behind the re-entry guard.
pub(super) fn holders() -> Vec<Scope> {
    let mut holders = Vec::new();
    for shard in &ALL {
        holders.extend(shard.lock().keys().filter_map(|&address| {
            // SAFETY: by rule 3 it is not freed while the shard is locked.
            let record: &Record = unsafe { &*ptr::with_exposed_provenance(address) };
            (record.claimed.load(Relaxed) > 0).then_some(())?;
            record.references.fetch_update(Acquire, Relaxed, |it| (it > 0).then(|| it + 1)).ok()?;
            Some(Scope(NonNull::from(record)))
        }));
    }
    holders
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe {
        ALL.iter().for_each(|shard| phase.apply(shard));
        SCOPES.on_fork(phase);
    }
}
