//! Blocks that are made of idle and pending extents in a row, or of several streams' extents.
//!
//! A request that has to wait first claims its run, and then waits for the run's fences. So it waits
//! for no more than it needs, and no stream can reuse the memory from under it.

#![forbid(unsafe_code)]

use super::extents::{Extent, ExtentId, Extents, Request};
use super::progress::{Fence, StreamId};

/// A place where a block fits.
#[derive(Clone, Copy)]
struct Run {
    /// The extent in which the block would start, and where.
    first: ExtentId,
    start: usize,
    /// The size of the whole run.
    size: usize,
}

/// Live extents in a row that are to become one block.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    first: ExtentId,
    end: usize,
    stream: StreamId,
}

/// The fences of an extent that keep `stream` from it.
fn foreign_fences(extent: &Extent, stream: StreamId) -> impl Iterator<Item = Fence> + use<> {
    [extent.fence, extent.next_fence]
        .into_iter()
        .filter(move |it| !it.is_none() && it.stream != stream)
}

impl Extents {
    /// Cuts a block from the smallest run that the stream may use now. `None` only if there is none.
    pub(super) fn allocate_run(&mut self, request: Request) -> Option<ExtentId> {
        let slot = (request.stream != StreamId::HOST).then_some(request.stream.slot());
        let own = slot.into_iter().flat_map(|slot| self.free_in(slot));
        let is_own = |it: &Extent| it.fence.stream == request.stream && it.next_fence.is_none();
        let run = self.smallest_run(request, own, is_own).or_else(|| {
            self.idle_from(request.size).find_map(|(id, _)| self.run_from(id, request, |_| false))
        })?;
        let claim = self.claim_run(run, request)?;
        self.finish(claim)
    }

    /// Claims the run whose fences are closest to passing, among those that need no `stuck` stream.
    pub(super) fn claim_soonest(&mut self, request: Request, stuck: &[StreamId]) -> Option<Claim> {
        let delay = |extent: &Extent| {
            foreign_fences(extent, request.stream).try_fold(0, |most, fence| {
                (!stuck.contains(&fence.stream)).then(|| self.progress.distance(fence).max(most))
            })
        };
        let run_within = |most| {
            self.smallest_run(request, self.pending(), |it| delay(it).is_some_and(|it| it <= most))
        };
        let mut delays: Vec<_> = self.pending().filter_map(|(_, it)| delay(it)).collect();
        delays.sort_unstable();
        let least = delays.partition_point(|&most| run_within(most).is_none());
        let run = run_within(*delays.get(least)?)?;
        self.claim_run(run, request)
    }

    /// The fences that have to pass before a claim can be used.
    pub(super) fn fences_of(&self, claim: Claim) -> impl Iterator<Item = Fence> {
        let fences = self.parts(claim).flat_map(move |(_, it)| foreign_fences(it, claim.stream));
        fences.filter(|&fence| !self.progress.has_passed(fence))
    }

    /// Makes one block of a claim, or frees its extents again if it still has to wait.
    pub(super) fn finish(&mut self, claim: Claim) -> Option<ExtentId> {
        if self.fences_of(claim).next().is_some() {
            let parts: Vec<_> = self.parts(claim).map(|(id, _)| id).collect();
            parts.into_iter().for_each(|id| self.settle(id));
            return None;
        }
        let fences = self.parts(claim).flat_map(|(_, it)| [it.fence, it.next_fence]);
        let latest = fences.filter(|it| it.stream == claim.stream).max_by_key(|it| it.point);
        while self.table[claim.first].end() < claim.end {
            self.absorb_above(claim.first);
        }
        let block = &mut self.table[claim.first];
        (block.fence, block.next_fence) = (latest.unwrap_or(Fence::NONE), Fence::NONE);
        Some(claim.first)
    }

    fn parts(&self, claim: Claim) -> impl Iterator<Item = (ExtentId, &Extent)> {
        self.table
            .walk(claim.first, |it| it.above)
            .take_while(move |(_, it)| it.address < claim.end)
    }

    fn claim_run(&mut self, run: Run, request: Request) -> Option<Claim> {
        self.reserve()?;
        let end = run.start + request.size;
        Some(Claim { first: self.claim(run.first, run.start..end), end, stream: request.stream })
    }

    /// The smallest run that fits, has one of `pending`, and is all idle or `allowed`.
    fn smallest_run<'a>(
        &self,
        request: Request,
        pending: impl Iterator<Item = (ExtentId, &'a Extent)>,
        allowed: impl Fn(&Extent) -> bool,
    ) -> Option<Run> {
        let runs = pending.filter(|(_, it)| allowed(it)).filter_map(|(mut id, mut extent)| {
            // Each run is walked once, for the lowest of its extents that has a fence.
            while let below = &self.table[extent.below]
                && extent.joins_below
                && below.is_free
            {
                match below.fence.is_none() {
                    true => (id, extent) = (extent.below, below),
                    false if allowed(below) => return None,
                    false => break,
                }
            }
            self.run_from(id, request, &allowed)
        });
        runs.min_by_key(|run| run.size)
    }

    fn run_from(
        &self,
        lowest: ExtentId,
        request: Request,
        allowed: impl Fn(&Extent) -> bool,
    ) -> Option<Run> {
        let upward = || self.table.walk(lowest, |it| it.above);
        let continues =
            |it: &Extent| it.joins_below && it.is_free && (it.fence.is_none() || allowed(it));
        let last = upward().skip(1).take_while(|(_, it)| continues(it)).last();
        let range =
            self.table[lowest].address..last.map_or(&self.table[lowest], |(_, it)| it).end();
        let start = request.start_in(range.clone())?;
        let (first, _) = upward().find(|(_, it)| start < it.end())?;
        Some(Run { first, start, size: range.len() })
    }
}
