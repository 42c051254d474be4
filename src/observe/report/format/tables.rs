//! The sentences and tables that the text report and the page share.

use core::time::Duration;

use crate::base::stats::{ArenaKind, ArenaStats, NodeStats, Stats};
use crate::base::units::{Bytes, NodeId};
use crate::observe::report::grouping::top;
use crate::observe::report::holders::{self, Holder};
use crate::observe::report::symbols::Origin;
use crate::observe::report::{Measure, NodeBytes, Snapshot};

/// Longer lists are cut to their largest entries.
pub(super) const MOST_ROWS: usize = 20;

/// Columns of figures, then one of text.
pub(super) struct Table {
    pub title: &'static str,
    pub headings: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

pub(super) fn title(snapshot: &Snapshot) -> String {
    format!("Memory of {}, process {}", snapshot.program, snapshot.process)
}

pub(super) fn summary(snapshot: &Snapshot) -> String {
    let memory = &snapshot.heap.total.memory;
    let [in_use, peak, resident, cached] =
        [memory.in_use, memory.peak_in_use, memory.resident, memory.cached].map(Bytes);
    let interval = snapshot.profile.as_ref().map(|profile| Bytes(profile.interval));
    let sampling = interval.map(|bytes| format!(" One stack is sampled per {bytes} allocated."));
    format!(
        "{in_use} in use, {peak} at the peak. {resident} resident, of which {cached} is cached.{}",
        sampling.unwrap_or_default()
    )
}

pub(super) fn no_findings(snapshot: &Snapshot) -> String {
    let growth = match snapshot.profile {
        Some(_) => "Nothing has been seen to grow steadily.",
        None => "To look for steady growth, set NODALLOC_PROFILE=1.",
    };
    format!("No fragmentation, pool thrashing, cross-node frees or near limit. {growth}")
}

/// What the report lacks, and why.
pub(super) fn hints(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    let nodes = snapshot.nodes_unknown.iter().map(|cause| {
        format!(
            "The holders' nodes are unknown, since move_pages is forbidden or missing: {cause}."
        )
    });
    line_hint(snapshot).map(str::to_owned).into_iter().chain(nodes)
}

/// How to get source lines, if the stacks lack them.
fn line_hint(snapshot: &Snapshot) -> Option<&'static str> {
    let frames = &snapshot.profile.as_ref()?.frames;
    let mut own = frames.iter().filter(|frame| Origin::of(frame) != Origin::Language);
    let lacking = own.clone().next().is_some() && own.all(|frame| frame.line.is_none());
    lacking.then_some(if cfg!(feature = "lines") {
        "For source lines, build with debug information: debug = \"line-tables-only\", or cc -g."
    } else {
        "For the source line of FILE+OFFSET, run `addr2line -Cife FILE OFFSET` on a build with \
         debug information. With nodalloc's feature `lines`, reports do that themselves."
    })
}

pub(in crate::observe::report) fn node_name(node: Option<NodeId>) -> String {
    node.map_or("any node".to_owned(), |node| format!("node {node}"))
}

pub(in crate::observe::report) fn holder_name(
    name: &str,
    place: Option<&str>,
    via: Option<&str>,
) -> String {
    let place = place.filter(|&place| !name.ends_with(place)).map(|place| format!(" at {place}"));
    let via = via.map(|via| format!(", via {via}"));
    [Some(name.to_owned()), place, via].into_iter().flatten().collect()
}

pub(in crate::observe::report) fn duration(time: Duration) -> String {
    let seconds = time.as_secs_f64();
    let units = [(86_400.0, "days"), (3600.0, "h"), (60.0, "min")];
    let (unit, name) = units.into_iter().find(|(it, _)| seconds >= 2.0 * it).unwrap_or((1.0, "s"));
    format!("{:.*} {name}", if seconds < 2.0 { 2 } else { 1 }, seconds / unit)
}

/// The tables that have rows.
pub(super) fn all(snapshot: &Snapshot) -> Vec<Table> {
    let mut tables =
        Vec::from([nodes, arenas, pages, scopes, threads, log].map(|table| table(snapshot)));
    tables.retain(|table| !table.rows.is_empty());
    tables
}

fn row(bytes: &[usize], rest: impl IntoIterator<Item = String>) -> Vec<String> {
    bytes.iter().map(|&bytes| Bytes(bytes).to_string()).chain(rest).collect()
}

fn memory_row(memory: &Stats, name: String) -> Vec<String> {
    let Stats { in_use, peak_in_use, resident, cached, reserved, metadata, limit, .. } = *memory;
    let limit = limit.map_or("none".to_owned(), |limit| Bytes(limit).to_string());
    row(&[in_use, peak_in_use, resident, cached, reserved, metadata], [limit, name])
}

fn nodes(snapshot: &Snapshot) -> Table {
    let named = |node: &NodeStats| {
        memory_row(&node.memory, format!("{}, {}", node_name(node.node), node.backend.as_str()))
    };
    let total = memory_row(&snapshot.heap.total.memory, "total".to_owned());
    Table {
        title: "Nodes",
        headings: &[
            "in use", "peak", "resident", "cached", "reserved", "metadata", "limit", "node",
        ],
        rows: snapshot.heap.nodes.iter().map(named).chain([total]).collect(),
    }
}

pub(super) fn arena_name(arena: &ArenaStats) -> String {
    let kind = if arena.kind == ArenaKind::Pool { "pool" } else { "arena" };
    let outside = if arena.counts { "" } else { ", outside the process's limits" };
    format!("{} ({kind} on {}{outside})", arena.name.as_str(), node_name(arena.node))
}

fn arenas(snapshot: &Snapshot) -> Table {
    let line =
        |it: &ArenaStats| (it.memory.reserved as u64, memory_row(&it.memory, arena_name(it)));
    Table {
        title: "Largest arenas",
        headings: &[
            "in use", "peak", "resident", "cached", "reserved", "metadata", "limit", "arena",
        ],
        rows: largest(snapshot.heap.arenas.iter().map(line)),
    }
}

fn pages(snapshot: &Snapshot) -> Table {
    const MOST_HOLDERS: usize = 5;
    let line = |holder: Holder, kind| {
        let whole = holder.nodes.iter().map(|it| it.bytes as f64).sum::<f64>();
        let share = |it: &NodeBytes| {
            let place = it.node.map_or("not resident".to_owned(), |node| format!("node {node}"));
            format!("{:.0}% {place}", 100.0 * it.bytes as f64 / whole)
        };
        let shares: Vec<_> =
            holder.nodes.iter().filter(|it| it.bytes as f64 >= whole / 200.0).map(share).collect();
        let name = holder_name(&holder.name, holder.place.as_deref(), holder.via.as_deref());
        row(&[holder.bytes], [shares.join(", "), format!("{kind}{name}")])
    };
    let kinds = [
        (holders::scopes(&snapshot.scopes), "scope "),
        (holders::code(snapshot.profile.as_ref()), ""),
    ];
    let rows = kinds.into_iter().flat_map(|(parts, kind)| {
        let located = holders::largest(parts).into_iter().filter(|it| !it.nodes.is_empty());
        located.take(MOST_HOLDERS).map(move |holder| line(holder, kind))
    });
    Table {
        title: "Where the largest holders' pages are",
        headings: &["live", "pages", "holder"],
        rows: rows.collect(),
    }
}

/// The [`MOST_ROWS`] rows with the largest amounts.
fn largest(rows: impl Iterator<Item = (u64, Vec<String>)>) -> Vec<Vec<String>> {
    top(rows.collect(), MOST_ROWS).into_iter().map(|(_, row)| row).collect()
}

fn scopes(snapshot: &Snapshot) -> Table {
    let measure = snapshot.byte_measure();
    let rows = snapshot.scopes.iter().map(|scope| {
        let usage = &scope.usage;
        let step = scope.step.map_or("-".to_owned(), |step| step.to_string());
        let name = match &scope.operation {
            Some(operation) => format!("{} ({operation})", scope.path),
            None => scope.path.clone(),
        };
        let rest = [Measure::Nanoseconds.show(usage.nanoseconds), step, name];
        (measure.of(usage), row(&[usage.live, usage.at_peak, usage.allocated as usize], rest))
    });
    Table {
        title: "Largest scopes",
        headings: &["live", "at peak", "allocated", "time", "step", "scope"],
        rows: largest(rows),
    }
}

fn threads(snapshot: &Snapshot) -> Table {
    let rows = snapshot.threads.iter().map(|thread| {
        let name = match thread.id {
            Some(id) => format!("{id} {}", thread.name.as_deref().unwrap_or_default()),
            None => "exited threads".to_owned(),
        };
        let bytes = thread.bytes;
        (bytes.allocated, row(&[bytes.allocated as usize, bytes.freed as usize], [name]))
    });
    Table {
        title: "Busiest threads",
        headings: &["allocated", "freed", "thread"],
        rows: largest(rows),
    }
}

fn log(snapshot: &Snapshot) -> Table {
    let start = snapshot.decisions.first().map_or(Duration::ZERO, |first| first.time);
    let rows = snapshot.decisions.iter().map(|decision| {
        let seconds = decision.time.saturating_sub(start).as_secs_f64();
        vec![format!("{seconds:.3}"), decision.text.clone()]
    });
    Table { title: "Decision log", headings: &["seconds", "event"], rows: rows.collect() }
}
