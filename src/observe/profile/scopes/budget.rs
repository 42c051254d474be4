//! Claiming bytes from a scope and those around it.
//!
//! Once no claim is in flight, each record has:
//!
//! ```text
//! reserved = room + the children's reserved      room: what its own reservations have left
//! claimed  = reserved + the bytes of the blocks charged to it and to the scopes inside it
//! ```
//!
//! A budget bounds `claimed`, so one compare-and-swap for each record decides a request. A request
//! that an outer record refuses is taken back from the inner ones. For that moment it can cause
//! another to be refused, but never lets one pass.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::*;

use arrayvec::ArrayVec;

use super::hooks;
use super::record::{self, Record, Scope};
use crate::sys::{ForkPhase, Lock};
use crate::thread_cache::with_reentry_guard;

/// One request draws on the reservations of at most so many scopes.
const MOST_DRAWS: usize = 4;

/// A record's tickets are locked only under one of these, which a fork can hold.
static TICKET_LOCKS: [Lock<()>; 16] = [const { Lock::new(()) }; _];

impl Record {
    #[inline]
    fn note_claim(&self, before: usize, bytes: usize) {
        if before == 0 && bytes > 0 {
            core::mem::forget(self.share());
        }
    }

    #[inline]
    pub(super) fn check_budget(&self) {
        if self.live() > self.budget.load(Relaxed) {
            hooks::ask_for_room(self, 0);
        }
    }

    /// Brings the peak up to date. That precedes every fall and every reading, so a rise need not.
    #[inline]
    pub(super) fn note_peak(&self) {
        let live = self.live();
        if live > self.peak.load(Relaxed) {
            self.peak.fetch_max(live, Relaxed);
        }
    }

    /// Claims the bytes of a block that exists, whatever the budgets.
    #[inline]
    pub(super) fn charge(&self, bytes: usize) {
        if self.lineage().any(|it| it.room.load(Relaxed) > 0) {
            return self.charge_drawing(bytes);
        }
        for record in self.lineage() {
            record.note_claim(record.claimed.fetch_add(bytes, AcqRel), bytes);
            record.check_budget();
        }
    }

    #[inline(never)]
    fn charge_drawing(&self, bytes: usize) {
        Claim::new(self, bytes, |_| false).into_iter().for_each(Claim::commit);
    }

    /// Adds to this record alone. It fails if it is past its budget then, and `is_strict` says so.
    #[inline]
    fn try_claim(&self, bytes: usize, is_strict: impl Fn(&Self) -> bool) -> bool {
        let fits = |&sum: &usize| sum <= self.limit() || !is_strict(self);
        bytes == 0
            || (self.claimed.fetch_update(AcqRel, Relaxed, |it| it.checked_add(bytes).filter(fits)))
                .map(|before| self.note_claim(before, bytes))
                .is_ok()
    }

    #[inline]
    pub(super) fn limit(&self) -> usize {
        self.budget.load(Relaxed).min(isize::MAX as usize)
    }

    #[inline]
    fn free(&self) -> usize {
        self.limit().saturating_sub(self.claimed.load(Relaxed))
    }

    /// The first record whose budget a request would pass, of those for which `is_strict` is true.
    pub(super) fn too_full(
        &self,
        mut bytes: usize,
        is_strict: impl Fn(&Self) -> bool,
    ) -> Option<&Self> {
        self.lineage().find(|it| {
            bytes = bytes.saturating_sub(it.room.load(Relaxed));
            bytes > it.free() && is_strict(it)
        })
    }

    /// Runs `work` on the reservations' numbers and sizes.
    pub(super) fn with_tickets<R>(&self, work: impl FnOnce(&mut Vec<(usize, usize)>) -> R) -> R {
        with_reentry_guard(|| {
            let _stripe =
                TICKET_LOCKS[record::shard_index(self.address(), TICKET_LOCKS.len())].lock();
            work(&mut self.tickets.lock())
        })
    }

    /// Claims bytes that no block has, for [`Record::room`]. The error is the record that is full.
    pub(super) fn set_aside(&self, bytes: usize) -> Result<(), &Self> {
        if let Some(full) = self.lineage().find(|it| bytes > it.free()) {
            return Err(full);
        }
        // `reserved` rises first and falls last, so that room never shows in a peak.
        self.lineage().for_each(|it| _ = it.reserved.fetch_add(bytes, Relaxed));
        let Some(full) = self.lineage().find(|it| !it.try_claim(bytes, |_| true)) else {
            return Ok(());
        };
        // SAFETY: each record below the full one has just had the bytes.
        unsafe { give_up(self.into(), Some(full), bytes) };
        self.lineage().for_each(|it| _ = it.reserved.fetch_sub(bytes, Relaxed));
        Err(full)
    }

    /// # Safety
    /// The caller has taken `bytes` out of this record's room, and has a reference to it.
    pub(super) unsafe fn return_room(&self, bytes: usize) {
        // SAFETY: room is claimed from the whole lineage.
        unsafe { give_up(self.into(), None, bytes) };
        self.lineage().for_each(|it| _ = it.reserved.fetch_sub(bytes, Relaxed));
    }
}

/// Takes a block's bytes from `record` and those around it. That may release them.
///
/// # Safety
/// The bytes have been committed to `record`.
#[inline]
pub(super) unsafe fn credit(record: NonNull<Record>, bytes: usize) {
    // SAFETY: the bytes keep the whole lineage until they are given up.
    unsafe {
        record.as_ref().lineage().for_each(Record::note_peak);
        give_up(record, None, bytes);
    }
}

/// Subtracts from `first` and the records around it, short of `end`. That may release them.
///
/// # Safety
/// The caller has claimed `bytes` from each of them.
#[inline]
unsafe fn give_up(first: NonNull<Record>, end: Option<&Record>, bytes: usize) {
    let mut next = Some(first).filter(|_| bytes > 0);
    while let Some(at) = next.filter(|&at| Some(at) != end.map(NonNull::from)) {
        // SAFETY: each record is kept by the bytes that it has yet to lose. Whoever takes its last
        // ones owns the reference that claimed bytes have.
        unsafe {
            next = at.as_ref().parent().map(NonNull::from);
            if at.as_ref().claimed.fetch_sub(bytes, AcqRel) == bytes {
                drop(Scope::adopt(at));
            }
        }
    }
}

/// Bytes for a block that may not exist yet. It is either committed or cancelled.
#[must_use]
pub(super) struct Claim<'a> {
    record: &'a Record,
    bytes: usize,
    /// What came out of reservations, innermost first. The records from there on had it already.
    draws: ArrayVec<(&'a Record, usize), MOST_DRAWS>,
}

impl<'a> Claim<'a> {
    /// The error is the record that is full.
    #[inline]
    pub(super) fn new(
        record: &'a Record,
        bytes: usize,
        is_strict: impl Fn(&Record) -> bool + Copy,
    ) -> Result<Self, &'a Record> {
        let (mut claim, mut needed) = (Self { record, bytes, draws: ArrayVec::new() }, bytes);
        for it in record.lineage() {
            if it.room.load(Relaxed) > 0 && !claim.draws.is_full() {
                let draw = |room: usize| Some(room.saturating_sub(needed));
                let drawn = it.room.fetch_update(AcqRel, Relaxed, draw).unwrap_or(0).min(needed);
                claim.draws.push((it, drawn));
                needed -= drawn;
            }
            if !it.try_claim(needed, is_strict) {
                claim.undo(Some(it));
                return Err(it);
            }
        }
        Ok(claim)
    }

    #[inline]
    pub(super) fn commit(self) {
        for &(record, drawn) in &self.draws {
            record.lineage().for_each(|it| _ = it.reserved.fetch_sub(drawn, Relaxed));
        }
        for record in self.record.lineage() {
            record.check_budget();
        }
    }

    pub(super) fn cancel(self) {
        self.undo(None);
    }

    #[cold]
    fn undo(self, end: Option<&Record>) {
        let mut claimed = self.bytes;
        for it in self.record.lineage().take_while(|it| end.is_none_or(|end| !ptr::eq(*it, end))) {
            claimed -= self.draws.iter().find(|draw| ptr::eq(draw.0, it)).map_or(0, |draw| draw.1);
            // SAFETY: that is what `new` added to this record.
            unsafe { give_up(it.into(), it.parent(), claimed) };
        }
        for (record, drawn) in self.draws {
            // A reservation may have been dropped meanwhile, and then its part has no place to go back to.
            let kept = record.with_tickets(|tickets| {
                let promised: usize = tickets.iter().map(|ticket| ticket.1).sum();
                let kept = drawn.min(promised.saturating_sub(record.room.load(Relaxed)));
                record.room.fetch_add(kept, AcqRel);
                kept
            });
            // SAFETY: `new` took it out of the room, and the claim's maker keeps the lineage.
            unsafe { record.return_room(drawn - kept) };
        }
    }
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    TICKET_LOCKS.iter().for_each(|lock| unsafe { phase.apply(lock) });
}
