//! Giving a shard's free memory back. Each step takes a range out of the bins and drops the lock for
//! the system call, so requests go on meanwhile and none is handed memory in mid-release.

use core::alloc::Layout;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use super::conditions;
use super::segments::Segment;
use super::shard::{Guard, Kind, Shard, State};
use crate::sys::{self, HUGE_PAGE, thread_slot};
use crate::toolkit::chunks::ChunkId;
use crate::toolkit::huge_pages;

/// The most that one system call releases, since it keeps others from changing the mappings.
const STEP: usize = 64 << 20;

thread_slot!(StrandedMark);

/// Whether this thread has left a shard with stranded memory since it last asked.
#[inline]
pub(crate) fn take_stranded_mark() -> bool {
    let is_set = StrandedMark::get() != 0;
    if is_set {
        StrandedMark::set(0);
    }
    is_set
}

/// Whether a release may break huge pages. It takes whole ones first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pieces {
    Whole,
    Any,
}

/// Which empty segments go back.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Segments {
    None,
    WithoutPages,
    All,
}

impl Shard {
    /// Applies the retention policy, now that `block` has become part of the chunk `free`.
    #[inline(always)]
    pub(super) fn after_free(
        &self,
        state: &mut Guard<'_>,
        free: ChunkId,
        block: Range<usize>,
        kind: Kind,
    ) {
        if !self.releases {
            return;
        }
        let allowance = self.allowance();
        let excess = state.retention.excess(state.chunks.retained(), allowance);
        // The slabs around a freed one usually follow, and then their huge page can go whole.
        let pieces = if kind == Kind::Slab { Pieces::Whole } else { Pieces::Any };
        if excess > 0 && (pieces == Pieces::Any || state.chunks.table[free].size >= HUGE_PAGE) {
            self.release_excess(state, excess, pieces);
        } else if state.retention.must_mark(block.len(), allowance, conditions::terms) {
            self.mark(state, free, block);
        }
        if excess > 0 && self.stranded(state) > 0 {
            StrandedMark::set(1);
        }
    }

    #[inline(always)]
    fn allowance(&self) -> usize {
        let allowance = if self.source.is_kernel() { 0 } else { conditions::allowance() };
        allowance.max(conditions::kept())
    }

    /// The excess, if there is much of it between slabs and nobody will come for it later.
    fn stranded(&self, state: &State) -> usize {
        let excess = state.retention.excess(state.chunks.retained(), self.allowance());
        let may_stay = excess <= 2 * HUGE_PAGE + state.live / 2 || conditions::has_scavenger();
        if may_stay || !self.releases { 0 } else { excess }
    }

    /// Breaks huge pages to release what is stranded.
    pub(crate) fn release_stranded(&self) {
        let state = &mut self.state.lock();
        if let excess @ 1.. = self.stranded(state) {
            self.release_excess(state, excess, Pieces::Any);
        }
    }

    #[cold]
    fn release_excess(&self, state: &mut Guard<'_>, excess: usize, pieces: Pieces) {
        let released =
            self.release_pages(state, excess.max(HUGE_PAGE), pieces, Segments::WithoutPages);
        if released > 0 {
            state.retention.note_excess_released(released);
        }
    }

    /// Lets the kernel take the huge pages that freeing `block` has emptied.
    #[cold]
    fn mark(&self, state: &mut Guard<'_>, free: ChunkId, block: Range<usize>) {
        let free_range = state.chunks.table[free].range();
        let start = (block.start / HUGE_PAGE).max(free_range.start.div_ceil(HUGE_PAGE));
        let end = block.end.div_ceil(HUGE_PAGE).min(free_range.end / HUGE_PAGE);
        let pages = start * HUGE_PAGE..end * HUGE_PAGE;
        if self.source.is_anonymous
            && !pages.is_empty()
            && let Some(held) = state.chunks.hold(free, pages.clone())
        {
            // SAFETY: the range is free anonymous memory, and is not handed out while it is held.
            while_held(state, || unsafe { sys::discard_lazily(pages.start, pages.len()) });
            state.chunks.put_back_resident(held);
        }
    }

    /// Releases about `goal` retained bytes, coldest first, and returns how many.
    fn release_pages(
        &self,
        state: &mut Guard<'_>,
        goal: usize,
        pieces: Pieces,
        segments: Segments,
    ) -> usize {
        // Other threads may free as fast as this one releases.
        let (goal, page) = (goal.min(state.chunks.retained()), sys::page_size());
        let mut released = 0;
        while released < goal {
            let (step, chunks) = (STEP.min(goal - released), &mut state.chunks);
            let whole = chunks.hold_whole(step, HUGE_PAGE);
            let any =
                || (pieces == Pieces::Any).then(|| chunks.hold_coldest(step, page, HUGE_PAGE))?;
            let Some(held) = whole.or_else(any) else { break };
            let range = state.chunks.table[held].range();
            // SAFETY: the range is free, and while it is held it is neither handed out nor unmapped.
            let is_gone = while_held(state, || unsafe { self.source.discard(range) });
            let (free, fresh) = state.chunks.put_back(held, is_gone, page);
            // Locked and pinned pages go only with their segments.
            let (_, resident) =
                self.return_segments(state, free, if is_gone { segments } else { Segments::All });
            released += fresh + resident;
        }
        if released > 0 {
            self.after_release(state);
        }
        released
    }

    fn after_release(&self, state: &mut State) {
        state.retention.note_release(state.chunks.retained());
        self.refund_beyond(state, state.chunks.retained());
        self.publish(state);
    }

    /// Gives back segments that lie inside a free chunk. Returns their size, and how much of that
    /// was resident.
    #[inline(never)]
    fn return_segments(
        &self,
        state: &mut Guard<'_>,
        free: ChunkId,
        which: Segments,
    ) -> (usize, usize) {
        let (mut removed, retained) = (ArrayVec::<Segment, 12>::new(), state.chunks.retained());
        let start = state.chunks.table[free].address;
        // From the top down, so that what is left below keeps the chunk's record.
        while !removed.is_full()
            && removed.last().is_none_or(|last| last.start > start)
            && let Some((segment, position)) = self.last_segment(state, free, which)
            && state.chunks.remove_range(free, segment.range()).is_some()
        {
            position.inspect(|&at| _ = state.segments.remove(at));
            removed.push(segment);
        }
        let resident = retained - state.chunks.retained();
        for &segment in &removed {
            // SAFETY: the segment has no block, and the shard has forgotten it.
            Guard::unlocked(state, || unsafe { self.source.deallocate(segment) });
        }
        (removed.iter().map(|it| it.layout.size()).sum(), resident)
    }

    /// The highest such segment inside a free chunk, and its position. The kernel takes any part.
    fn last_segment(
        &self,
        state: &State,
        free: ChunkId,
        which: Segments,
    ) -> Option<(Segment, Option<usize>)> {
        let inside = |range: Range<usize>| match self.source.is_kernel() {
            true => Some((
                Segment { start: range.start, layout: Layout::array::<u8>(range.len()).ok()? },
                None,
            )),
            false => {
                let at = state
                    .segments
                    .partition_point(|it| it.range().end <= range.end)
                    .checked_sub(1)?;
                Some((state.segments[at], Some(at))).filter(|(it, _)| it.start >= range.start)
            }
        };
        match which {
            Segments::None => None,
            Segments::WithoutPages => state.chunks.fresh_runs(free).filter_map(inside).last(),
            Segments::All => inside(state.chunks.table[free].range()),
        }
    }

    /// Gives back every such segment, and returns their size.
    fn return_all_segments(&self, state: &mut Guard<'_>, which: Segments) -> usize {
        let (mut returned, capacity) = (0, state.chunks.capacity);
        let least = if which == Segments::All { 1 } else { HUGE_PAGE };
        while returned < capacity {
            let mut free = state.chunks.free_of(least).map(|(id, _)| id);
            let found = free.find(|&id| self.last_segment(state, id, which).is_some());
            drop(free);
            let Some(size @ 1..) = found.map(|id| self.return_segments(state, id, which).0) else {
                break;
            };
            returned += size;
        }
        if returned > 0 {
            self.after_release(state);
        }
        returned
    }

    /// Frees a chunk of the kernel's, which was charged `charge`, and unmaps it. That earns nothing.
    pub(super) fn unmap(&self, id: ChunkId, charge: usize) {
        let mut state = self.state.lock();
        let chunk = state.chunks.table[id].range();
        state.chunks.remove_used(id);
        state.extents_freed += 1;
        self.credit(&mut state, charge, 0);
        self.refund_beyond(&mut state, 0);
        self.publish(&state);
        drop(state);
        huge_pages::revoke(chunk.clone(), |pages| {
            sys::advise_huge(pages.start, pages.len(), false)
        });
        // SAFETY: the chunk's owner has given it up, the shard has forgotten it, and it had a layout.
        unsafe {
            self.source.deallocate(Segment {
                start: chunk.start,
                layout: Layout::from_size_align_unchecked(chunk.len(), 1),
            })
        };
    }

    /// Releases about `goal` retained bytes, and returns how many. It keeps the back end's segments.
    pub(crate) fn release(&self, goal: usize) -> usize {
        if goal == 0 || self.retained() == 0 {
            return 0;
        }
        let segments =
            if self.source.is_kernel() { Segments::WithoutPages } else { Segments::None };
        self.release_pages(&mut self.state.lock(), goal, Pieces::Any, segments)
    }

    /// As [`Self::release`], for growth while threads work side by side.
    pub(crate) fn release_beside(&self, goal: usize) -> usize {
        let released = self.release(goal.min(self.takeable.load(Relaxed)));
        if released > 0 {
            self.state.lock().retention.note_taken(released, sys::coarse_now());
        }
        released
    }

    /// Ends a period of the retention policy.
    pub(crate) fn begin_round(&self) {
        let state = &mut *self.state.lock();
        state.retention.begin_round(state.chunks.retained());
        self.publish(state);
    }

    /// Releases what has not been needed in the last period, and returns its size.
    pub(crate) fn release_idle(&self) -> usize {
        let state = &mut self.state.lock();
        let retained = state.chunks.retained();
        let idle = state.retention.idle(retained).min(retained.saturating_sub(conditions::kept()));
        let released = self.release_pages(state, idle, Pieces::Any, Segments::WithoutPages);
        self.return_all_segments(state, Segments::WithoutPages);
        released
    }

    /// Gives every empty segment back, and returns their size.
    pub(crate) fn release_segments(&self) -> usize {
        self.return_all_segments(&mut self.state.lock(), Segments::All)
    }
}

/// Runs `work` outside the lock, for a chunk that the caller holds.
fn while_held<T>(state: &mut Guard<'_>, work: impl FnOnce() -> T) -> T {
    state.holders += 1;
    let result = Guard::unlocked(state, work);
    state.holders = state.holders.saturating_sub(1);
    result
}
