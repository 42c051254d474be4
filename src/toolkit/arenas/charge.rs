//! What an arena counts for in the limits of the process and of its node.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Identity;
use crate::base::quota::{Overdraft, PROCESS, Quota, Quotas};
use crate::base::settings::{Limit, same_word};
use crate::toolkit::error::Cause;
use crate::{sys, topology};

/// A growing arena is charged this far ahead, so that its small blocks touch no shared counter.
const BATCH: usize = 64 << 10;

static HAS_LIMITS: AtomicBool = AtomicBool::new(false);

/// Puts the process's settings in force: its own limit, and the one for each node.
pub(crate) fn set_limits(process: Option<usize>, node: Option<usize>) {
    HAS_LIMITS.store(true, Relaxed);
    PROCESS.set_limit(process);
    if node.is_some() {
        topology::Topology::current().nodes().iter().for_each(|id| Quota::of(id).set_limit(node));
    }
}

/// Where nothing has started the heap, the variables are the only settings. Start-up is left to
/// complain of a bad value.
#[cold]
fn read_limits() {
    let (mut process, mut node) = (None, None);
    sys::trusted_environment(|entry| {
        let setting = str::from_utf8(entry).ok().and_then(|it| it.strip_prefix("NODALLOC_"));
        let Some((name, value)) = setting.and_then(|it| it.split_once('=')) else { return };
        let limit = || value.parse().ok().and_then(Limit::checked).map(topology::resolve);
        if same_word(name, "LIMIT") {
            process = limit();
        } else if same_word(name, "NODE_LIMIT") {
            node = limit();
        }
    });
    if !HAS_LIMITS.load(Relaxed) {
        set_limits(process, node);
    }
}

/// The bytes that one arena has been charged. Dropping it refunds them.
pub(crate) struct Charge {
    /// `None` if the arena counts for nothing.
    quotas: Option<Quotas<'static>>,
    bytes: usize,
}

impl Charge {
    pub(crate) fn new(arena: &Identity, source_counts: bool) -> Self {
        let counts = source_counts && !arena.serves_heap();
        if counts && !HAS_LIMITS.load(Relaxed) && !cfg!(nodalloc_loom) {
            read_limits();
        }
        Self { quotas: counts.then(|| Quotas::of(arena.node)), bytes: 0 }
    }

    pub(crate) fn counts(&self) -> bool {
        self.quotas.is_some()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Raises the charge to `held` bytes or a little more, if the limits allow that.
    #[inline]
    pub(crate) fn cover(&mut self, held: usize) -> Result<(), Cause> {
        let Some(quotas) = self.quotas.filter(|_| held > self.bytes) else { return Ok(()) };
        let needed = held - self.bytes;
        let try_charge = |more| quotas.charge(more, Overdraft::Refused, || Some(more));
        let charged = try_charge(needed.max(BATCH)).or_else(|| try_charge(needed));
        self.bytes += charged.ok_or_else(|| refusal(quotas, needed))?;
        Ok(())
    }

    /// Makes the charge exactly `held` bytes, whatever the limits.
    pub(crate) fn settle(&mut self, held: usize) {
        let Some(quotas) = self.quotas else { return };
        let before = core::mem::replace(&mut self.bytes, held);
        match before.checked_sub(held) {
            Some(0) => {}
            Some(less) => quotas.refund(less),
            None => quotas.force_charge(held - before),
        }
    }

    pub(crate) fn stop(&mut self) {
        self.settle(0);
        self.quotas = None;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.stop();
    }
}

#[cold]
fn refusal(Quotas { node, process }: Quotas<'_>, bytes: usize) -> Cause {
    let of_node = node.limit().map(|limit| Cause::NodeLimit { charged: node.used(), limit });
    let of_process =
        process.limit().map(|limit| Cause::ProcessLimit { charged: process.used(), limit });
    let cause = if node.refuses(bytes) { of_node } else { of_process.or(of_node) };
    cause.unwrap_or(Cause::NO_ADDRESSES)
}
