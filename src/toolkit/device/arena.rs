//! What the streams of an arena share, and the only calls to their timelines.

use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Arc;

use parking_lot::ReentrantMutex;

use super::extents::Extents;
use super::loans::Loan;
use super::progress::{Fence, StreamId, Timeline};
use super::stream::Stream;
use crate::base::stats::{Peaks, Stats};
use crate::sys::abort_on_panic;
use crate::sys::biased::{self, Lock};
use crate::toolkit::bfc::Bfc;
use crate::toolkit::error::{AllocError, Cause};
use crate::toolkit::rounder::Exact;
use crate::toolkit::source::{Mapped, Source};

/// An arena whose blocks are allocated and freed on [`Stream`]s.
///
/// When it and all its streams are dropped, it waits for every point at which a block was freed,
/// and then releases its regions. If a timeline gives up, the regions are leaked instead. It knows
/// no point for a block that was never freed, so the work on those must have ended.
pub struct StreamArena<S: Source = Mapped> {
    host: Stream<S>,
}

pub(super) struct Inner<S: Source> {
    /// Tells this arena's blocks from all others.
    pub id: u64,
    pub state: Lock<State>,
    /// Held while memory moves between the `Bfc` and the extents, so that no request fails or grows
    /// the arena for want of it. Frees, and requests that fit, do not take it.
    pub growth_turn: ReentrantMutex<()>,
    pub bfc: Arc<Bfc<S, Exact>>,
}

pub(super) struct State {
    pub extents: Extents,
    /// In order of address.
    pub loans: Vec<Loan>,
    pub in_use: usize,
    pub allocations: u64,
    pub peaks: Peaks,
}

impl<S: Source> StreamArena<S> {
    /// Takes `arena` over, with its name, source, limit and hooks. It must not round, as it only lends
    /// memory. The streams cut that into multiples of 256 bytes.
    ///
    /// # Errors
    /// If there is no memory for its tables.
    pub fn new(arena: Bfc<S, Exact>) -> Result<Self, AllocError> {
        static ARENAS: AtomicU64 = AtomicU64::new(0);
        let failure = || AllocError::report(*arena.name(), 0, 1, Cause::Metadata, arena.stats());
        let extents = Extents::new().ok_or_else(failure)?;
        let state = State {
            extents,
            loans: Vec::new(),
            in_use: 0,
            allocations: 0,
            peaks: Peaks::default(),
        };
        let arena = Arc::new(Inner {
            id: ARENAS.fetch_add(1, Relaxed),
            state: biased::lock(state),
            growth_turn: ReentrantMutex::new(()),
            bfc: Arc::new(arena),
        });
        Ok(Self { host: Stream { arena, id: StreamId::HOST } })
    }

    /// Adds a stream, whose progress `timeline` tells.
    pub fn stream(&self, timeline: impl Timeline + 'static) -> Stream<S> {
        let (arena, timeline) = (Arc::clone(&self.host.arena), Arc::new(timeline));
        let extents = &mut self.host.arena.state.lock().extents;
        let id = extents.progress.open(timeline);
        extents.add_bins(id);
        Stream { arena, id }
    }

    /// The stream of the host itself, whose points have all passed. Its blocks are in use by no
    /// stream, so the CPU can fill them at once. Free a block on it if no work is queued for that.
    pub fn host(&self) -> &Stream<S> {
        &self.host
    }

    /// The arena's source.
    pub fn source(&self) -> &S {
        self.host.arena.bfc.source()
    }

    /// What the arena holds, and has held. Freed blocks do not count as in use, even if [`pending`](Self::pending).
    pub fn stats(&self) -> Stats {
        self.host.arena.stats()
    }

    /// Asks the streams how far they are, and returns the freed bytes that they may still be using.
    pub fn pending(&self) -> usize {
        self.host.arena.poll();
        self.host.arena.state.lock().extents.pending().map(|(_, extent)| extent.size).sum()
    }

    /// Waits for every point at which a block has been freed. Returns false if a timeline gave up.
    pub fn synchronize(&self) -> bool {
        self.host.arena.synchronize()
    }

    /// Gives the source the regions that have no live or pending block, and returns their size. It does not wait.
    pub fn release_regions(&self) -> usize {
        let arena = &self.host.arena;
        arena.poll();
        let _turn = arena.growth_turn.lock();
        arena.return_idle();
        let released = arena.bfc.release_regions();
        arena.borrow_free();
        released
    }
}

impl<S: Source> Inner<S> {
    /// Asks each stream that is behind how far it is, and makes idle what the streams have passed.
    /// What `requester` has freed stays its own.
    pub(super) fn poll_for(&self, requester: StreamId) {
        for (fence, timeline) in self.outstanding() {
            self.ask(fence.stream, &*timeline);
        }
        self.lift_fences(requester);
    }

    pub(super) fn poll(&self) {
        self.poll_for(StreamId::HOST);
    }

    fn lift_fences(&self, requester: StreamId) {
        let mut state = self.state.lock();
        for stream in state.extents.progress.streams().collect::<Vec<_>>() {
            state.extents.lift_fences(stream, stream == requester);
        }
        let finished = state.extents.progress.take_finished();
        // Dropping a timeline runs the user's code.
        drop(state);
        drop(finished);
    }

    /// Waits for `fences`, and returns the streams whose timelines gave up.
    pub(super) fn wait_for(&self, fences: &[Fence]) -> Vec<StreamId> {
        let gives_up = |(Fence { stream, .. }, timeline): (Fence, Arc<dyn Timeline>)| {
            let point = fences.iter().filter(|it| it.stream == stream).map(|it| it.point).max()?;
            abort_on_panic(|| timeline.wait(point));
            (self.ask(stream, &*timeline) < point).then_some(stream)
        };
        self.outstanding().into_iter().filter_map(gives_up).collect()
    }

    pub(super) fn synchronize(&self) -> bool {
        self.poll();
        let fences: Vec<_> = self.outstanding().into_iter().map(|(fence, _)| fence).collect();
        let stuck = self.wait_for(&fences);
        self.lift_fences(StreamId::HOST);
        stuck.is_empty()
    }

    fn outstanding(&self) -> Vec<(Fence, Arc<dyn Timeline>)> {
        self.state.lock().extents.progress.outstanding().collect()
    }

    fn ask(&self, stream: StreamId, timeline: &dyn Timeline) -> u64 {
        let point = abort_on_panic(|| timeline.reached());
        self.state.lock().extents.progress.note_reached(Fence { stream, point });
        point
    }

    fn stats(&self) -> Stats {
        let held = self.bfc.stats();
        let state = self.state.lock();
        let idle = state.extents.idle_from(1).map(|(_, extent)| extent.size);
        let mut peaks = state.peaks;
        peaks.note_reserved(held.peak_reserved);
        Stats {
            allocations: state.allocations,
            in_use: state.in_use,
            limit: held.limit,
            reserved: held.reserved,
            resident: held.resident,
            cached: held.resident.saturating_sub(state.in_use),
            metadata: held.metadata + state.extents.table.bytes(),
            largest_free_block: idle.fold(held.largest_free_block, usize::max),
            ..peaks.stats()
        }
    }

    #[cold]
    pub(super) fn report(&self, size: usize, align: usize, cause: Cause) -> AllocError {
        let stats = self.stats();
        // To the `Bfc`, free memory inside a loan looks live.
        let is_enough_free = size <= self.bfc.inner.source.ceiling().saturating_sub(stats.in_use);
        let cause = if cause == Cause::Limit && is_enough_free { Cause::Fragmented } else { cause };
        AllocError::report(*self.bfc.name(), size, align, cause, stats)
    }
}

impl<S: Source> Drop for Inner<S> {
    fn drop(&mut self) {
        if !self.synchronize() {
            core::mem::forget(Arc::clone(&self.bfc));
        }
    }
}

impl<S: Source> fmt::Debug for StreamArena<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.host.arena.bfc.name();
        f.debug_struct("StreamArena").field("name", name).field("stats", &self.stats()).finish()
    }
}
