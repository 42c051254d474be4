//! The advisor: what is most expensive, by bytes and by time, in three views.

use super::findings::{self, Finding};
use super::grouping::{Groups, top};
use super::snapshot::{ScopeUsage, Snapshot};
use super::tree::CodeTree;
use crate::base::units::Bytes;
use crate::observe::profile::Usage;
use crate::thread_cache::with_reentry_guard;

/// How many entries a view shows, and how many branches at each fork.
pub(super) const TOP: usize = 3;

/// What the advisor makes of a [`Snapshot`].
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Advice {
    /// Problems, each with its remedy. A healthy program has none.
    pub findings: Vec<Finding>,
    /// Who holds the memory.
    pub by_bytes: Views,
    /// Who held it at the peak, if a quarter or more of that has been freed.
    pub at_peak: Option<Views>,
    /// Who spends the time in the allocator.
    pub by_time: Views,
}

/// What a ranking counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Measure {
    /// Bytes held now.
    LiveBytes,
    /// Bytes held at the peak.
    BytesAtPeak,
    /// Nanoseconds on the allocator's slow paths.
    Nanoseconds,
}

impl Measure {
    pub(super) fn of(self, usage: &Usage) -> u64 {
        match self {
            Self::LiveBytes => usage.live as u64,
            Self::BytesAtPeak => usage.at_peak as u64,
            Self::Nanoseconds => usage.nanoseconds,
        }
    }

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::LiveBytes => "Who holds the memory now",
            Self::BytesAtPeak => "Who held the memory at its peak",
            Self::Nanoseconds => "Who spends time in the allocator",
        }
    }

    pub(super) fn show(self, amount: u64) -> String {
        match self {
            Self::Nanoseconds => format!("{:.1?}", core::time::Duration::from_nanos(amount)),
            _ => Bytes(amount as usize).to_string(),
        }
    }
}

/// Three rankings by one measure.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Views {
    /// What the amounts are.
    pub measure: Measure,
    /// The top three operation types.
    pub operations: View<Vec<Ranked>>,
    /// The top three scopes, each without the scopes inside it.
    pub scopes: View<Vec<Ranked>>,
    /// The top branches of the code.
    pub code: View<CodeTree>,
}

/// A ranking, or what to turn on to get it.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum View<T> {
    /// The ranking.
    Ranked(T),
    /// Why there is none.
    Missing(&'static str),
}

/// One entry of a ranking.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Ranked {
    /// The operation type, scope or function.
    pub name: String,
    /// Its bytes or nanoseconds.
    pub amount: u64,
    /// Its share of the whole heap, or of all time on slow paths, from 0 to 1.
    pub share: f64,
}

impl Ranked {
    pub(super) fn new(name: String, amount: u64, whole: u64) -> Self {
        Self { name, amount, share: amount as f64 / whole.max(1) as f64 }
    }
}

impl Advice {
    /// The views in the order that reports show them, the one by `first` first.
    pub(super) fn in_order(&self, first: Measure) -> Vec<&Views> {
        match &self.at_peak {
            Some(at_peak) if at_peak.measure == first => {
                vec![at_peak, &self.by_bytes, &self.by_time]
            }
            Some(at_peak) => vec![&self.by_bytes, at_peak, &self.by_time],
            None => vec![&self.by_bytes, &self.by_time],
        }
    }
}

impl Snapshot {
    /// Ranks what is expensive, and names problems.
    pub fn advice(&self) -> Advice {
        let (live, at_peak) = self.sampled_bytes();
        with_reentry_guard(|| Advice {
            findings: findings::find(self),
            by_bytes: self.views(Measure::LiveBytes),
            at_peak: (live < at_peak / 4 * 3).then(|| self.views(Measure::BytesAtPeak)),
            by_time: self.views(Measure::Nanoseconds),
        })
    }

    /// The sums, now and at the peak, of the stacks if there are any, and else of the scopes.
    fn sampled_bytes(&self) -> (usize, usize) {
        let add = |(live, at_peak), usage: Usage| (live + usage.live, at_peak + usage.at_peak);
        match &self.profile {
            Some(profile) => profile.sites.iter().map(|site| site.usage).fold((0, 0), add),
            None => self.scopes.iter().map(|scope| scope.usage).fold((0, 0), add),
        }
    }

    /// What a report leads with: the peak, once nearly all of it has been freed, as at exit.
    pub(super) fn byte_measure(&self) -> Measure {
        let (live, at_peak) = self.sampled_bytes();
        if live < at_peak / 16 { Measure::BytesAtPeak } else { Measure::LiveBytes }
    }

    fn views(&self, measure: Measure) -> Views {
        let whole = match measure {
            Measure::LiveBytes => self.heap.total.memory.in_use as u64,
            Measure::BytesAtPeak => self.heap.total.memory.peak_in_use as u64,
            Measure::Nanoseconds => self.slow_path_nanoseconds,
        };
        // Estimates can add up to a little more than the whole.
        let in_scopes = self.scopes.iter().map(|scope| measure.of(&scope.usage)).sum();
        let rank = |name: fn(&ScopeUsage) -> Option<&String>, advice| {
            let named = self.scopes.iter().filter_map(|scope| Some((name(scope)?, &scope.usage)));
            rank(named, measure, whole.max(in_scopes), advice)
        };
        let code = match &self.profile {
            Some(profile) => CodeTree::new(profile, measure, whole)
                .map_or(View::Missing(NOTHING_SAMPLED), View::Ranked),
            None => View::Missing("Set NODALLOC_PROFILE=1, or call nodalloc::profile::start()."),
        };
        Views {
            measure,
            operations: rank(
                |scope| scope.operation.as_ref(),
                "Run the work inside nodalloc::scope(name).with_operation(type).",
            ),
            scopes: rank(|scope| Some(&scope.path), "Run the work inside nodalloc::scope(name)."),
            code,
        }
    }
}

const NOTHING_SAMPLED: &str = "Too little to have been sampled.";

fn rank<'a>(
    named: impl Iterator<Item = (&'a String, &'a Usage)>,
    measure: Measure,
    whole: u64,
    advice: &'static str,
) -> View<Vec<Ranked>> {
    let mut sums = Groups::new();
    for (name, usage) in named {
        sums.value(name.as_str(), || (0, name)).0 += measure.of(usage);
    }
    let why_none = if sums.values.is_empty() { advice } else { NOTHING_SAMPLED };
    sums.values.retain(|&(amount, _)| amount > 0);
    let ranked = |(amount, name): (u64, &String)| Ranked::new(name.clone(), amount, whole);
    let top: Vec<_> = top(sums.values, TOP).into_iter().map(ranked).collect();
    if top.is_empty() { View::Missing(why_none) } else { View::Ranked(top) }
}
