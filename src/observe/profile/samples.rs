//! Which blocks are sampled, and who is charged for each until it is freed.

use core::hash::BuildHasherDefault;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use std::sync::Arc;

use super::entered;
use super::ledger::{Map, UsageCounters, UsageTable, Weight};
use super::picking::{self, Pick};
use super::scope::{Label, Scope};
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

/// The entries that a live block is charged to.
struct Sample {
    size: usize,
    scope: Option<(Scope, Weight)>,
    site: Option<(Arc<UsageCounters>, Weight)>,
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

/// Charges a picked block to this thread's scope and stack.
pub(crate) fn remember(address: usize, size: usize, pick: Pick) {
    let weight = |bytes| (bytes != 0).then(|| Weight::new(bytes, size));
    let scope = Scope::current();
    let site = weight(pick.for_site).and_then(|weight| Some((this_site(scope.as_ref())?, weight)));
    let sample = Sample { size, scope: scope.zip(weight(pick.for_scope)), site };
    let mut live = shard(address).lock();
    if live.try_reserve(1).is_ok() {
        sample.scope.iter().for_each(|(scope, weight)| scope.charge(*weight));
        sample.site.iter().for_each(|(counters, weight)| SITES.charge(counters, *weight));
        live.insert(address, sample);
    }
}

/// Credits a sampled block. Call it before the address can be handed out again.
pub(crate) fn forget(address: usize) {
    let mut live = shard(address).lock();
    let Some(sample) = live.remove(&address) else { return };
    if live.capacity() > 8 * live.len().max(64) {
        // Built aside, because `shrink_to` would abort where memory has run out.
        let mut smaller = Map::default();
        if smaller.try_reserve(2 * live.len()).is_ok() {
            smaller.extend(live.drain());
            *live = smaller;
        }
    }
    drop(live);
    sample.scope.iter().for_each(|(scope, weight)| scope.credit(*weight));
    sample.site.iter().for_each(|(counters, weight)| SITES.credit(counters, *weight));
}

/// Credits the part that a sampled block has given up. The rest stays with whoever allocated it.
pub(crate) fn shrink(address: usize, size: usize) {
    let mut live = shard(address).lock();
    let Some(sample) = live.get_mut(&address).filter(|sample| size < sample.size) else { return };
    let old = core::mem::replace(&mut sample.size, size);
    let cut = |weight: &mut Weight| {
        let kept = (weight.bytes as u128 * size as u128 / old as u128) as usize;
        Weight { bytes: core::mem::replace(&mut weight.bytes, kept) - kept, blocks: 0 }
    };
    sample.scope.iter_mut().for_each(|(scope, weight)| scope.credit(cut(weight)));
    sample.site.iter_mut().for_each(|(counters, weight)| SITES.credit(counters, cut(weight)));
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

/// About `count` addresses spread evenly over the stacks' live bytes, and as many over the scopes'.
pub(crate) fn probes(count: usize) -> Vec<Probe> {
    let (mut probes, mut rng) = (Vec::new(), fastrand::Rng::with_seed(0));
    let mut spread = |charge: fn(&Sample) -> Option<(Owner, Weight)>| {
        let in_shard = |shard: &Lock<Map<usize, Sample>>| -> usize {
            shard.lock().values().filter_map(charge).map(|(_, weight)| weight.bytes).sum()
        };
        let bytes = (LIVE.iter().map(in_shard).sum::<usize>() / count).max(sys::page_size());
        let mut passed = 0;
        for shard in &LIVE {
            for (&start, sample) in shard.lock().iter() {
                let Some((owner, weight)) = charge(sample) else { continue };
                passed += weight.bytes;
                // The heap may have grown since it was summed up.
                for _ in 0..(passed / bytes).min(count) {
                    let address = start + rng.usize(..sample.size.max(1));
                    probes.push(Probe { owner: owner.clone(), address, bytes });
                }
                passed %= bytes;
            }
        }
    };
    spread(|it| it.site.as_ref().map(|(site, weight)| (Owner::Site(site.id()), *weight)));
    spread(|it| it.scope.as_ref().map(|(scope, weight)| (Owner::Scope(scope.label()), *weight)));
    probes
}

/// Charges time on a slow path to this thread's scope, and now and then to its stack.
pub(crate) fn spend(time: Duration) {
    entered::with_innermost(|scope| scope.spend(time));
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
