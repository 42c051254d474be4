//! The settings of an arena.

use core::mem::ManuallyDrop;
use core::time::Duration;

use super::state::State;
use super::{Bfc, Inner};
use crate::base::debug::Name;
use crate::base::stats::Stats;
use crate::sys::biased;
use crate::sys::sync::AtomicU32;
use crate::toolkit::arenas::{self, Listed};
use crate::toolkit::checked_source::CheckedSource;
use crate::toolkit::error::{AllocError, Cause};
use crate::toolkit::hooks::Hooks;
use crate::toolkit::rounder::{MultipleOf, Rounder};
use crate::toolkit::source::{Mapped, Source};

/// Builds a [`Bfc`]. By default it grows without a limit, over [`Mapped`], in multiples of 256 bytes.
#[derive(Debug)]
#[must_use]
pub struct BfcBuilder<S = Mapped, R = MultipleOf> {
    source: S,
    rounder: R,
    settings: Settings,
}

#[derive(Debug)]
struct Settings {
    name: Name,
    limit: Option<usize>,
    fixed: Option<usize>,
    retry: Duration,
    hooks: Hooks,
    /// `Some(true)` only while the source is `'static`.
    reclaimable: Option<bool>,
}

impl Bfc {
    /// The default settings, to change and then [`build`](BfcBuilder::build).
    pub fn builder() -> BfcBuilder {
        let name = Name::new("bfc");
        let settings = Settings {
            name,
            limit: None,
            fixed: None,
            retry: Duration::ZERO,
            hooks: Hooks::default(),
            reclaimable: None,
        };
        BfcBuilder { source: Mapped::new(), rounder: MultipleOf::default(), settings }
    }
}

impl<S: Source, R: Rounder> BfcBuilder<S, R> {
    /// Names the arena in errors, reports and the log.
    pub fn name(mut self, name: impl Into<Name>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Caps what the arena holds from its source. It grows towards that as it needs to.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.settings.limit = Some(bytes);
        self
    }

    /// Takes one region of this size at once, and never another. Its pages still come on first use.
    /// A smaller [`limit`](Self::limit) caps it.
    pub fn fixed(mut self, bytes: usize) -> Self {
        self.settings.fixed = Some(bytes);
        self
    }

    /// Lets a request wait this long for other threads to free memory. One that could never
    /// succeed still fails at once.
    pub fn retry_for(mut self, deadline: Duration) -> Self {
        self.settings.retry = deadline;
        self
    }

    /// Adds a way to free memory, such as dropping a cache or spilling to disk. Before a request
    /// fails, hooks run in the order they were added, each for as long as it frees something.
    ///
    /// A hook gets the size of the request and returns the bytes it freed. It runs on the
    /// requesting thread, outside the allocator's locks, and may free and allocate; but it must not
    /// wait for a lock that the request was made under. If it panics, the process aborts.
    pub fn reclaim(
        mut self,
        name: impl Into<Name>,
        hook: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.settings.hooks.add(name.into(), hook);
        self
    }

    /// Sets whether the process's reclaim passes may release its free memory. They call the source
    /// on any thread, even from inside a failing allocation. So by default they do that only for
    /// [`Mapped`] and [`System`](crate::source::System). Turn it on after [`source`](Self::source).
    pub fn reclaimable(mut self, on: bool) -> Self
    where
        S: 'static,
    {
        self.settings.reclaimable = Some(on);
        self
    }

    /// Sets where regions come from.
    pub fn source<T: Source>(mut self, source: T) -> BfcBuilder<T, R> {
        self.settings.reclaimable.take_if(|on| *on);
        BfcBuilder { source, rounder: self.rounder, settings: self.settings }
    }

    /// Sets how requests are rounded.
    pub fn rounder<T: Rounder>(self, rounder: T) -> BfcBuilder<S, T> {
        BfcBuilder { source: self.source, rounder, settings: self.settings }
    }

    /// Makes the arena. It fails if there is no memory for its tables, or for a fixed region.
    pub fn build(self) -> Result<Bfc<S, R>, AllocError> {
        let Settings { name, limit, fixed, retry, hooks, reclaimable } = self.settings;
        let capacity = self.source.capacity();
        let limit = [limit, fixed, capacity].into_iter().flatten().min();
        let limit = limit.map(|limit| limit.min(isize::MAX as usize));
        let fixed = fixed.or(capacity).and(limit);
        let stats = Stats { limit, ..Stats::default() };
        let fail = |cause| AllocError::report(name, fixed.unwrap_or(0), 1, cause, stats);

        let mut source = CheckedSource::new(name, self.source, reclaimable);
        let home =
            (fixed.is_none() && source.can.merges).then(|| source.source.plan(limit)).flatten();
        let state = State::new(home, source.new_charge(), source.can);
        let state = ManuallyDrop::new(biased::lock(state.ok_or_else(|| fail(Cause::Metadata))?));
        let inner =
            Inner { state, changes: AtomicU32::new(0), source, fixed, contiguous: home.is_some() };
        inner.set_limit(limit);
        let inner = Listed::new(inner).ok_or_else(|| fail(Cause::Metadata))?;
        if let Some(size) = fixed.filter(|&size| size > 0) {
            arenas::with_idle_memory(&inner, size, || inner.map_whole(size)).map_err(fail)?;
        }
        Ok(Bfc { inner, rounder: self.rounder, retry, hooks })
    }
}
