//! Everything that a report says, as plain data.

use core::time::Duration;

use super::symbols::{self, Frame, Module, Origin};
use crate::base::stats::HeapStats;
use crate::base::units::NodeId;
use crate::observe::profile::history::trend::Trend;
use crate::observe::profile::{Point, ThreadUsage, Usage};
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
    /// When it was taken, since 1970.
    pub taken: Duration,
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
    /// Why scopes and sites have no `nodes`, if the kernel would not say where pages are.
    pub nodes_unknown: Option<String>,
    /// The time on slow paths while stacks or scopes were being sampled.
    pub slow_path_nanoseconds: u64,
    /// The figures of [`profile::threads`](crate::profile::threads).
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
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Profile {
    /// The mean number of bytes between two samples.
    pub interval: usize,
    /// The places that have allocated.
    pub sites: Vec<Site>,
    /// The frames that sites refer to.
    pub frames: Vec<Frame>,
    /// The executable, and then the other files that the frames are in.
    pub modules: Vec<Module>,
}

/// One stack, in one scope.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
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
    /// Its live bytes over time, unless it never held any for long.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub trend: Option<Trend>,
    /// Where the pages of its live bytes are. It is an estimate, and empty for the smallest holders.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub nodes: Vec<NodeBytes>,
}

/// All scopes with one path and operation type.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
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
    /// Its live bytes over time, unless it never held any for long.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub trend: Option<Trend>,
    /// Where the pages of its live bytes are. It is an estimate, and empty for the smallest holders.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub nodes: Vec<NodeBytes>,
}

/// One line of the debug channel.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Decision {
    /// When, on the monotonic clock.
    pub time: Duration,
    /// What `NODALLOC_LOG` would print.
    pub text: String,
}

/// The part of a holder's bytes that is on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct NodeBytes {
    /// The node; `None` for pages that were never written, or are swapped out.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "node_by_number"))]
    pub node: Option<NodeId>,
    /// The bytes.
    pub bytes: usize,
}

#[cfg(feature = "serde")]
fn node_by_number<'a, D: serde::Deserializer<'a>>(input: D) -> Result<Option<NodeId>, D::Error> {
    serde::Deserialize::deserialize(input).map(|number: Option<u16>| number.map(NodeId::new))
}

impl NodeBytes {
    /// Adds this to a list that has each node once, in order.
    pub(super) fn add_to(self, all: &mut Vec<Self>) {
        match all.binary_search_by_key(&self.node, |it| it.node) {
            Ok(at) => all[at].bytes = all[at].bytes.saturating_add(self.bytes),
            Err(at) => all.insert(at, self),
        }
    }
}

impl Profile {
    #[cfg(feature = "json")]
    pub(super) fn has_every_frame(&self) -> bool {
        self.sites.iter().flat_map(|site| &site.stack).all(|&frame| frame < self.frames.len())
    }

    /// The frames of a site that belong to the program, outermost first, as indexes. Where it has
    /// none, those of its dependencies stand in, or else the innermost of a runtime.
    pub(super) fn own_frames(&self, site: &Site) -> Vec<usize> {
        let frame = |at: usize| &self.frames[at];
        // The `main` that calls Rust's runtime is the compiler's.
        let inside = site.stack.iter().take_while(|&&at| !symbols::starts_rust(frame(at)));
        let origins: Vec<_> = inside.map(|&at| (at, Origin::of(frame(at)))).collect();
        let Some(nearest) = origins.iter().map(|&(_, origin)| origin).min() else {
            return site.stack.iter().copied().take(1).collect();
        };
        let mut own: Vec<_> =
            origins.iter().filter(|&&(_, origin)| origin == nearest).map(|&(at, _)| at).collect();
        if nearest >= Origin::Runtime {
            own.truncate(1);
        }
        // A closure goes by its function's name. One that has none says nothing, unless its line
        // is the one that allocates.
        own.dedup_by(|&mut outer, &mut inner| {
            let is_closure =
                frame(outer).function.as_ref().is_some_and(|it| it.starts_with("{closure"));
            is_closure || frame(outer).name() == frame(inner).name()
        });
        own.reverse();
        own
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame is `function` or `function file`, outermost first.
    fn own(stack: &[&str]) -> Vec<String> {
        let frame = |text: &&str| {
            let mut words = text.split(' ').map(str::to_owned);
            Frame { function: words.next(), file: words.next(), line: Some(7), ..Frame::default() }
        };
        let profile = Profile { frames: stack.iter().map(frame).collect(), ..Profile::default() };
        let site = Site { stack: (0..stack.len()).rev().collect(), ..Site::default() };
        profile.own_frames(&site).into_iter().map(|at| profile.frames[at].name()).collect()
    }

    #[test]
    fn libraries_give_way_to_the_program() {
        const POLL: &str = "poll /home/.cargo/registry/src/index/futures-util-0.3.1/src/lib.rs";
        const PARSE: &str = "parse /home/.cargo/registry/src/index/toml-1.0.0/src/lib.rs";
        let served = ["tokio::run", POLL, "app::login::{{closure}}", PARSE, "alloc::vec::grow"];
        assert_eq!(own(&served), ["app::login"]);
        assert_eq!(own(&["tokio::run", PARSE, "bytes::grow"]), ["parse"]);
        assert_eq!(own(&["tokio::run", "hyper_util::read", "alloc::grow"]), ["hyper_util::read"]);
        // A name does not make the program's own source a runtime.
        assert_eq!(
            own(&["http_shop::a src/a.rs", "hypercube::b"]),
            ["http_shop::a", "hypercube::b"]
        );
        assert_eq!(own(&[POLL, "{async_fn#0} src/a.rs"]), ["async fn at src/a.rs:7"]);
    }
}
