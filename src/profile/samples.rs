//! Which blocks are sampled, and who is charged for each until it is freed.
//!
//! Sampling has two stages. The first picks about one block in every [`GRAIN`] bytes, which is what
//! scopes count. The second picks among those the few that are worth a stack.

use core::hash::BuildHasherDefault;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;
use std::sync::Arc;

use super::ledger::{Account, Ledger, Map, Weight};
use super::scope::{Label, Scope};
use super::{entered, gaps};
use crate::sys::{self, ForkPhase, Lock};

/// The first stage's interval, unless the second's is shorter.
const COARSEST_GRAIN: usize = 32 << 10;
/// A stack is taken once in this much time on slow paths.
const TIME_INTERVAL: Duration = Duration::from_millis(1);
/// Frames beyond these, the outermost, are dropped.
const DEEPEST_STACK: usize = 128;
const SHARDS: usize = 64;

static GRAIN: AtomicUsize = AtomicUsize::new(COARSEST_GRAIN);
/// The second stage's interval. 0 means that no stacks are taken.
static INTERVAL: AtomicUsize = AtomicUsize::new(0);
static NANOSECONDS: AtomicU64 = AtomicU64::new(0);
pub(super) static SITES: Ledger<Site> = Ledger::new(32_768);
static LIVE: [Lock<Map<usize, Sample>>; SHARDS] =
    [const { Lock::new(Map::with_hasher(BuildHasherDefault::new())) }; SHARDS];

sys::thread_slot!(BytesToGrain);
sys::thread_slot!(BytesToStack);
sys::thread_slot!(NanosecondsToStack);

/// Where an allocation was made.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    /// Innermost first.
    pub calls: Arc<[usize]>,
    pub scope: Option<Arc<Label>>,
}

/// The accounts that a live block is charged to.
struct Sample {
    size: usize,
    scope: Option<(Scope, Weight)>,
    site: Option<(Arc<Account>, Weight)>,
}

/// The bytes that a picked block stands for, to its scope and to its stack.
#[derive(Clone, Copy)]
pub(crate) struct Pick {
    for_scope: usize,
    for_site: usize,
}

pub(super) fn set_interval(interval: Option<usize>) {
    INTERVAL.store(interval.unwrap_or(0), Relaxed);
    GRAIN.store(interval.unwrap_or(usize::MAX).min(COARSEST_GRAIN), Relaxed);
}

pub(super) fn interval() -> Option<usize> {
    Some(INTERVAL.load(Relaxed)).filter(|&interval| interval != 0)
}

/// Runs `allocate` and counts its block, unless the request needs a call to [`pick`].
#[inline(always)]
pub(crate) fn unless_due<T>(size: usize, allocate: impl FnOnce() -> Option<T>) -> Option<T> {
    let countdown = BytesToGrain::get();
    if size >= countdown || size >= GRAIN.load(Relaxed) {
        return None;
    }
    allocate().inspect(|_| BytesToGrain::set(countdown - size))
}

/// This thread's place in the stream of bytes, so that a [`pick`] can be taken back.
pub(crate) struct Countdowns(usize, usize);

impl Countdowns {
    pub(crate) fn save() -> Self {
        Self(BytesToGrain::get(), BytesToStack::get())
    }

    pub(crate) fn restore(self) {
        BytesToGrain::set(self.0);
        BytesToStack::set(self.1);
    }
}

/// [`gaps::weigh`] with a thread's countdown.
macro_rules! weigh {
    ($slot:ident, $amount:expr, $interval:expr) => {{
        let (mut countdown, mut rng) = ($slot::get(), None);
        let random = || rng.get_or_insert_with(fresh_rng).f64();
        let weight = gaps::weigh(&mut countdown, $amount, $interval, random);
        $slot::set(countdown);
        weight
    }};
}

/// Seeded by the clock and the stack, so that threads and forked children all draw differently.
fn fresh_rng() -> fastrand::Rng {
    let time = sys::now().as_nanos() as u64;
    fastrand::Rng::with_seed(time ^ ((&raw const time).addr() as u64).rotate_left(32))
}

/// Decides whether a request that [`unless_due`] did not count is sampled. It does not allocate.
pub(crate) fn pick(size: usize) -> Option<Pick> {
    let bytes = weigh!(BytesToGrain, size, GRAIN.load(Relaxed));
    let for_site = interval().map_or(0, |interval| weigh!(BytesToStack, bytes, interval));
    let for_scope = if entered::is_inside() { bytes } else { 0 };
    (for_site != 0 || for_scope != 0).then_some(Pick { for_scope, for_site })
}

#[inline(always)]
fn this_site(scope: Option<&Scope>) -> Arc<Account> {
    let calls = sys::walk_stack(&mut [0; DEEPEST_STACK]).into();
    SITES.open(Site { calls, scope: scope.map(Scope::label) })
}

fn shard(address: usize) -> &'static Lock<Map<usize, Sample>> {
    &LIVE[fastrand::Rng::with_seed(address as u64).usize(..SHARDS)]
}

/// Charges a picked block to this thread's scope and stack.
pub(crate) fn remember(address: usize, size: usize, pick: Pick) {
    let weight = |bytes| (bytes != 0).then(|| Weight::new(bytes, size));
    let scope = Scope::current();
    let site = weight(pick.for_site).map(|weight| (this_site(scope.as_ref()), weight));
    let sample = Sample { size, scope: scope.zip(weight(pick.for_scope)), site };
    let mut live = shard(address).lock();
    if live.try_reserve(1).is_ok() {
        sample.scope.iter().for_each(|(scope, weight)| scope.charge(*weight));
        sample.site.iter().for_each(|(account, weight)| SITES.charge(account, *weight));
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
    sample.site.iter().for_each(|(account, weight)| SITES.credit(account, *weight));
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
    sample.site.iter_mut().for_each(|(account, weight)| SITES.credit(account, cut(weight)));
}

/// Charges time on a slow path to this thread's scope, and now and then to its stack.
pub(crate) fn spend(time: Duration) {
    entered::with_innermost(|scope| scope.spend(time));
    let [time, interval] = [time, TIME_INTERVAL].map(|time| time.as_nanos() as usize);
    let weight = weigh!(NanosecondsToStack, time, interval) as u64;
    if weight != 0 {
        NANOSECONDS.fetch_add(weight, Relaxed);
        if self::interval().is_some() {
            this_site(Scope::current().as_ref()).spend(Duration::from_nanos(weight));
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
    // SAFETY: the caller's promise.
    LIVE.iter().for_each(|shard| unsafe { phase.apply(shard) });
    // SAFETY: the caller's promise.
    unsafe { SITES.on_fork(phase) }
}
