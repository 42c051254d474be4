//! What `nodalloc top` shows, as JSON. It is written out here so that it needs no feature.

use core::fmt::{self, Write};

use crate::base::stats::NodeStats;
use crate::observe::profile::{self, Map};
use crate::observe::report::{Profile, Site, Snapshot};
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

/// The heap's figures.
pub(super) fn figures() -> String {
    let heap = heap::stats();
    format!(
        r#"{{"total":{},"nodes":{},"arenas":{},"soft_limit":{},"pressure":{},"sampling":{}}}"#,
        node(&heap.total),
        list(heap.nodes.iter().map(node)),
        "[]",
        optional(heap.soft_limit),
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

fn place(profile: &Profile, site: &Site) -> String {
    let frame = site.stack.first().map(|&frame| &profile.frames[frame]);
    frame.map_or("(other code)".to_owned(), ToString::to_string)
}

/// The live bytes of each scope, and of each place in the code.
pub(super) fn holders() -> String {
    let Snapshot { scopes, profile, .. } = Snapshot::take();
    let profile = profile.unwrap_or_default();
    format!(
        r#"{{"scopes":{},"code":{}}}"#,
        totals(scopes.into_iter().map(|scope| (scope.path, scope.usage.live))),
        totals(profile.sites.iter().map(|site| (place(&profile, site), site.usage.live))),
    )
}
