//! The settings of a pool.

use core::mem::ManuallyDrop;

use super::buffers::Buffers;
use super::room::Room;
use super::state::State;
use super::{Inner, Pool};
use crate::base::debug::Name;
use crate::base::stats::Stats;
use crate::sys::biased;
use crate::toolkit::arenas::Listed;
use crate::toolkit::checked_source::CheckedSource;
use crate::toolkit::error::{AllocError, Cause};
use crate::toolkit::hooks::Hooks;
use crate::toolkit::rounder::{Geometric, Rounder};
use crate::toolkit::source::{Mapped, Source};

/// Builds a [`Pool`]. By default it has no limit, takes [`Mapped`] buffers in eight sizes for each
/// doubling, and keeps up to 64 MiB of them, starting with room for 100.
#[derive(Debug)]
#[must_use]
pub struct PoolBuilder<S = Mapped, R = Geometric> {
    source: S,
    rounder: R,
    settings: Settings,
}

#[derive(Debug)]
struct Settings {
    name: Name,
    limit: Option<usize>,
    buffers: Option<usize>,
    bytes: usize,
    auto_resize: Option<bool>,
    hooks: Hooks,
    /// `Some(true)` only while the source is `'static`.
    reclaimable: Option<bool>,
}

impl Pool {
    /// The default settings, to change and then [`build`](PoolBuilder::build).
    pub fn builder() -> PoolBuilder {
        let (name, bytes) = (Name::new("pool"), 64 << 20);
        let settings = Settings {
            name,
            limit: None,
            buffers: None,
            bytes,
            auto_resize: None,
            hooks: Hooks::default(),
            reclaimable: None,
        };
        PoolBuilder { source: Mapped::new(), rounder: Geometric::default(), settings }
    }
}

impl<S: Source, R: Rounder> PoolBuilder<S, R> {
    /// Names the pool in errors and the log.
    pub fn name(mut self, name: impl Into<Name>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Caps live and idle buffers together. Idle ones are evicted to make room.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.settings.limit = Some(bytes);
        self
    }

    /// Sets how many idle buffers are kept. With 0, every call goes to the source.
    pub fn max_idle_buffers(mut self, buffers: usize) -> Self {
        self.settings.buffers = Some(buffers);
        self
    }

    /// Sets how many idle bytes are kept. Resizing never changes this.
    pub fn max_idle_bytes(mut self, bytes: usize) -> Self {
        self.settings.bytes = bytes;
        self
    }

    /// Lets the room for idle buffers grow while evictions cause misses, and shrink back while
    /// buffers go unused. It is on unless [`max_idle_buffers`](Self::max_idle_buffers) is set.
    pub fn auto_resize(mut self, on: bool) -> Self {
        self.settings.auto_resize = Some(on);
        self
    }

    /// As [`BfcBuilder::reclaim`](crate::bfc::BfcBuilder::reclaim).
    pub fn reclaim(
        mut self,
        name: impl Into<Name>,
        hook: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.settings.hooks.add(name.into(), hook);
        self
    }

    /// As [`BfcBuilder::reclaimable`](crate::bfc::BfcBuilder::reclaimable).
    pub fn reclaimable(mut self, on: bool) -> Self
    where
        S: 'static,
    {
        self.settings.reclaimable = Some(on);
        self
    }

    /// Sets where buffers come from.
    pub fn source<T: Source>(mut self, source: T) -> PoolBuilder<T, R> {
        self.settings.reclaimable.take_if(|on| *on);
        PoolBuilder { source, rounder: self.rounder, settings: self.settings }
    }

    /// Sets how requests are rounded. The result is rounded again, to the source's granularity.
    pub fn rounder<T: Rounder>(self, rounder: T) -> PoolBuilder<S, T> {
        PoolBuilder { source: self.source, rounder, settings: self.settings }
    }

    /// Makes the pool. It fails only if there is no memory for its tables.
    pub fn build(self) -> Result<Pool<S, R>, AllocError> {
        let Settings { name, limit, buffers, bytes, auto_resize, hooks, reclaimable } =
            self.settings;
        let fail = || AllocError::report(name, 0, 1, Cause::Metadata, Stats::default());
        let room =
            Room::new(buffers.unwrap_or(100), bytes, auto_resize.unwrap_or(buffers.is_none()));
        let source = CheckedSource::new(name, self.source, reclaimable);
        let state = State::new(Buffers::new().ok_or_else(fail)?, room, source.new_charge());
        let inner = Inner { state: ManuallyDrop::new(biased::lock(state)), source };
        inner.set_limit(limit);
        Ok(Pool { inner: Listed::new(inner).ok_or_else(fail)?, rounder: self.rounder, hooks })
    }
}
