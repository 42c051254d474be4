//! Which allocations are sampled.
//!
//! A first stage picks about one block in every grain of bytes. It subscribes to the countdown of
//! a thread's cache, so the blocks in between stay in the cache's own code. Without scopes the
//! grain is the profiler's interval. Scopes need a finer one, and then a second stage picks among
//! their samples the few that are worth a stack.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use super::{gaps, scopes};
use crate::sys::{self, thread_slot};
use crate::thread_cache::{self, OwnedCache, Subscriber};

/// Blocks count exactly for scopes from this size on.
pub(super) const EXACT_FOR_SCOPES: usize = 32 << 10;
const GRAIN_FOR_SCOPES: usize = EXACT_FOR_SCOPES * 2 / 3;
/// A stack is taken once in this much time on slow paths.
const TIME_INTERVAL: Duration = Duration::from_millis(1);
const OFF: usize = usize::MAX;

static SCOPE_GRAIN: AtomicUsize = AtomicUsize::new(OFF);
static INTERVAL: AtomicUsize = AtomicUsize::new(OFF);

thread_slot!(
    /// Stands in for the countdown where there is no cache.
    BytesToGrain
);
thread_slot!(BytesToStack);
thread_slot!(
    /// The state of this thread's random numbers, or 0.
    Seed
);
thread_slot!(NanosecondsToStack);

pub(super) fn set_interval(interval: Option<usize>) {
    INTERVAL.store(interval.unwrap_or(OFF), Relaxed);
}

pub(super) fn serve_scopes() {
    SCOPE_GRAIN.store(GRAIN_FOR_SCOPES, Relaxed);
}

/// The mean number of bytes between stacks, if they are taken.
pub(super) fn interval() -> Option<usize> {
    Some(INTERVAL.load(Relaxed)).filter(|&bytes| bytes != OFF)
}

/// The first stage's interval, if anybody wants samples.
pub(super) fn grain() -> Option<usize> {
    Some(INTERVAL.load(Relaxed).min(SCOPE_GRAIN.load(Relaxed))).filter(|&bytes| bytes != OFF)
}

/// [`gaps::weigh`], which also returns the new countdown.
#[inline]
fn weigh(mut countdown: usize, amount: usize, interval: usize) -> (usize, usize) {
    (gaps::weigh(&mut countdown, amount, interval, random), countdown)
}

#[inline]
fn random() -> f64 {
    let mut seed = Seed::get() as u64;
    if seed == 0 {
        // The clock and the stack, so that threads and forked children all draw differently.
        seed = sys::now().as_nanos() as u64 ^ ((&raw const seed).addr() as u64).rotate_left(32);
    }
    let mut rng = fastrand::Rng::with_seed(seed);
    let number = rng.f64();
    Seed::set(rng.get_seed() as usize);
    number
}

/// For a forked child, which would repeat its parent's numbers.
pub(super) fn reseed() {
    Seed::set(0);
}

/// As [`Sampler::follow_budget`], from outside the allocator.
pub(super) fn follow_budget() {
    thread_cache::ReentryGuard::enter().inspect(|it| Sampler::of(it.cache()).follow_budget());
}

/// The nanoseconds that a slow path stands for: mostly 0.
pub(super) fn weigh_time(time: Duration) -> u64 {
    let [time, interval] = [time, TIME_INTERVAL].map(|time| time.as_nanos() as usize);
    let (weight, countdown) = weigh(NanosecondsToStack::get(), time, interval);
    NanosecondsToStack::set(countdown);
    weight as u64
}

/// The bytes that a picked block stands for, to its scope and to its stack.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pick {
    pub(crate) for_scope: usize,
    pub(crate) for_site: usize,
}

/// A place in the stream of bytes, so that a pick can be taken back.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    to_grain: usize,
    to_stack: usize,
}

/// The bytes that this thread may allocate before its next sample.
#[derive(Clone, Copy)]
pub(crate) struct Sampler(Option<OwnedCache>);

impl Sampler {
    /// The one for allocations that `cache` would serve.
    pub(crate) fn of(cache: Option<OwnedCache>) -> Self {
        Self(cache)
    }

    #[inline]
    pub(crate) fn mark(self) -> Mark {
        let to_grain = self
            .0
            .map_or_else(BytesToGrain::get, |cache| cache.countdown.distance(Subscriber::Sampler));
        Mark { to_grain, to_stack: BytesToStack::get() }
    }

    #[inline]
    pub(crate) fn move_to(self, Mark { to_grain, to_stack }: Mark) {
        match self.0 {
            Some(cache) => cache.countdown.set_distance(Subscriber::Sampler, to_grain),
            None => BytesToGrain::set(to_grain),
        }
        BytesToStack::set(to_stack);
    }

    /// Counts a request, and decides what it stands for: often nothing. It does not allocate.
    #[inline]
    pub(crate) fn pick(self, size: usize) -> Pick {
        let Some(grain) = grain() else { return Pick::default() };
        let mark = self.mark();
        let is_tight = scopes::is_tight();
        let (bytes, to_grain) =
            if is_tight { (size, 0) } else { weigh(mark.to_grain, size, grain) };
        let (for_site, to_stack) = match interval() {
            None => (0, 0),
            Some(interval) if interval == grain && !is_tight => (bytes, 0),
            Some(interval) => weigh(mark.to_stack, bytes, interval),
        };
        self.move_to(Mark { to_grain, to_stack });
        Pick { for_scope: if scopes::is_inside() { bytes } else { 0 }, for_site }
    }

    /// Follows a charge. Near an enforced budget, the next allocation has to be seen too.
    #[inline]
    pub(crate) fn follow_budget(self) {
        if scopes::is_tight() {
            self.move_to(Mark { to_grain: 0, ..self.mark() });
        }
    }
}
