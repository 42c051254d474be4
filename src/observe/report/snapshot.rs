//! Everything that a report says, as plain data.

use core::time::Duration;

use super::grouping::Groups;
use super::symbols::{self, Frame, Module};
use crate::HeapStats;
use crate::NodeId;
use crate::base::debug;
use crate::observe::profile::{self, Point, ThreadUsage, Usage};
use crate::toolkit::backend::Span;

/// The state of the global allocator at one moment.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Snapshot {
    /// The executable's name.
    pub program: String,
    /// The process id.
    pub process: u32,
    /// The figures of [`stats`](crate::stats).
    pub heap: HeapStats,
    /// Each node's memory map.
    pub maps: Vec<NodeMap>,
    /// The heap's size since sampling began, oldest first. The last point is now.
    pub history: Vec<Point>,
    /// Sampled stacks, if the profiler has run.
    pub profile: Option<Profile>,
    /// Each scope's own usage, without that of the scopes inside it.
    pub scopes: Vec<ScopeUsage>,
    /// The time on slow paths while stacks or scopes were being sampled.
    pub slow_path_nanoseconds: u64,
    /// The figures of [`profile::threads`].
    pub threads: Vec<ThreadUsage>,
    /// The debug channel's record, oldest first.
    pub decisions: Vec<Decision>,
}

/// What the allocator of one node has taken from the system.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct NodeMap {
    /// The node, unless the memory is bound to none.
    pub node: Option<NodeId>,
    /// Its memory, by address.
    pub spans: Vec<Span>,
}

/// The heap profile.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Profile {
    /// The mean number of bytes between two samples.
    pub interval: usize,
    /// The places that have allocated.
    pub sites: Vec<Site>,
    /// The frames that sites refer to.
    pub frames: Vec<Frame>,
    /// The files that the frames are in.
    pub modules: Vec<Module>,
}

/// One stack, in one scope.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Site {
    /// Indexes into [`Profile::frames`], innermost first. The site without any sums up the stacks
    /// that there was no room for.
    pub stack: Vec<usize>,
    /// The scope's path.
    pub scope: Option<String>,
    /// The scope's operation type.
    pub operation: Option<String>,
    /// What it has cost.
    pub usage: Usage,
}

/// All scopes with one path and operation type.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ScopeUsage {
    /// The path.
    pub path: String,
    /// The operation type.
    pub operation: Option<String>,
    /// The highest step that has allocated.
    pub step: Option<u64>,
    /// What they have cost.
    pub usage: Usage,
}

/// One line of the debug channel.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Decision {
    /// When, on the monotonic clock.
    pub time: Duration,
    /// What `NODALLOC_LOG` would print.
    pub text: String,
}

impl Snapshot {
    /// Adds what the profiler and the debug channel know. The caller is behind the re-entry guard.
    pub(crate) fn gather(heap: HeapStats, maps: Vec<NodeMap>) -> Self {
        // The figures come first, close together: symbols take long.
        let (sites, scopes) = (profile::sites(), profile::scopes());
        let history = profile::history::points();

        let scopes = scopes.into_iter().map(|line| ScopeUsage {
            path: line.key.as_ref().map_or("(other scopes)", |label| &label.path).to_owned(),
            operation: line.key.and_then(|label| label.operation.clone()),
            step: line.step,
            usage: line.usage,
        });
        let decision =
            |record: debug::Record| Decision { time: record.time, text: record.event.to_string() };
        let executable = std::env::current_exe().unwrap_or_default();
        Self {
            program: executable.file_name().unwrap_or_default().display().to_string(),
            process: std::process::id(),
            heap,
            maps,
            history,
            scopes: scopes.collect(),
            slow_path_nanoseconds: profile::samples::nanoseconds(),
            threads: profile::threads(),
            decisions: debug::events().into_iter().map(decision).collect(),
            profile: profile::latest_interval().map(|interval| Profile::new(interval, sites)),
        }
    }
}

impl Profile {
    fn new(interval: usize, lines: Vec<profile::Line<profile::samples::Site>>) -> Self {
        fn calls(line: &profile::Line<profile::samples::Site>) -> &[usize] {
            line.key.as_ref().map_or(&[], |site| &site.calls)
        }
        let symbols = symbols::resolve(lines.iter().map(calls).collect::<Vec<_>>().concat());
        let directory = std::env::current_dir().unwrap_or_default();
        let (mut frames, mut sites) = (Groups::new(), Vec::new());
        for line in &lines {
            let mut stack = Vec::new();
            calls(line).iter().for_each(|&call| stack.extend(symbols.at(call)));
            let index = |&frame: &&Frame| {
                frames.position(core::ptr::from_ref(frame).addr(), || frame.seen_from(&directory))
            };
            let label = line.key.as_ref().and_then(|site| site.scope.as_ref());
            sites.push(Site {
                stack: symbols::without_allocator(&stack).iter().map(index).collect(),
                scope: label.map(|label| label.path.clone()),
                operation: label.and_then(|label| label.operation.clone()),
                usage: line.usage,
            });
        }
        Self { interval, sites, frames: frames.values, modules: symbols.modules }
    }

    /// The frames of a site that belong to the program, outermost first, as indexes. If all belong
    /// to the language's runtime, as when a closure is inlined into it, the innermost stands in.
    pub(super) fn own_frames(&self, site: &Site) -> Vec<usize> {
        let stack = site.stack.iter().copied();
        // The `main` that calls Rust's runtime is the compiler's.
        let is_start = |&frame: &usize| symbols::starts_rust(&self.frames[frame]);
        let inside = stack.clone().take_while(|frame| !is_start(frame));
        let mut own: Vec<_> = inside.filter(|&it| !symbols::is_runtime(&self.frames[it])).collect();
        own.reverse();
        // A closure without a name says nothing, unless its line is the one that allocates.
        let innermost = own.pop();
        own.retain(|&frame| !self.frames[frame].name().starts_with("{closure"));
        own.extend(innermost);
        if own.is_empty() { stack.take(1).collect() } else { own }
    }
}

impl Snapshot {
    /// The present state. The memory that this takes is not sampled and counts towards no limit,
    /// so it works when the heap is full.
    pub fn take() -> Self {
        let heap = crate::heap::stats();
        crate::thread_cache::with_reentry_guard(|| {
            let nodes = heap.nodes.iter().map(|node| node.node).chain([None]);
            let maps = nodes.map(|node| NodeMap { node, spans: crate::heap::memory_map(node) });
            let maps = maps.filter(|map| !map.spans.is_empty()).collect();
            Self::gather(heap, maps)
        })
    }
}
