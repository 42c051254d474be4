//! What a BFC and a pool share: an identity, a limit, and the only calls to the user's source and
//! rounder. Their answers are checked here, and a panic in them goes no further.

use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::base::debug::{self, Event, Name};
use crate::base::stats::{ArenaKind, ArenaStats, Stats};
use crate::base::units::Bytes;
use crate::sys::abort_on_panic;
use crate::toolkit::arena::Arena;
use crate::toolkit::arenas::{Charge, Identity};
use crate::toolkit::backend::Block;
pub(crate) use crate::toolkit::chunks::Allocation;
use crate::toolkit::error::Cause;
use crate::toolkit::huge_pages::{self, Usage};
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::{Capabilities, Private, Refusal, Source};

/// A region, with all that releasing it takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region {
    pub address: usize,
    pub size: usize,
    pub align: usize,
}

/// Where a block lies in the regions that its allocator took from the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The address that the source gave for the region in which the block starts.
    pub region: usize,
    /// The size of that region. Only where regions merge can the block reach past it.
    pub region_size: usize,
    /// How far into the region the block starts.
    pub offset: usize,
}

impl Region {
    /// The location of `address`, which is inside this region.
    #[inline]
    pub(crate) fn locate(&self, address: usize) -> Location {
        Location { region: self.address, region_size: self.size, offset: address - self.address }
    }

    pub(crate) fn end(&self) -> usize {
        self.address + self.size
    }

    pub(crate) fn range(&self) -> Range<usize> {
        self.address..self.end()
    }
}

/// What a block is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Unzeroed,
    Zeroed,
    /// The page heap divides it.
    Segment,
}

/// A request that has passed the rounder.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub requested: usize,
    /// From `requested`, and at least 1, to `isize::MAX`.
    pub size: usize,
    /// A power of two.
    pub align: usize,
    pub purpose: Purpose,
}

impl Request {
    /// A request for no bytes still gets a block of its own.
    #[inline(always)]
    pub(crate) fn new(
        rounder: &impl Rounder,
        requested: usize,
        align: usize,
        purpose: Purpose,
    ) -> Result<Self, Cause> {
        let least = requested.max(1);
        match abort_on_panic(|| rounder.round(least)) {
            _ if !align.is_power_of_two() => Err(Cause::BadAlignment),
            Some(size) if size < least => Err(Cause::BadRounder),
            Some(size) if size <= isize::MAX as usize => {
                Ok(Self { requested, size, align, purpose })
            }
            _ => Err(Cause::Overflow),
        }
    }
}

/// How much an outer arena does for a region.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// A smaller region would do. The outer arena runs no hook, waits for nobody and reports nothing.
    Optional,
    Required,
}

pub(crate) struct CheckedSource<S> {
    pub identity: Identity,
    pub source: S,
    pub can: Capabilities,
    /// The source's granularity.
    pub page: usize,
    /// `usize::MAX` stands for none. It changes only under the owner's lock.
    limit: AtomicUsize,
}

impl<S: Source> CheckedSource<S> {
    /// `reclaimable` is as for [`Identity::new`].
    pub(crate) fn new(name: Name, source: S, reclaimable: Option<bool>) -> Self {
        let (can, page) = (source.capabilities(), source.granularity());
        let page = page.checked_next_power_of_two().unwrap_or(1);
        let identity = Identity::new(name, &source, reclaimable);
        Self { identity, source, can, page, limit: AtomicUsize::new(usize::MAX) }
    }

    pub(crate) fn new_charge(&self) -> Charge {
        Charge::new(&self.identity, self.source.counts_towards_limits())
    }

    pub(crate) fn describe(&self, kind: ArenaKind, charge: &Charge, memory: Stats) -> ArenaStats {
        let Identity { name, node, .. } = self.identity;
        ArenaStats { name, node, kind, counts: charge.counts(), memory }
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit != usize::MAX)
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(limit.map_or(usize::MAX, |it| it.min(isize::MAX as usize)), Relaxed);
    }

    /// Whether `bytes` are more than the limit.
    #[inline(always)]
    pub(crate) fn exceeds_limit(&self, bytes: usize) -> bool {
        bytes > self.limit.load(Relaxed)
    }

    /// The most that the owner may hold.
    pub(crate) fn ceiling(&self) -> usize {
        self.limit().unwrap_or(isize::MAX as usize)
    }

    /// The arena whose blocks the regions are.
    pub(crate) fn outer(&self) -> Option<&dyn Arena> {
        self.source.outer(Private)
    }

    pub(crate) fn acquire(&self, size: usize, align: usize, need: Need) -> Result<Region, Cause> {
        let address = abort_on_panic(|| match (self.outer(), need) {
            (None, _) => self.source.acquire(size, align).map_err(Cause::Refused),
            (Some(outer), Need::Optional) => outer.try_alloc(size, align).ok_or(Cause::Limit),
            (Some(outer), Need::Required) => outer.alloc(size, align).map_err(Cause::of_outer),
        })?;
        let region = self.announce(Region { address, size, align });
        if address.is_multiple_of(align) && address < usize::MAX - size {
            return Ok(region);
        }
        // SAFETY: the region was acquired just now.
        unsafe { self.release(region) };
        Err(Cause::Refused(Refusal::new("its region is misaligned or runs past the last address")))
    }

    /// # Safety
    /// As [`Source::acquire_at`].
    pub(crate) unsafe fn acquire_at(&self, address: usize, size: usize) -> Result<Region, Cause> {
        // SAFETY: the caller has the plan, and the range is aligned and vacant.
        let outcome = abort_on_panic(|| unsafe { self.source.acquire_at(address, size) });
        outcome.map(|()| self.announce(Region { address, size, align: 1 })).map_err(Cause::Refused)
    }

    /// The regions of inner arenas come and go with each query, and would crowd out other events.
    fn announce(&self, region: Region) -> Region {
        if !self.identity.is_inner() {
            let (owner, address, size) = (self.identity.name, region.address, Bytes(region.size));
            debug::emit(Event::RegionMapped { owner, address, size });
        }
        region
    }

    /// # Safety
    /// The region came from this source, and is not used again.
    pub(crate) unsafe fn release(&self, Region { address, size, align }: Region) {
        self.revoke_huge_pages(address..address + size);
        // SAFETY: a region records the size and alignment that it was acquired with.
        abort_on_panic(|| unsafe { self.source.release(address, size, align) });
        if !self.identity.is_inner() {
            let owner = self.identity.name;
            debug::emit(Event::RegionReleased { owner, address, size: Bytes(size) });
        }
    }

    /// Returns whether the pages are gone.
    ///
    /// # Safety
    /// The range is inside live regions, and its contents are not needed.
    pub(crate) unsafe fn discard(&self, range: Range<usize>) -> bool {
        self.revoke_huge_pages(range.clone());
        self.can.discards
            && (range.start | range.end).is_multiple_of(self.page)
            // SAFETY: the range is aligned, and the caller gives up its contents.
            && abort_on_panic(|| unsafe { self.source.discard(range.start, range.len()) })
    }

    /// As [`Backend::discard`](crate::Backend::discard).
    ///
    /// # Safety
    /// The range is inside a live block, and its contents are not needed.
    pub(crate) unsafe fn zero_pages(&self, start: NonNull<u8>, size: usize) -> bool {
        let address = start.addr().get();
        // SAFETY: a live block is inside live regions.
        self.can.zeroed && unsafe { self.discard(address..address + size) }
    }

    /// How to ask for the huge pages of a block, unless they are not this allocator's business.
    pub(crate) fn huge_page_usage(&self, purpose: Purpose) -> Option<Usage> {
        let usage = match purpose {
            Purpose::Segment if abort_on_panic(|| self.source.is_anonymous()) => return None,
            Purpose::Segment | Purpose::Unzeroed => Usage::Unzeroed,
            Purpose::Zeroed => Usage::Zeroed,
        };
        self.can.huge_page_advice.then_some(usage)
    }

    fn revoke_huge_pages(&self, range: Range<usize>) {
        if self.can.huge_page_advice {
            huge_pages::revoke(range, |pages| self.advise_huge(pages, false));
        }
    }

    /// Advises the whole pages in `range`.
    pub(crate) fn advise_huge(&self, range: Range<usize>, huge: bool) {
        let start = range.start.checked_next_multiple_of(self.page).unwrap_or(usize::MAX);
        let range = start..range.end & !(self.page - 1);
        if self.can.huge_page_advice && !range.is_empty() {
            abort_on_panic(|| self.source.advise_huge(range.start, range.len(), huge));
        }
    }

    /// An allocation for a request of `size` bytes, as a back end gives it.
    #[inline(always)]
    pub(crate) fn block(&self, allocation: Allocation, size: usize) -> Option<Block> {
        let Allocation { address, fresh } = allocation;
        let offset = |at: usize| (at - address).min(size);
        let zero = self.can.zeroed && !fresh.is_empty();
        let fresh = if zero { offset(fresh.start)..offset(fresh.end) } else { 0..0 };
        Some(Block { start: NonNull::new(ptr::with_exposed_provenance_mut(address))?, fresh })
    }
}
