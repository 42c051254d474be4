//! What a BFC and a pool share: a name, a limit, and the only calls to the user's source and
//! rounder. Their answers are checked here, and a panic in them goes no further.

use core::ops::Range;
use core::ptr::{self, NonNull};

use crate::base::debug::{self, Event, Name};
use crate::base::units::Bytes;
use crate::sys::abort_on_panic;
use crate::toolkit::backend::Block;
pub(crate) use crate::toolkit::chunks::Allocation;
use crate::toolkit::error::Cause;
use crate::toolkit::rounder::Rounder;
use crate::toolkit::source::{Capabilities, Refusal, Source};

/// A region, with all that releasing it takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Acquired {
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

impl Acquired {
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

pub(crate) struct Supplier<S, R> {
    pub name: Name,
    pub limit: Option<usize>,
    pub source: S,
    pub can: Capabilities,
    /// The source's granularity.
    pub page: usize,
    rounder: R,
}

impl<S: Source, R: Rounder> Supplier<S, R> {
    pub(crate) fn new(name: Name, limit: Option<usize>, source: S, rounder: R) -> Self {
        let (can, page) = (source.capabilities(), source.granularity());
        let page = page.checked_next_power_of_two().unwrap_or(1);
        Self { name, limit, source, can, page, rounder }
    }

    /// The size of the block for a request. One for no bytes still gets a block of its own.
    #[inline(always)]
    pub(crate) fn block_size(&self, size: usize, align: usize) -> Result<usize, Cause> {
        let size = size.max(1);
        match abort_on_panic(|| self.rounder.round(size)) {
            _ if !align.is_power_of_two() => Err(Cause::BadAlignment),
            Some(rounded) if rounded < size => Err(Cause::BadRounder),
            Some(rounded) if rounded <= isize::MAX as usize => Ok(rounded),
            _ => Err(Cause::Overflow),
        }
    }

    pub(crate) fn ceiling(&self) -> usize {
        self.limit.unwrap_or(isize::MAX as usize)
    }

    pub(crate) fn acquire(&self, size: usize, align: usize) -> Result<Acquired, Refusal> {
        let address = abort_on_panic(|| self.source.acquire(size, align))?;
        let region = self.announce(Acquired { address, size, align });
        if address.is_multiple_of(align) && address < usize::MAX - size {
            return Ok(region);
        }
        // SAFETY: the region was acquired just now.
        unsafe { self.release(region) };
        Err(Refusal::new("its region is misaligned or runs past the last address"))
    }

    /// # Safety
    /// As [`Source::acquire_at`].
    pub(crate) unsafe fn acquire_at(
        &self,
        address: usize,
        size: usize,
    ) -> Result<Acquired, Refusal> {
        // SAFETY: the caller's promise.
        abort_on_panic(|| unsafe { self.source.acquire_at(address, size) })?;
        Ok(self.announce(Acquired { address, size, align: 1 }))
    }

    fn announce(&self, region: Acquired) -> Acquired {
        let (owner, address, size) = (self.name, region.address, Bytes(region.size));
        debug::emit(Event::RegionMapped { owner, address, size });
        region
    }

    /// # Safety
    /// The region came from this supplier, and is not used again.
    pub(crate) unsafe fn release(&self, Acquired { address, size, align }: Acquired) {
        self.revoke_huge_pages(address..address + size);
        // SAFETY: the caller's promise.
        abort_on_panic(|| unsafe { self.source.release(address, size, align) });
        debug::emit(Event::RegionReleased { owner: self.name, address, size: Bytes(size) });
    }

    /// Returns whether the pages are gone.
    ///
    /// # Safety
    /// The range is inside live regions, and its contents are not needed.
    pub(crate) unsafe fn discard(&self, range: Range<usize>) -> bool {
        self.revoke_huge_pages(range.clone());
        self.can.discards
            && (range.start | range.end).is_multiple_of(self.page)
            // SAFETY: the caller's promise, and the range is aligned.
            && abort_on_panic(|| unsafe { self.source.discard(range.start, range.len()) })
    }

    /// As [`Backend::discard`](crate::Backend::discard).
    ///
    /// # Safety
    /// Likewise.
    pub(crate) unsafe fn zero_pages(&self, start: NonNull<u8>, size: usize) -> bool {
        let address = start.addr().get();
        // SAFETY: the caller's promise.
        self.can.zeroed && unsafe { self.discard(address..address + size) }
    }

    fn revoke_huge_pages(&self, range: Range<usize>) {
        if self.can.huge_page_advice {
            super::huge_pages::revoke(range, |pages| self.advise_huge(pages, false));
        }
    }

    pub(crate) fn advise_huge(&self, range: Range<usize>, huge: bool) {
        if self.can.huge_page_advice && !range.is_empty() {
            abort_on_panic(|| self.source.advise_huge(range.start, range.len(), huge));
        }
    }

    /// A grant for a request of `size` bytes, as a back end gives it.
    #[inline(always)]
    pub(crate) fn block(
        &self,
        Allocation { address, fresh }: Allocation,
        size: usize,
    ) -> Option<Block> {
        let offset = |at: usize| (at - address).min(size);
        let zero = self.can.zeroed && !fresh.is_empty();
        let fresh = if zero { offset(fresh.start)..offset(fresh.end) } else { 0..0 };
        Some(Block { start: NonNull::new(ptr::with_exposed_provenance_mut(address))?, fresh })
    }
}
