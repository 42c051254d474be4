//! A named way to build the allocator of a node.

use core::panic::Location;

use super::{Context, OwnedBackend};
use crate::sys;

/// What a [`Factory`] says about a node, with the reason that the log shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It can serve the node.
    Accept(&'static str),
    /// It cannot, or should not.
    Decline(&'static str),
}

type Build = fn(&Context<'_>) -> Option<OwnedBackend>;

/// Builds the allocator of a node. The one with the highest priority that accepts a node gets it.
/// The built-in ones are `bfc` (300), `pool` (200) and `base` (100).
///
/// Its functions may run before `main`. They may allocate, and abort the process if they panic.
/// `build` may be called several times for a node, for different placements or by racing threads.
#[derive(Clone, Copy, Debug)]
pub struct Factory {
    name: &'static str,
    priority: i32,
    location: &'static Location<'static>,
    ask: fn(&Context<'_>) -> Answer,
    /// `None` stands for the system allocator.
    build: Option<Build>,
}

impl Factory {
    /// A factory that accepts every node. Its source location is that of this call.
    #[track_caller]
    pub const fn new(name: &'static str, priority: i32, build: Build) -> Self {
        Self { build: Some(build), ..Self::system(name, priority) }
    }

    /// A factory that leaves nodes to the system allocator.
    #[track_caller]
    pub(crate) const fn system(name: &'static str, priority: i32) -> Self {
        let ask = |_: &Context<'_>| Answer::Accept("it takes every node");
        Self { name, priority, location: Location::caller(), ask, build: None }
    }

    /// Lets `ask` decide which nodes the factory accepts.
    #[must_use]
    pub const fn accepting(self, ask: fn(&Context<'_>) -> Answer) -> Self {
        Self { ask, ..self }
    }

    /// What `NODALLOC_BACKEND` calls it.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// Higher ones are asked first. Equal ones are asked in the order of their names.
    pub const fn priority(&self) -> i32 {
        self.priority
    }

    /// Where it was declared.
    pub const fn location(&self) -> &'static Location<'static> {
        self.location
    }

    pub(crate) fn is_system(&self) -> bool {
        self.build.is_none()
    }

    pub(crate) fn ask(&self, context: &Context<'_>) -> Answer {
        sys::abort_on_panic(|| (self.ask)(context))
    }

    pub(crate) fn build(&self, context: &Context<'_>) -> Option<OwnedBackend> {
        sys::abort_on_panic(|| self.build?(context))
    }
}
