//! The one tree of limits: the process, and under it each node.
//!
//! A quota counts the bytes that heaps and arenas have been charged. `used` of the process is the
//! sum of its nodes' and of the memory that counts for no node.

pub(crate) mod soft;

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::units::NodeId;

/// How far small requests may pass a limit, so that a program can still report its error.
const LARGEST_OVERDRAFT: usize = 4 << 20;
/// They get this much of it at first, so that a refusal finds some left.
const FIRST_OVERDRAFT: usize = 2 << 20;
/// What a refusal leaves room for.
const AFTER_REFUSAL: usize = 1 << 20;
/// No machine has more addresses. Counting more, even for a moment, would look like pressure.
const LARGEST_CHARGE: usize = usize::MAX >> usize::BITS.saturating_sub(48);

pub(crate) static PROCESS: Quota = Quota::new();
static NODES: [Quota; NodeId::LIMIT] = [const { Quota::new() }; _];

/// Whether a charge may pass a limit by a little.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overdraft {
    Refused,
    Allowed,
}

/// Inverted, so that no limit is all zeroes and takes no room in the binary.
#[derive(Debug, Default)]
struct Bound(AtomicUsize);

impl Bound {
    #[inline]
    fn bytes(&self) -> usize {
        !self.0.load(Relaxed)
    }

    fn get(&self) -> Option<usize> {
        Some(self.bytes()).filter(|&bytes| bytes != usize::MAX)
    }

    fn set(&self, bytes: Option<usize>) {
        self.0.store(!bytes.unwrap_or(usize::MAX), Relaxed);
    }
}

#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Quota {
    used: AtomicUsize,
    peak: AtomicUsize,
    limit: Bound,
    soft_limit: Bound,
    /// What refusals have added to the first overdraft, since the quota was last within its limit.
    grace: AtomicUsize,
}

impl Quota {
    pub(crate) const fn new() -> Self {
        Self {
            used: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            limit: Bound(AtomicUsize::new(0)),
            soft_limit: Bound(AtomicUsize::new(0)),
            grace: AtomicUsize::new(0),
        }
    }

    pub(crate) fn of(node: NodeId) -> &'static Self {
        &NODES[node.index() % NodeId::LIMIT]
    }

    #[inline]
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
        self.limit.get()
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        self.limit.set(limit);
    }

    #[inline]
    pub(crate) fn soft_limit(&self) -> Option<usize> {
        self.soft_limit.get()
    }

    pub(crate) fn set_soft_limit(&self, limit: Option<usize>) {
        self.soft_limit.set(limit);
        soft::compare();
    }

    /// Whether `bytes` more would be past the limit.
    pub(crate) fn refuses(&self, bytes: usize) -> bool {
        self.used().saturating_add(bytes) > self.limit.bytes()
    }

    #[inline]
    fn ceiling(&self, overdraft: Overdraft) -> usize {
        self.limit.bytes().saturating_add(match overdraft {
            Overdraft::Refused => 0,
            Overdraft::Allowed => LARGEST_OVERDRAFT.min(FIRST_OVERDRAFT + self.grace.load(Relaxed)),
        })
    }

    #[inline]
    fn charge(&self, bytes: usize, overdraft: Overdraft) -> bool {
        crate::sys::count_shared_write();
        let limit = self.ceiling(overdraft);
        let add = |used: usize| used.checked_add(bytes).filter(|&used| used <= limit);
        self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    #[inline]
    fn note_growth(&self) {
        let used = self.used();
        if used > self.peak() {
            self.peak.fetch_max(used, Relaxed);
        }
        self.note_change();
    }

    /// Only the process has a soft limit.
    #[inline]
    fn note_change(&self) {
        if self.soft_limit().is_some() {
            soft::compare();
        }
    }

    #[inline]
    fn refund(&self, bytes: usize) {
        crate::sys::count_shared_write();
        let used = self.used.fetch_sub(bytes, Relaxed) - bytes;
        if self.grace.load(Relaxed) != 0 && used <= self.limit.bytes() {
            self.grace.store(0, Relaxed);
        }
        self.note_change();
    }
}

/// The way from a leaf of the tree to its root. Memory counts in every quota on it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quotas<'a> {
    pub(crate) node: &'a Quota,
    pub(crate) process: &'a Quota,
}

impl Quotas<'static> {
    /// For the process's memory on `node`, or for memory that is spread over nodes.
    pub(crate) fn of(node: Option<NodeId>) -> Self {
        static SPREAD: Quota = Quota::new();
        Self { node: node.map_or(&SPREAD, Quota::of), process: &PROCESS }
    }

    /// For memory that no limit counts.
    pub(crate) fn unlimited() -> Self {
        static UNLIMITED: [Quota; 2] = [const { Quota::new() }; _];
        Self { node: &UNLIMITED[0], process: &UNLIMITED[1] }
    }
}

impl<'a> Quotas<'a> {
    #[inline]
    fn both(self) -> [&'a Quota; 2] {
        [self.node, self.process]
    }

    /// The tighter limit.
    pub(crate) fn limit(self) -> Option<usize> {
        self.both().into_iter().filter_map(Quota::limit).min()
    }

    /// By how much the quotas may overstate what is in use: by a 64th of the tightest limit of
    /// either kind, and by nothing once one is passed.
    #[inline]
    pub(crate) fn tolerance(self) -> usize {
        let [node, process] =
            self.both().map(|it| match it.limit.bytes().min(it.soft_limit.bytes()) {
                usize::MAX => usize::MAX,
                limit if it.used() > limit => 0,
                limit => limit / 64,
            });
        node.min(process)
    }

    /// Leaves the caller of a refused request room to say so.
    pub(crate) fn note_refusal(self) {
        for quota in self.both() {
            let overdrawn = quota.used().saturating_sub(quota.limit.bytes());
            quota.grace.store((overdrawn + AFTER_REFUSAL).saturating_sub(FIRST_OVERDRAFT), Relaxed);
        }
    }

    /// Whether small requests may have about `bytes` more.
    #[inline]
    pub(crate) fn have_room_for(self, bytes: usize) -> bool {
        self.both().iter().all(|it| it.used() + bytes <= it.ceiling(Overdraft::Allowed))
    }

    /// Counts `bytes` that are in use already.
    pub(crate) fn force_charge(self, bytes: usize) {
        for quota in self.both() {
            quota.used.fetch_add(bytes, Relaxed);
            quota.note_growth();
        }
    }

    /// Runs `allocate` if the limits allow `bytes` more, and counts them if it succeeds.
    #[inline]
    pub(crate) fn charge<T>(
        self,
        bytes: usize,
        overdraft: Overdraft,
        allocate: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        self.begin_charge(bytes, overdraft)?;
        let allocated = allocate();
        self.end_charge(bytes, allocated.is_some());
        allocated
    }

    /// The first half of [`Self::charge`]. After a success, [`Self::end_charge`] follows.
    pub(crate) fn begin_charge(self, bytes: usize, overdraft: Overdraft) -> Option<()> {
        if bytes > LARGEST_CHARGE || !self.node.charge(bytes, overdraft) {
            return None;
        }
        if !self.process.charge(bytes, overdraft) {
            self.node.refund(bytes);
            return None;
        }
        Some(())
    }

    pub(crate) fn end_charge(self, bytes: usize, is_used: bool) {
        match is_used {
            true => self.both().into_iter().for_each(Quota::note_growth),
            false => self.refund(bytes),
        }
    }

    /// As [`Self::charge`], for a block that goes from `old` bytes to `new`.
    pub(crate) fn resize<T>(
        self,
        (old, new): (usize, usize),
        overdraft: Overdraft,
        resize: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        match new > old {
            true => self.charge(new - old, overdraft, resize),
            false => resize().inspect(|_| self.refund(old - new)),
        }
    }

    #[inline]
    pub(crate) fn refund(self, bytes: usize) {
        self.both().into_iter().for_each(|quota| quota.refund(bytes));
    }
}
