//! Setting the process's limits. One that is a share of the cgroup's follows that as it changes.

use core::sync::atomic::{AtomicU64, Ordering::*};
use core::time::Duration;

use super::timer::Timer;
use super::{pressure, scavenger};
use crate::base::quota::{PROCESS, Quota, soft};
use crate::base::settings::Limit;
use crate::heap::{conditions, table};
use crate::process::Config;
use crate::thread_cache::with_reentry_guard;
use crate::topology::{self, Topology};

/// The sign of a percentage, which is never negative.
const IS_SHARE: u64 = 1 << 63;

struct Setting {
    /// So many bytes, 0 for no limit, or the bits of a percentage with [`IS_SHARE`].
    value: AtomicU64,
    apply: fn(Option<usize>),
}

static HARD: Setting = Setting::new(|bytes| PROCESS.set_limit(bytes));
static SOFT: Setting = Setting::new(|bytes| {
    soft::set_is_share(SOFT.is_share());
    PROCESS.set_soft_limit(bytes);
});
static PER_NODE: Setting = Setting::new(|bytes| {
    Topology::current().nodes().iter().for_each(|it| Quota::of(it).set_limit(bytes))
});

static SETTINGS: [&Setting; 3] = [&HARD, &SOFT, &PER_NODE];

impl Setting {
    const fn new(apply: fn(Option<usize>)) -> Self {
        Self { value: AtomicU64::new(0), apply }
    }

    fn set(&self, limit: Option<Limit>) {
        let value = match limit.unwrap_or(Limit::NONE) {
            Limit::Bytes(bytes) => (bytes as u64).min(IS_SHARE - 1),
            Limit::Percent(percent) => percent.to_bits() | IS_SHARE,
        };
        self.value.swap(value, AcqRel);
        self.settle(value);
    }

    fn is_share(&self) -> bool {
        self.value.load(Relaxed) >= IS_SHARE
    }

    fn follow(&self) {
        if let value @ IS_SHARE.. = self.value.load(Relaxed) {
            self.settle(value);
        }
    }

    /// Applies `value`, and then any that another thread has set meanwhile, so the newest stands.
    fn settle(&self, mut value: u64) {
        loop {
            (self.apply)(match value {
                0 => None,
                1..IS_SHARE => Some(value as usize),
                _ => Some(topology::resolve(Limit::Percent(f64::from_bits(value - IS_SHARE)))),
            });
            match self.value.compare_exchange(value, value, AcqRel, Acquire) {
                Ok(_) => return,
                Err(newer) => value = newer,
            }
        }
    }
}

/// Runs once, at start-up.
pub(crate) fn apply_settings(config: &Config) {
    for (setting, limit) in
        [(&HARD, config.limit), (&SOFT, config.soft_limit), (&PER_NODE, config.node_limit)]
    {
        if limit.is_some() {
            setting.set(limit);
        }
    }
}

/// Reads the cgroup's limit again, if anything depends on it.
pub(crate) fn follow_cgroup() {
    conditions::refresh();
    SETTINGS.into_iter().for_each(Setting::follow);
}

/// Keeps shares up to date where idle memory is never released, or nothing is idle.
pub(super) fn follow_cgroup_if_due() {
    const PAUSE: Duration = Duration::from_millis(250);
    static NEXT: Timer = Timer::new();
    if SETTINGS.into_iter().any(Setting::is_share) && NEXT.renew(PAUSE) {
        follow_cgroup();
    }
}

fn change(setting: &Setting, limit: Option<Limit>) {
    let limit = limit.and_then(Limit::checked);
    with_reentry_guard(|| {
        setting.set(limit);
        table::shards().for_each(|shard| shard.refund());
        pressure::restart();
        scavenger::start_scavenger();
        pressure::attend();
        // The scavenger has other timers now, or is no longer wanted.
        soft::ring();
    });
}

pub(crate) fn set_limit(limit: Option<Limit>) {
    change(&HARD, limit);
}

pub(crate) fn set_soft_limit(limit: Option<Limit>) {
    change(&SOFT, limit);
}
