//! Limits. An account counts the slabs and larger blocks that back ends have handed out, less
//! the pages of those slabs that have been released.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::cache::{EXTENT_ALIGN, MEDIUM_MAX};
use crate::units::NodeId;

/// How far small requests may pass a limit, so that a program can still report its error.
pub(crate) const OVERDRAFT: usize = 4 << 20;
/// They get this much of it at first, so that a refusal finds some left.
const FIRST_OVERDRAFT: usize = 2 << 20;
/// What a refusal leaves room for.
const AFTER_REFUSAL: usize = 1 << 20;

pub(crate) static PROCESS: Account = Account::new();
static NODES: [Account; NodeId::LIMIT] = [const { Account::new() }; _];

#[repr(align(64))]
pub(crate) struct Account {
    used: AtomicUsize,
    peak: AtomicUsize,
    /// Inverted, so that an account without a limit is all zeroes and takes no room in the binary.
    not_limit: AtomicUsize,
    /// What refusals have added to the first overdraft, since the account was last within its limit.
    grace: AtomicUsize,
}

impl Account {
    pub(super) const fn new() -> Self {
        Self {
            used: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            not_limit: AtomicUsize::new(0),
            grace: AtomicUsize::new(0),
        }
    }

    pub(crate) fn of(node: NodeId) -> &'static Self {
        &NODES[node.index() % NodeId::LIMIT]
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    pub(crate) fn reset_peak(&self) {
        self.peak.store(self.used(), Relaxed);
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        Some(!self.not_limit.load(Relaxed)).filter(|&limit| limit != usize::MAX)
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        self.not_limit.store(!limit.unwrap_or(usize::MAX), Relaxed);
    }

    /// Whether a request of `size` bytes, with what rounding adds to it, is past the limit.
    pub(crate) fn refuses(&self, size: usize) -> bool {
        let rounded = size.saturating_add(size.min(MEDIUM_MAX) / 8 + EXTENT_ALIGN);
        self.limit().is_some_and(|limit| self.used().saturating_add(rounded) > limit)
    }

    #[inline]
    fn ceiling(&self, overdraft: usize) -> usize {
        let overdraft = overdraft.min(FIRST_OVERDRAFT + self.grace.load(Relaxed));
        (!self.not_limit.load(Relaxed)).saturating_add(overdraft)
    }

    /// Returns false, and counts nothing, if `bytes` would pass the limit by more than `overdraft`.
    #[inline]
    pub(super) fn charge(&self, bytes: usize, overdraft: usize) -> bool {
        let limit = self.ceiling(overdraft);
        let add = |used: usize| used.checked_add(bytes).filter(|&used| used <= limit);
        self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    /// Follows a charge whose allocation has succeeded.
    #[inline]
    pub(super) fn note_peak(&self) {
        let used = self.used();
        if used > self.peak() {
            self.peak.fetch_max(used, Relaxed);
        }
    }

    #[inline]
    pub(super) fn credit(&self, bytes: usize) {
        let used = self.used.fetch_sub(bytes, Relaxed) - bytes;
        if self.grace.load(Relaxed) != 0 && used <= self.ceiling(0) {
            self.grace.store(0, Relaxed);
        }
    }
}

/// The two accounts that a heap's memory counts in.
#[derive(Clone, Copy)]
pub(crate) struct Accounts {
    pub(crate) node: &'static Account,
    pub(crate) process: &'static Account,
}

impl Accounts {
    /// The tighter limit.
    pub(crate) fn limit(self) -> Option<usize> {
        self.node.limit().into_iter().chain(self.process.limit()).min()
    }

    /// Leaves the caller of a refused request room to say so.
    pub(crate) fn note_refusal(self) {
        for account in [self.node, self.process] {
            let overdrawn = account.used().saturating_sub(account.ceiling(0));
            account
                .grace
                .store((overdrawn + AFTER_REFUSAL).saturating_sub(FIRST_OVERDRAFT), Relaxed);
        }
    }

    /// Whether small requests may have about `bytes` more.
    #[inline]
    pub(super) fn have_room_for(self, bytes: usize) -> bool {
        [self.node, self.process].iter().all(|it| it.used() + bytes <= it.ceiling(OVERDRAFT))
    }

    /// Counts `bytes` that are in use already.
    pub(super) fn owe(self, bytes: usize) {
        for account in [self.node, self.process] {
            account.used.fetch_add(bytes, Relaxed);
            account.note_peak();
        }
    }

    /// Runs `allocate` if both limits allow `bytes` more, and counts them if it succeeds.
    #[inline]
    pub(super) fn spend<T>(
        self,
        bytes: usize,
        overdraft: usize,
        allocate: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        // More than an address space: counting it for a moment would look like pressure.
        if bytes > super::LAST_ADDRESS || !self.node.charge(bytes, overdraft) {
            return None;
        }
        if !self.process.charge(bytes, overdraft) {
            self.node.credit(bytes);
            return None;
        }
        let allocated = allocate();
        match allocated {
            Some(_) => [self.node, self.process].into_iter().for_each(Account::note_peak),
            None => self.refund(bytes),
        }
        allocated
    }

    /// As [`Self::spend`], for a block that goes from `old` bytes to `new`.
    pub(crate) fn resize<T>(
        self,
        (old, new): (usize, usize),
        overdraft: usize,
        resize: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        match new > old {
            true => self.spend(new - old, overdraft, resize),
            false => resize().inspect(|_| self.refund(old - new)),
        }
    }

    #[inline]
    pub(super) fn refund(self, bytes: usize) {
        self.node.credit(bytes);
        self.process.credit(bytes);
    }
}
