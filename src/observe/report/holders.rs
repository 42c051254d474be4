//! Flat lists of who holds memory: scopes by path, and code by the program's innermost function.
//! No address is part of a name, so the lists of two runs can be compared.

use super::grouping::Groups;
use super::snapshot::{NodeBytes, Profile, ScopeUsage};
use crate::observe::profile::Usage;
use crate::observe::profile::history::trend::Trend;

const MOST_CALLERS: usize = 2;

/// A scope or a function, and what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The scope's path, or the function's name.
    pub name: String,
    /// For a function, the line that holds the most.
    pub place: Option<String>,
    /// Its nearest callers there, outermost first, as `serve > login`.
    pub via: Option<String>,
    /// Its live bytes.
    pub bytes: usize,
    /// Where their pages are, if that is known.
    pub nodes: Vec<NodeBytes>,
}

/// What one stack, or one scope with one operation type, adds to its holder.
#[derive(Default)]
pub(super) struct Part<'a> {
    pub name: String,
    /// Tells functions apart whose names have no module, as in C.
    pub file: Option<&'a str>,
    pub place: Option<String>,
    pub via: Option<String>,
    pub scope: Option<&'a str>,
    pub usage: Usage,
    pub nodes: &'a [NodeBytes],
    pub trend: Option<&'a Trend>,
}

impl<'a> Part<'a> {
    pub(super) fn holder(&self) -> (String, Option<&'a str>) {
        (self.name.clone(), self.file)
    }
}

pub(super) fn scopes(scopes: &[ScopeUsage]) -> Vec<Part<'_>> {
    let parts = scopes.iter().map(|scope| Part {
        name: scope.path.clone(),
        scope: Some(&scope.path),
        usage: scope.usage,
        nodes: &scope.nodes,
        trend: scope.trend.as_ref(),
        ..Part::default()
    });
    parts.collect()
}

pub(super) fn code(profile: Option<&Profile>) -> Vec<Part<'_>> {
    let Some(profile) = profile else { return Vec::new() };
    let sites = profile.sites.iter().filter(|site| site.usage.live > 0 || site.trend.is_some());
    let parts = sites.map(|site| {
        let mut own = profile.own_frames(site);
        let frame = own.pop().map(|frame| &profile.frames[frame]);
        let callers = &own[own.len().saturating_sub(MOST_CALLERS)..];
        let callers: Vec<_> = callers.iter().map(|&frame| profile.frames[frame].name()).collect();
        let name = frame.map_or_else(|| "(other stacks)".to_owned(), |frame| frame.name());
        Part {
            file: frame.and_then(|frame| frame.file.as_deref()).filter(|_| !name.contains("::")),
            name,
            place: frame.map(|frame| frame.place()),
            via: (!callers.is_empty()).then(|| callers.join(" > ")),
            scope: site.scope.as_deref(),
            usage: site.usage,
            nodes: &site.nodes,
            trend: site.trend.as_ref(),
        }
    });
    parts.collect()
}

/// The key whose amounts add up to the most.
pub(super) fn heaviest<K>(amounts: impl Iterator<Item = (K, i128)>) -> Option<K>
where
    K: core::hash::Hash + Eq + Clone,
{
    let mut sums = Groups::new();
    amounts.for_each(|(key, amount)| sums.value(key.clone(), || (key, 0)).1 += amount);
    sums.values.into_iter().max_by_key(|&(_, sum)| sum).map(|(key, _)| key)
}

/// The place whose parts weigh the most, and the callers that weigh the most there.
pub(super) fn heaviest_line<'a>(
    parts: impl Iterator<Item = (&'a Part<'a>, i128)> + Clone,
) -> (Option<String>, Option<String>) {
    let place = heaviest(parts.clone().map(|(part, weight)| (&part.place, weight)));
    let there = parts.filter(|(part, _)| Some(&part.place) == place);
    let via = heaviest(there.map(|(part, weight)| (&part.via, weight)));
    (place.cloned().flatten(), via.cloned().flatten())
}

pub(super) fn live(parts: &[Part]) -> usize {
    parts.iter().fold(0, |sum, part| sum.saturating_add(part.usage.live))
}

/// Those that hold anything, largest first.
pub(super) fn largest(parts: Vec<Part>) -> Vec<Holder> {
    let holder = |parts: Vec<Part>| {
        let (place, via) = heaviest_line(parts.iter().map(|part| (part, part.usage.live as i128)));
        let mut nodes = Vec::new();
        parts.iter().flat_map(|part| part.nodes).for_each(|it| it.add_to(&mut nodes));
        Holder { name: parts[0].name.clone(), place, via, bytes: live(&parts), nodes }
    };
    let mut holders: Vec<_> = Groups::of(parts, Part::holder).into_iter().map(holder).collect();
    holders.retain(|holder| holder.bytes > 0);
    holders.sort_by(|a, b| (b.bytes, &a.name).cmp(&(a.bytes, &b.name)));
    holders
}
