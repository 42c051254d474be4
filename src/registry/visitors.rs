//! The region visitors of a registry, as one visitor that each back end's source has a copy of.

use core::fmt;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::Registry;
use crate::cache::guarded;
use crate::source::{Refusal, Region, Visitor};

/// Copying one allocates nothing.
#[derive(Clone)]
pub(super) enum Held {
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

impl Visitor for Held {
    fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
        self.get().on_acquire(region)
    }

    fn on_release(&self, region: Region) {
        self.get().on_release(region);
    }
}

/// The visitors of a [`Registry`], in the order in which they joined it.
#[derive(Clone, Default)]
pub struct Visitors(pub(super) ArrayVec<Held, { Registry::CAPACITY }>);

// Behind the guard even where a node's allocator is called directly: the global allocator has the
// same visitors, so one that allocates under its own lock would otherwise be called again.
impl Visitor for Visitors {
    fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
        guarded(|| self.0[..].on_acquire(region))
    }

    fn on_release(&self, region: Region) {
        guarded(|| self.0[..].on_release(region));
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for Visitors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} visitors", self.0.len())
    }
}
