//! What grew between two saved reports.

use core::time::Duration;

use super::grouping::Groups;
use super::holders::{self, Part};
use super::saved::Saved;
use crate::observe::profile::Usage;

/// What changed from one report to another, of one run or of two. Its `Display` is the text form.
///
/// ```
/// use nodalloc::report::{self, Diff, Format, Saved};
/// let mut json = Vec::new();
/// report::write(&mut json, Format::Json)?;
/// let saved = Saved::read(&json[..])?;
/// assert!(Diff::between(&saved, &saved).scopes.is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diff {
    /// The time from the old report to the new one, if that is known and positive.
    pub elapsed: Option<Duration>,
    /// The bytes in use and resident in the whole heap, and those in use on each node.
    pub heap: Vec<Change>,
    /// The arenas that changed, by name. This and the next two have the largest growth first.
    pub arenas: Vec<Change>,
    /// The scopes that changed, each without the scopes inside it.
    pub scopes: Vec<Change>,
    /// The program's functions that changed. It is empty unless both reports have stacks.
    pub code: Vec<Change>,
    /// The program and process of the old report and of the new one.
    pub(super) processes: [(String, u32); 2],
    /// Their sampling intervals.
    pub(super) intervals: [Option<usize>; 2],
}

/// The live bytes of one holder in two reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The scope's path, or the name of the function, arena or figure.
    pub name: String,
    /// For a function, the line that changed the most.
    pub place: Option<String>,
    /// Its nearest callers there, as in [`Holder`](super::Holder).
    pub via: Option<String>,
    /// Its bytes in the old report.
    pub before: usize,
    /// Its bytes in the new one.
    pub after: usize,
}

impl Change {
    /// The bytes gained, negative if it shrank.
    pub fn growth(&self) -> i64 {
        (self.after as i128 - self.before as i128).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

impl Diff {
    /// Compares two reports. Functions are matched by name, so addresses and lines may differ.
    pub fn between(old: &Saved, new: &Saved) -> Self {
        let both = [old, new];
        let intervals = both.map(|saved| Some(saved.profile.as_ref()?.interval));
        let code = |saved| holders::code(Option::as_ref(saved));
        let code = match intervals {
            [Some(_), Some(_)] => ranked([&old.profile, &new.profile].map(code)),
            _ => Vec::new(),
        };
        Self {
            elapsed: elapsed(old, new).filter(|time| !time.is_zero()),
            heap: changes(both.map(heap_figures)),
            arenas: ranked(both.map(arenas)),
            scopes: ranked(both.map(|saved| holders::scopes(&saved.scopes))),
            code,
            processes: both.map(|saved| (saved.program.clone(), saved.process)),
            intervals,
        }
    }
}

fn elapsed(old: &Saved, new: &Saved) -> Option<Duration> {
    // The monotonic clock does not jump, but only one process's readings are comparable.
    let is_one_run = (old.process, &old.program) == (new.process, &new.program)
        && old.decisions.first().map(|it| it.time) == new.decisions.first().map(|it| it.time);
    let time = |saved: &Saved| match is_one_run {
        true => saved.history.last().map(|point| point.time),
        false => saved.taken,
    };
    time(new)?.checked_sub(time(old)?)
}

fn figure(name: String, live: usize) -> Part<'static> {
    Part { name, usage: Usage { live, ..Usage::default() }, ..Part::default() }
}

fn heap_figures(saved: &Saved) -> Vec<Part<'_>> {
    let total = &saved.heap.total.memory;
    let totals = [("in use", total.in_use), ("resident", total.resident)];
    let nodes = saved.heap.nodes.iter().filter_map(|node| {
        Some(figure(format!("in use on node {}", node.node?), node.memory.in_use))
    });
    totals.map(|(name, bytes)| figure(name.to_owned(), bytes)).into_iter().chain(nodes).collect()
}

fn arenas(saved: &Saved) -> Vec<Part<'_>> {
    saved.heap.arenas.iter().map(|arena| figure(arena.name.clone(), arena.memory.in_use)).collect()
}

fn changes([old, new]: [Vec<Part>; 2]) -> Vec<Change> {
    let change = |parts: Vec<(bool, Part)>| {
        let (new, old): (Vec<_>, Vec<_>) = parts.into_iter().partition(|(is_new, _)| *is_new);
        let [old, new]: [Vec<_>; 2] = [old, new].map(|it| it.into_iter().map(|it| it.1).collect());
        let (before, after) = (holders::live(&old), holders::live(&new));
        let (more, less) = if after >= before { (&new, &old) } else { (&old, &new) };
        let gained = more.iter().map(|part| (part, part.usage.live as i128));
        let lost = less.iter().map(|part| (part, -(part.usage.live as i128)));
        let (place, via) = holders::heaviest_line(gained.chain(lost));
        let name = more.iter().chain(less).next().map(|part| part.name.clone()).unwrap_or_default();
        Change { name, place, via, before, after }
    };
    let parts = old.into_iter().map(|it| (false, it)).chain(new.into_iter().map(|it| (true, it)));
    Groups::of(parts, |(_, part)| part.holder()).into_iter().map(change).collect()
}

fn ranked(parts: [Vec<Part>; 2]) -> Vec<Change> {
    let mut changes = changes(parts);
    changes.retain(|change| change.growth() != 0);
    changes.sort_by(|a, b| (b.growth(), &a.name).cmp(&(a.growth(), &b.name)));
    changes
}
