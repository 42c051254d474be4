//! Setting the process's limits. One that is a share of the cgroup's follows that as it changes.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use super::timer::Timer;
use super::{pressure, scavenger};
use crate::base::quota::{PROCESS, Quota, soft};
use crate::base::settings::Limit;
use crate::heap::{conditions, table};
use crate::process::Config;
use crate::thread_cache::with_reentry_guard;
use crate::topology::{self, Topology};

struct Setting {
    /// The bits of the percentage, or 0 if the limit is none.
    share: AtomicU64,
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
        Self { share: AtomicU64::new(0), apply }
    }

    fn set(&self, limit: Option<Limit>) {
        let share = if let Some(Limit::Percent(percent)) = limit { percent } else { 0.0 };
        self.share.store(share.to_bits(), Relaxed);
        (self.apply)(limit.map(topology::resolve));
    }

    fn is_share(&self) -> bool {
        self.share.load(Relaxed) != 0
    }

    fn follow(&self) {
        if let share @ 1.. = self.share.load(Relaxed) {
            let bytes = topology::resolve(Limit::Percent(f64::from_bits(share)));
            // Reading takes a while, and the program may have set another limit meanwhile.
            if self.share.load(Relaxed) == share {
                (self.apply)(Some(bytes));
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
