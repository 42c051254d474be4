//! What `nodalloc top` shows, as JSON. It is written out here so that it needs no feature.

use core::fmt::{self, Write};

use crate::base::stats::{ArenaStats, NodeStats, Stats};
use crate::observe::profile::{self, Map};
use crate::observe::report::Snapshot;
use crate::{heap, reclaim};

fn string(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |out| {
        out.write_char('"')?;
        text.chars().try_for_each(|c| match c {
            '"' | '\\' | ..' ' => write!(out, "\\u{:04x}", u32::from(c)),
            _ => out.write_char(c),
        })?;
        out.write_char('"')
    })
}

fn optional(number: Option<usize>) -> String {
    number.map_or("null".to_owned(), |number| number.to_string())
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

fn node(node: &NodeStats) -> String {
    let NodeStats { memory, charged, .. } = node;
    format!(
        r#"{{"node":{},"backend":{},"charged":{charged},"in_use":{},"peak":{},"resident":{},"cached":{},"limit":{}}}"#,
        optional(node.node.map(|node| node.index())),
        string(node.backend.as_str()),
        memory.in_use,
        memory.peak_in_use,
        memory.resident,
        memory.cached,
        optional(memory.limit),
    )
}

fn arena(arena: &ArenaStats) -> String {
    let Stats { in_use, reserved, limit, .. } = arena.memory;
    format!(
        r#"{{"name":{},"node":{},"in_use":{in_use},"reserved":{reserved},"limit":{}}}"#,
        string(arena.name.as_str()),
        optional(arena.node.map(|node| node.index())),
        optional(limit),
    )
}

/// The heap's figures, and the live bytes of each scope.
pub(super) fn figures() -> String {
    let heap = heap::stats();
    let scopes = profile::scopes().into_iter().map(|line| {
        let path = line.key.as_ref().map_or("(other scopes)", |label| &label.path);
        (path.to_owned(), line.usage.live)
    });
    format!(
        r#"{{"total":{},"nodes":{},"arenas":{},"scopes":{},"soft_limit":{},"soft_usage":{},"pressure":{},"sampling":{}}}"#,
        node(&heap.total),
        list(heap.nodes.iter().map(node)),
        list(heap.arenas.iter().map(arena)),
        totals(scopes),
        optional(heap.soft_limit),
        heap.soft_usage,
        reclaim::pressure(),
        optional(profile::latest_interval().filter(|_| profile::is_running())),
    )
}

/// Adds up the bytes of each name.
fn totals(holders: impl Iterator<Item = (String, usize)>) -> String {
    let mut totals = Map::<String, usize>::default();
    for (name, bytes) in holders.filter(|&(_, bytes)| bytes > 0) {
        *totals.entry(name).or_default() += bytes;
    }
    let members = totals.iter().map(|(name, bytes)| format!("{}:{bytes}", string(name)));
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

/// The live bytes of each of the program's functions.
pub(super) fn code() -> String {
    totals(Snapshot::take().largest_code().into_iter().map(|holder| match holder.place {
        Some(place) if place != holder.name => {
            (format!("{} at {place}", holder.name), holder.bytes)
        }
        _ => (holder.name, holder.bytes),
    }))
}
