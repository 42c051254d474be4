//! Taking a [`Snapshot`]. This is the only part of a report that looks at the running process.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use super::grouping::Groups;
use super::snapshot::{Decision, NodeBytes, NodeMap, Profile, ScopeUsage, Site, Snapshot};
use super::symbols::{self, Frame};
use crate::base::debug;
use crate::base::stats::HeapStats;
use crate::observe::profile::samples::{self, Owner};
use crate::observe::profile::{self, Label, Line, Map};
use crate::thread_cache::with_reentry_guard;
use crate::{heap, sys};

/// How many pages of the stacks' blocks, and of the scopes', the kernel is asked about.
const PROBES: usize = 2048;

type Locations = Map<Owner, Vec<NodeBytes>>;

impl Snapshot {
    /// The present state. The memory that this takes is not sampled and counts towards no limit,
    /// so it works when the heap is full.
    pub fn take() -> Self {
        let heap = heap::stats();
        sys::without_cancellation(|| with_reentry_guard(|| Self::gather(heap)))
    }

    /// The program's functions that hold memory, largest first. It is empty without a profile.
    pub fn largest_code(&self) -> Vec<super::Holder> {
        super::holders::largest(super::holders::code(self.profile.as_ref()))
    }

    fn gather(heap: HeapStats) -> Self {
        // The figures come first, close together: symbols take long.
        let (sites, scopes) = (profile::sites(), profile::scopes());
        let history = profile::history::points();
        let nodes = heap.nodes.iter().map(|node| node.node).chain([None]);
        let maps = nodes.map(|node| NodeMap { node, spans: heap::memory_map(node) });
        let maps = maps.filter(|map| !map.spans.is_empty()).collect();
        let located = locate_pages();
        let nodes_unknown = located.as_ref().err().map(io::Error::to_string);
        let located = located.unwrap_or_default();

        let decision =
            |record: debug::Record| Decision { time: record.time, text: record.event.to_string() };
        let executable = std::env::current_exe().unwrap_or_default();
        Self {
            program: executable.file_name().unwrap_or_default().display().to_string(),
            process: std::process::id(),
            taken: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            heap,
            maps,
            history,
            scopes: scopes.into_iter().map(|line| scope(line, &located)).collect(),
            nodes_unknown,
            slow_path_nanoseconds: samples::nanoseconds(),
            threads: profile::threads(),
            decisions: debug::events().into_iter().map(decision).collect(),
            profile: profile::latest_interval().map(|interval| stacks(interval, sites, &located)),
        }
    }
}

/// The scopes alone, which is quick. The caller is behind the re-entry guard.
pub(super) fn scopes() -> Vec<ScopeUsage> {
    profile::scopes().into_iter().map(|line| scope(line, &Locations::default())).collect()
}

fn locate_pages() -> io::Result<Locations> {
    let (mut located, page) = (Locations::default(), sys::page_size());
    for probe in samples::probes(PROBES) {
        let nodes = located.entry(probe.owner).or_default();
        sys::page_nodes(probe.address / page * page, 1, |node| {
            NodeBytes { node, bytes: probe.bytes }.add_to(nodes);
        })
        .map_err(|errno| io::Error::from_raw_os_error(errno.0))?;
    }
    Ok(located)
}

fn scope(line: Line<Arc<Label>>, located: &Locations) -> ScopeUsage {
    let label = line.key.as_deref();
    ScopeUsage {
        path: label.map_or("(other scopes)", |label| &label.path).to_owned(),
        operation: label.and_then(|label| label.operation.clone()),
        step: line.step,
        usage: line.usage,
        trend: line.trend,
        nodes: line.key.and_then(|it| located.get(&Owner::Scope(it))).cloned().unwrap_or_default(),
    }
}

fn stacks(interval: usize, lines: Vec<Line<samples::Site>>, located: &Locations) -> Profile {
    fn calls(line: &Line<samples::Site>) -> &[usize] {
        line.key.as_ref().map_or(&[], |site| &site.calls)
    }
    let symbols = symbols::resolve(lines.iter().flat_map(calls).copied());
    let directory = std::env::current_dir().unwrap_or_default();
    let (mut frames, mut sites) = (Groups::new(), Vec::new());
    for line in lines {
        let stack: Vec<_> = calls(&line).iter().flat_map(|&call| symbols.at(call)).collect();
        let index = |&frame: &&Frame| {
            frames.position(core::ptr::from_ref(frame).addr(), || frame.seen_from(&directory))
        };
        let label = line.key.as_ref().and_then(|site| site.scope.as_ref());
        sites.push(Site {
            stack: symbols::without_allocator(&stack).iter().map(index).collect(),
            scope: label.map(|label| label.path.clone()),
            operation: label.and_then(|label| label.operation.clone()),
            usage: line.usage,
            trend: line.trend,
            nodes: located.get(&Owner::Site(line.id)).cloned().unwrap_or_default(),
        });
    }
    Profile { interval, sites, frames: frames.values, modules: symbols.modules }
}
