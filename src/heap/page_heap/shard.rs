//! A shard: the BFC core over segments, behind a lock that few threads share.
//!
//! Bytes that it has been charged stay with it as credit when they are freed, so that the quotas
//! are written only when it grows or releases. The lock is never held across a call to the back end.

use core::alloc::Layout;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use allocator_api2::vec::Vec;

use super::conditions;
use super::retention::{Retention, SIDE_BY_SIDE};
use super::segments::{Segment, SegmentSource};
use crate::base::quota::{Overdraft, Quotas};
use crate::heap::activity::{Activity, User};
use crate::heap::page_map::SpareLeaf;
use crate::sys::{self, ForkPhase, HUGE_PAGE, Lock, Pages};
use crate::toolkit::chunks::{Allocation, ChunkId, Chunks};

/// Threads that take turns more often than this get in each other's way.
const COLLISION_WINDOW: Duration = Duration::from_millis(10);

pub(crate) struct Shard {
    pub(super) state: Lock<State>,
    pub(super) index: u8,
    pub(super) source: SegmentSource,
    pub(super) quotas: Quotas<'static>,
    /// Whether the settings let it release memory that nobody has asked for.
    pub(super) releases: bool,
    // Copies of the state, for readers that take no lock.
    live: AtomicUsize,
    retained: AtomicUsize,
    pub(super) takeable: AtomicUsize,
    pub(super) activity: Activity,
}

pub(super) struct State {
    pub(super) chunks: Chunks,
    /// The back end's segments, in order of address.
    pub(super) segments: Vec<Segment, Pages>,
    pub(super) retention: Retention,
    /// What its blocks have been charged.
    pub(super) live: usize,
    /// What the quotas have been charged besides.
    credit: usize,
    /// How many threads have chunks out of the bins.
    pub(super) holders: usize,
    pub(super) extents: u64,
    pub(super) extents_freed: u64,
    pub(super) largest_block: usize,
    /// What it has taken without pages since growth was last reported.
    unreported: usize,
    last_user: usize,
    last_change_of_user: Option<Duration>,
    /// For a block that has been remapped, which must not fail to get on the map.
    pub(super) spare_leaf: Option<SpareLeaf>,
}

pub(super) type Guard<'a> = lock_api::MutexGuard<'a, sys::RawLock, State>;

/// What is asked of a shard.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) chunk: Layout,
    pub(super) charge: usize,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Slab,
    Extent,
    GrowingExtent,
}

/// A new chunk.
pub(super) struct Cut {
    pub(super) id: ChunkId,
    pub(super) address: usize,
    /// The longest part of it that has no pages.
    pub(super) fresh: Range<usize>,
    /// Where the free addresses without pages end that go on from there.
    pub(super) empty_end: usize,
    pub(super) growth: Growth,
    /// Whether the thread should look for a shard of its own.
    pub(super) has_collided: bool,
}

/// What a shard has taken that the rest of the process should know of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Growth {
    None,
    /// Enough new pages to be worth a look at what other shards hold idle.
    Pages,
    /// New addresses, so its own free memory is of no use to it either.
    Addresses,
}

impl State {
    #[inline(always)]
    fn note_user(&mut self, thread: usize) -> bool {
        core::mem::replace(&mut self.last_user, thread) != thread && {
            let now = sys::coarse_now();
            self.last_change_of_user.replace(now).is_some_and(|then| now < then + COLLISION_WINDOW)
        }
    }

    /// Follows the handing out of `size` bytes, of which `fresh` had no pages.
    #[inline(always)]
    pub(super) fn note_use(&mut self, size: usize, fresh: usize) -> Growth {
        const REPORT_EVERY: usize = 1 << 20;
        self.retention.note_reuse(size - fresh, self.chunks.retained());
        if fresh == 0 {
            return Growth::None;
        }
        self.retention.note_growth(fresh, conditions::terms);
        self.retention.note_regret(fresh, sys::coarse_now);
        self.unreported += fresh;
        if self.unreported < REPORT_EVERY {
            return Growth::None;
        }
        self.unreported = 0;
        Growth::Pages
    }

    /// As [`Cut::empty_end`]. A shard's first huge page may never fill, so it has no say in that.
    pub(super) fn empty_end(&self, id: ChunkId, fresh: &Range<usize>) -> usize {
        if self.chunks.used > HUGE_PAGE { self.chunks.fresh_end(id, fresh.end) } else { fresh.end }
    }
}

impl Shard {
    pub(super) fn new(
        index: u8,
        source: SegmentSource,
        quotas: Quotas<'static>,
        releases: bool,
    ) -> Option<Self> {
        let mut chunks = Chunks::new()?;
        chunks.bounds_search = true;
        let state = Lock::new(State {
            chunks,
            segments: Vec::new_in(Pages),
            retention: Retention::default(),
            live: 0,
            credit: 0,
            holders: 0,
            extents: 0,
            extents_freed: 0,
            largest_block: 0,
            unreported: 0,
            last_user: sys::thread_token(),
            last_change_of_user: None,
            spare_leaf: None,
        });
        let (live, retained, takeable, activity) = Default::default();
        Some(Self { state, index, source, quotas, releases, live, retained, takeable, activity })
    }

    /// The size of its slabs and extents.
    pub(crate) fn live(&self) -> usize {
        self.live.load(Relaxed)
    }

    /// Its free memory that is resident.
    #[inline]
    pub(crate) fn retained(&self) -> usize {
        self.retained.load(Relaxed)
    }

    /// Whether another thread works in it beside this one.
    pub(crate) fn is_beside(&self, now: Duration) -> bool {
        self.activity.user_within(SIDE_BY_SIDE, now) == User::Another
    }

    /// As [`Activity::user`].
    pub(crate) fn user(&self, now: Duration) -> User {
        self.activity.user(now)
    }

    #[inline]
    pub(super) fn publish(&self, state: &State) {
        self.live.store(state.live, Relaxed);
        self.retained.store(state.chunks.retained(), Relaxed);
        self.takeable.store(state.retention.takeable(state.chunks.retained()), Relaxed);
    }

    /// Runs `work` if the quotas allow `bytes` more, and counts them if it succeeds.
    #[inline(always)]
    pub(super) fn charge<'a, T>(
        &self,
        state: &mut Guard<'a>,
        bytes: usize,
        overdraft: Overdraft,
        work: impl FnOnce(&mut Guard<'a>) -> Option<T>,
    ) -> Option<T> {
        let prepaid = state.credit.min(bytes);
        let drawn =
            if prepaid < bytes { self.draw(state.live, bytes - prepaid, overdraft)? } else { 0 };
        state.credit -= prepaid;
        let done = work(state);
        if drawn > 0 {
            self.quotas.end_charge(drawn, done.is_some());
        }
        match done {
            Some(_) => {
                (state.live, state.credit) =
                    (state.live + bytes, state.credit + prepaid + drawn - bytes)
            }
            None => state.credit += prepaid,
        }
        done
    }

    /// Begins to charge the quotas for `bytes` or more, and returns how many.
    #[cold]
    fn draw(&self, live: usize, bytes: usize, overdraft: Overdraft) -> Option<usize> {
        // A large shard that creeps upwards would otherwise write them at each step.
        let drawn = if self.quotas.tolerance() == usize::MAX {
            bytes.max(HUGE_PAGE.min(live / 32))
        } else {
            bytes
        };
        self.quotas.begin_charge(drawn, overdraft).map(|()| drawn)
    }

    /// Takes `bytes` off the live ones. The quotas have had `refunded` of them back already.
    #[inline(always)]
    pub(super) fn credit(&self, state: &mut State, bytes: usize, refunded: usize) {
        state.live -= bytes;
        state.credit += bytes - refunded;
        if state.credit > conditions::share_of(self.quotas.tolerance()) {
            self.refund_beyond(state, 0);
        }
    }

    /// Leaves at most `kept` bytes of credit.
    pub(super) fn refund_beyond(&self, state: &mut State, kept: usize) {
        if state.credit > kept {
            self.quotas.refund(core::mem::replace(&mut state.credit, kept) - kept);
        }
    }

    /// The start of the chunk that holds `address`, if that is in use.
    pub(crate) fn chunk_around(&self, address: usize) -> Option<usize> {
        let chunks = &self.state.lock().chunks;
        let (_, chunk) = chunks.upward(chunks.lowest()).find(|(_, chunk)| address < chunk.end())?;
        (chunk.kind == crate::toolkit::chunks::Kind::Used).then_some(chunk.address)
    }

    /// Makes the quotas exact.
    pub(crate) fn refund(&self) {
        self.refund_beyond(&mut self.state.lock(), 0);
    }

    #[inline(always)]
    pub(super) fn allocate(&self, request: Request) -> Option<Cut> {
        let Request { chunk, charge, kind } = request;
        let overdraft = if kind == Kind::Slab { Overdraft::Allowed } else { Overdraft::Refused };
        let state = &mut self.state.lock();
        let has_collided = state.note_user(sys::thread_token());
        let mut has_grown = false;
        let (id, Allocation { address, fresh }, taken) = self.charge(
            state,
            charge,
            overdraft,
            #[inline(always)]
            |state| loop {
                let cut = cut(&mut state.chunks, chunk, kind);
                state.chunks.bounds_search = true;
                if cut.is_some() || core::mem::replace(&mut has_grown, true) {
                    return cut;
                }
                self.grow(state, chunk);
                // If it could not grow, any chunk that fits is worth the search.
                state.chunks.bounds_search = false;
            },
        )?;
        let growth = state.note_use(chunk.size(), taken);
        let growth = if has_grown { Growth::Addresses } else { growth };
        state.extents += u64::from(kind != Kind::Slab);
        state.largest_block = state.largest_block.max(charge);
        let empty_end = if fresh.is_empty() { 0 } else { state.empty_end(id, &fresh) };
        self.activity.note();
        self.publish(state);
        Some(Cut { id, address, fresh, empty_end, growth, has_collided })
    }

    /// Adds a segment with room for `block`.
    #[cold]
    #[inline(never)]
    pub(super) fn grow(&self, state: &mut Guard<'_>, block: Layout) -> Option<()> {
        let capacity = state.chunks.capacity;
        let (segment, is_fresh) = Guard::unlocked(state, || self.source.allocate(block, capacity))?;
        let State { chunks, segments, .. } = &mut **state;
        let room = if segments.len() < segments.capacity() { 0 } else { 128 };
        let has_records = segments.try_reserve(room).ok().and(chunks.reserve());
        let added = has_records
            .and_then(|()| chunks.add(segment.range(), self.source.is_anonymous, is_fresh));
        match added {
            Some(()) if self.source.is_kernel() => {}
            Some(()) => {
                segments.insert(segments.partition_point(|it| it.start < segment.start), segment)
            }
            // SAFETY: the segment is new, and no block has been cut from it.
            None => Guard::unlocked(state, || unsafe { self.source.deallocate(segment) }),
        }
        added
    }

    /// Frees a chunk that was charged `charge`, of which the quotas have had `refunded` back.
    #[inline]
    pub(super) fn deallocate(&self, id: ChunkId, kind: Kind, charge: usize, refunded: usize) {
        let state = &mut self.state.lock();
        let block = state.chunks.table[id].range();
        let free = state.chunks.free(id);
        state.extents_freed += u64::from(kind != Kind::Slab);
        self.credit(state, charge, refunded);
        self.after_free(state, free, block, kind);
        self.activity.note();
        self.publish(state);
    }

    /// # Safety
    /// As [`ForkPhase::apply`].
    pub(super) unsafe fn on_fork(&self, phase: ForkPhase) {
        // SAFETY: the caller pairs the phases.
        unsafe { phase.apply(&self.state) };
        if phase == ForkPhase::Child
            && let state = &mut *self.state.lock()
            && core::mem::take(&mut state.holders) > 0
        {
            state.chunks.put_back_all();
        }
    }
}

/// A chunk from those at hand, and how many of its bytes had no pages.
#[inline(always)]
fn cut(chunks: &mut Chunks, chunk: Layout, kind: Kind) -> Option<(ChunkId, Allocation, usize)> {
    let before = chunks.fresh;
    let (id, allocation) = match kind {
        Kind::GrowingExtent => chunks.allocate_growing(chunk.size(), chunk.align()),
        Kind::Slab | Kind::Extent => chunks.allocate(chunk.size(), chunk.align()),
    }?;
    Some((id, allocation, before - chunks.fresh))
}
