//! The region visitors of a registry, as one visitor that each back end's source has a copy of.

use core::fmt;
use std::sync::Arc;

use crate::thread_cache::with_reentry_guard;
use crate::toolkit::source::{Refusal, Region, Visitor};

/// Copying one allocates nothing.
#[derive(Clone)]
pub(crate) enum Held {
    Declared(&'static dyn Visitor),
    Added(Arc<dyn Visitor>),
}

impl Held {
    fn get(&self) -> &dyn Visitor {
        match self {
            Self::Declared(visitor) => visitor,
            Self::Added(visitor) => visitor,
        }
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("visitor")
    }
}

impl Visitor for Held {
    fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
        self.get().on_acquire(region)
    }

    fn on_release(&self, region: Region) {
        self.get().on_release(region);
    }
}

/// The visitors of a [`Registry`](super::Registry), in the order in which they joined it.
#[derive(Clone, Debug, Default)]
pub struct Visitors(Option<Arc<[Held]>>);

impl Visitors {
    /// The list is out of line, because a back end is built on whatever stack its first caller has.
    pub(crate) fn new(visitors: &[Held]) -> Self {
        Self((!visitors.is_empty()).then(|| with_reentry_guard(|| visitors.into())))
    }

    fn all(&self) -> &[Held] {
        self.0.as_deref().unwrap_or_default()
    }
}

// Behind the guard even where a node's allocator is called directly: the global allocator has the
// same visitors, so one that allocates under its own lock would otherwise be called again.
impl Visitor for Visitors {
    fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
        with_reentry_guard(|| self.all().on_acquire(region))
    }

    fn on_release(&self, region: Region) {
        with_reentry_guard(|| self.all().on_release(region));
    }

    fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}
