//! Which blocks are sampled, and which stack is charged for each until it is freed.

use core::hash::BuildHasherDefault;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use std::sync::Arc;

use super::ledger::{Map, UsageCounters, UsageTable, Weight};
use super::picking;
use super::scopes::{Label, Scope, charge};
use crate::heap::reserve;
use crate::sys::{self, ForkPhase, Lock};

/// Frames beyond these, the outermost, are dropped.
const DEEPEST_STACK: usize = 128;
const SHARDS: usize = 64;

static NANOSECONDS: AtomicU64 = AtomicU64::new(0);
pub(super) static SITES: UsageTable<Site> = UsageTable::new(32_768);
static LIVE: [Lock<Map<usize, Sample>>; SHARDS] =
    [const { Lock::new(Map::with_hasher(BuildHasherDefault::new())) }; SHARDS];

/// Where an allocation was made.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    /// Innermost first.
    pub calls: Arc<[usize]>,
    pub scope: Option<Arc<Label>>,
}

/// What a live block is charged to its stack. Dropping it credits that.
pub(crate) struct Sample {
    size: usize,
    site: Arc<UsageCounters>,
    weight: Weight,
}

impl Sample {
    /// Credits the part that the block has given up. The rest stays with whoever allocated it.
    pub(crate) fn shrink(&mut self, size: usize) {
        let (size, bytes) = (size.min(self.size), self.weight.bytes);
        let kept = (bytes as u128 * size as u128 / self.size as u128) as usize;
        SITES.credit(&self.site, Weight { bytes: bytes - kept, blocks: 0 });
        (self.size, self.weight.bytes) = (size, kept);
    }

    /// Without memory for a record, the block is credited now.
    pub(crate) fn attach(self, address: usize) {
        let mut live = shard(address).lock();
        if live.try_reserve(1).is_ok() {
            live.insert(address, self);
        }
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        SITES.credit(&self.site, self.weight);
    }
}

/// `None` if there is no memory to record it.
#[inline(always)]
fn this_site(scope: Option<&Scope>) -> Option<Arc<UsageCounters>> {
    reserve::is_whole().then_some(())?;
    let calls = sys::walk_stack(&mut [0; DEEPEST_STACK]).into();
    Some(SITES.open(Site { calls, scope: scope.map(Scope::label) }))
}

fn shard(address: usize) -> &'static Lock<Map<usize, Sample>> {
    &LIVE[fastrand::Rng::with_seed(address as u64).usize(..SHARDS)]
}

/// Charges a picked block, which stands for `bytes`, to this thread's stack.
pub(crate) fn remember(address: usize, size: usize, bytes: usize) {
    if let Some(site) = this_site(Scope::current().as_ref()) {
        let weight = Weight::new(bytes, size);
        SITES.charge(&site, weight);
        Sample { size, site, weight }.attach(address);
    }
}

/// Takes a block's sample. Call it before the address can be handed out again.
pub(crate) fn detach(address: usize) -> Option<Sample> {
    let mut live = shard(address).lock();
    let sample = live.remove(&address)?;
    if live.capacity() > 8 * live.len().max(64) {
        // Built aside, because `shrink_to` would abort where memory has run out.
        let mut smaller = Map::default();
        if smaller.try_reserve(2 * live.len()).is_ok() {
            smaller.extend(live.drain());
            *live = smaller;
        }
    }
    Some(sample)
}

/// A stack, by the id of its line, or a scope.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Owner {
    Site(usize),
    Scope(Arc<Label>),
}

/// An address in a live block, which stands for `bytes` of what its owner holds.
pub(crate) struct Probe {
    pub owner: Owner,
    pub address: usize,
    pub bytes: usize,
}

/// Is given each block's owner, its addresses, and the bytes that it stands for.
type Visitor<'a> = &'a mut dyn FnMut(Owner, Range<usize>, usize);

/// About `count` addresses spread evenly over the stacks' live bytes, and as many over the scopes'.
pub(crate) fn probes(count: usize) -> Vec<Probe> {
    let (mut probes, mut rng) = (Vec::new(), fastrand::Rng::with_seed(0));
    let mut spread = |each_block: fn(Visitor<'_>)| {
        let (mut total, mut passed) = (0, 0);
        each_block(&mut |_, _, weight| total += weight);
        let bytes = (total / count).max(sys::page_size());
        each_block(&mut |owner, block, weight| {
            passed += weight;
            // The heap may have grown since it was summed up.
            for _ in 0..(passed / bytes).min(count) {
                let address = block.start + rng.usize(..block.len().max(1));
                probes.push(Probe { owner: owner.clone(), address, bytes });
            }
            passed %= bytes;
        });
    };
    spread(|visit| {
        for shard in &LIVE {
            for (&start, it) in shard.lock().iter() {
                visit(Owner::Site(it.site.id()), start..start + it.size, it.weight.bytes);
            }
        }
    });
    spread(|visit| {
        charge::each_block(|label, start, it| {
            visit(Owner::Scope(Arc::clone(label)), start..start + it.size, it.bytes);
        });
    });
    probes
}

/// Charges time on a slow path to this thread's scope, and now and then to its stack.
pub(crate) fn spend(time: Duration) {
    charge::spend(time);
    let weight = picking::weigh_time(time);
    if weight != 0 {
        NANOSECONDS.fetch_add(weight, Relaxed);
        if let Some(site) = picking::interval().and_then(|_| this_site(Scope::current().as_ref())) {
            site.spend(Duration::from_nanos(weight));
        }
    }
}

/// The sampled time on slow paths, in scopes and outside them.
pub(crate) fn nanoseconds() -> u64 {
    NANOSECONDS.load(Relaxed)
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the fork handlers call this once in each phase, in order, as `apply` requires.
    LIVE.iter().for_each(|shard| unsafe { phase.apply(shard) });
    // SAFETY: the phases come in order here too. A shard's holder takes this lock, so it is second.
    unsafe { SITES.on_fork(phase) }
}
