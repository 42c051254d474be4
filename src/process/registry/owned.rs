//! A back end of any type, held without the global allocator.

use core::fmt;
use core::ops::Deref;
use std::sync::OnceLock;

use allocator_api2::boxed::Box;

use super::fork_gate::Gated;
use crate::base::units::NodeId;
use crate::sys::Pages;
use crate::toolkit::arena::forward_backend;
use crate::toolkit::backend::Backend;
use crate::toolkit::source::Private;
use crate::toolkit::tracking::Tracking;

/// What a [`Factory`](super::Factory) builds. It lives in pages of its own.
pub struct OwnedBackend(Held);

enum Held {
    Plain(Box<dyn Backend, Pages>),
    Tracked(Box<Tracked, Pages>),
}

struct Tracked {
    node: NodeId,
    tracking: Tracking<OwnedBackend>,
    next_leaked: OnceLock<&'static Tracked>,
}

static FIRST_LEAKED: OnceLock<&'static Tracked> = OnceLock::new();

impl OwnedBackend {
    /// Takes `backend` over. `None` if there is no memory for it, or it is aligned beyond a page.
    pub fn new(backend: impl Backend + 'static) -> Option<Self> {
        match backend.is_known_fork_safe(Private) {
            true => Self::boxed(backend),
            false => Self::boxed(Gated(backend)),
        }
    }

    fn boxed(backend: impl Backend + 'static) -> Option<Self> {
        let boxed = Box::try_new_in(backend, Pages).ok()?;
        Some(Self(Held::Plain(allocator_api2::unsize_box!(boxed))))
    }

    /// This back end of `node`, recording every allocation.
    pub(crate) fn tracked(self, node: NodeId) -> Option<Self> {
        let tracked = Tracked { node, tracking: Tracking::new(self), next_leaked: OnceLock::new() };
        Some(Self(Held::Tracked(Box::try_new_in(tracked, Pages).ok()?)))
    }

    pub(crate) fn tracking(&self) -> Option<&Tracking<Self>> {
        match &self.0 {
            Held::Plain(_) => None,
            Held::Tracked(tracked) => Some(&tracked.tracking),
        }
    }

    /// Keeps the back end for the rest of the process. If it is tracked, its record stays in reach.
    pub(crate) fn leak(self) -> &'static dyn Backend {
        match self.0 {
            Held::Plain(backend) => Box::leak(backend),
            Held::Tracked(tracked) => {
                let tracked = &*Box::leak(tracked);
                let mut link = &FIRST_LEAKED;
                while link.set(tracked).is_err() {
                    link = &link.wait().next_leaked;
                }
                &tracked.tracking
            }
        }
    }

    /// The records of the leaked back ends of `node`.
    pub(crate) fn leaked_tracking<'a>(node: NodeId) -> impl Iterator<Item = &'a Tracking<Self>> {
        core::iter::successors(FIRST_LEAKED.get(), |tracked| tracked.next_leaked.get())
            .filter(move |tracked| tracked.node == node)
            .map(|tracked| &tracked.tracking)
    }
}

impl Deref for OwnedBackend {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        match &self.0 {
            Held::Plain(backend) => &**backend,
            Held::Tracked(tracked) => &tracked.tracking,
        }
    }
}

forward_backend!([] OwnedBackend => dyn Backend);

impl fmt::Debug for OwnedBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedBackend").field(&self.stats()).finish()
    }
}
