//! Where a shard's addresses come from, and what may be done to their pages.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use crate::base::debug::{self, Event, Name};
use crate::base::units::Bytes;
use crate::sys::{self, HUGE_PAGE};
use crate::toolkit::backend::Backend;
use crate::toolkit::huge_pages::{self, Usage};
use crate::toolkit::source::{Mapped, Source};

/// A shard grows by a quarter, and by no more than this unless one block needs it.
const LARGEST_STEP: usize = 16 << 20;

/// Whose regions the kernel's mappings are in the log.
const MAPPINGS: Name = Name::new("huge blocks");

/// A block of the back end, or a mapping.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) start: usize,
    pub(super) layout: Layout,
}

impl Segment {
    pub(super) fn range(&self) -> Range<usize> {
        self.start..self.start + self.layout.size()
    }

    #[inline(never)]
    fn log_mapping(&self) {
        let (owner, address, size) = (MAPPINGS, self.start, Bytes(self.layout.size()));
        debug::emit(Event::RegionMapped { owner, address, size });
    }
}

#[derive(Clone, Copy)]
pub(super) enum Provider {
    Backend(&'static dyn Backend),
    /// Plain mappings, of which any part can be unmapped or moved.
    Kernel(&'static Mapped),
}

#[derive(Clone, Copy)]
pub(super) struct SegmentSource {
    pub(super) provider: Provider,
    /// As [`Backend::is_anonymous`].
    pub(super) is_anonymous: bool,
    /// Whether the huge-page policy decides, and not the settings or the back end.
    pub(super) asks_for_huge_pages: bool,
}

impl SegmentSource {
    pub(super) fn is_kernel(&self) -> bool {
        matches!(self.provider, Provider::Kernel(_))
    }

    /// A segment with room for `block`, for a shard of `capacity` bytes, and whether it is zero
    /// and has no pages.
    pub(super) fn allocate(&self, block: Layout, capacity: usize) -> Option<(Segment, bool)> {
        let step = if self.is_kernel() { 0 } else { LARGEST_STEP.min(capacity / 4) };
        let shaped = |size: usize, unit: usize| {
            Layout::from_size_align(size.checked_next_multiple_of(unit)?, block.align().max(unit))
                .ok()
        };
        let attempt = |layout: Option<Layout>| self.request(layout?);
        let (segment, is_fresh) = attempt(shaped(block.size().max(step), HUGE_PAGE))
            .or_else(|| attempt(shaped(block.size(), sys::page_size())))?;
        if self.is_kernel() {
            segment.log_mapping();
        }
        Some((segment, is_fresh))
    }

    fn request(&self, layout: Layout) -> Option<(Segment, bool)> {
        let (start, is_fresh) = match self.provider {
            Provider::Kernel(mapped) => {
                let start = mapped.acquire(layout.size(), layout.align()).ok()?;
                // Parts that advice splits off before a mapping's first write never merge again, and
                // the kernel remaps only what is one mapping.
                // SAFETY: the mapping is new and ours, and stays zero.
                unsafe {
                    (start as *mut u8).write_volatile(0);
                    sys::discard(start, sys::page_size());
                }
                (start, true)
            }
            Provider::Backend(backend) => {
                let block = backend.supply_segment(layout)?;
                let is_fresh = block.fresh.start == 0 && block.fresh.end >= layout.size();
                (block.start.expose_provenance().get(), is_fresh)
            }
        };
        Some((Segment { start, layout }, is_fresh))
    }

    /// Gives a segment back, and has its addresses unmapped.
    ///
    /// # Safety
    /// It came from `allocate`, or is whole pages of the kernel's, and is not used again.
    pub(super) unsafe fn deallocate(&self, Segment { start, layout }: Segment) {
        match self.provider {
            Provider::Kernel(_) => {
                // SAFETY: the pages are ours and unused.
                unsafe { sys::unmap(start, layout.size()) };
                debug::emit(Event::RegionReleased {
                    owner: MAPPINGS,
                    address: start,
                    size: Bytes(layout.size()),
                });
            }
            Provider::Backend(backend) => {
                // SAFETY: the back end gave this block, which is not null, for this layout.
                unsafe { backend.take_back(NonNull::new_unchecked(start as *mut u8), layout) };
                backend.release_regions();
                backend.release(layout.size());
            }
        }
    }

    /// Releases whole pages. Returns true only if they now read as zero.
    ///
    /// # Safety
    /// The range is inside our segments, and its contents are not needed.
    pub(super) unsafe fn discard(&self, range: Range<usize>) -> bool {
        // SAFETY: the pages are ours and unneeded. Unless they are anonymous, segments do not merge,
        // so the range lies in one block of the back end.
        unsafe {
            match self.provider {
                Provider::Backend(backend) if !self.is_anonymous => {
                    backend.discard(NonNull::new_unchecked(range.start as *mut u8), range.len())
                }
                _ => huge_pages::discard(range, self.asks_for_huge_pages && !self.is_kernel()),
            }
        }
    }

    /// As [`huge_pages::grant`], and gives the advice.
    #[inline]
    pub(super) fn advise(&self, handed_out: Range<usize>, empty: Range<usize>, usage: Usage) {
        if self.asks_for_huge_pages {
            let granted = huge_pages::grant(handed_out, empty, usage);
            if !granted.is_empty() {
                sys::advise_huge(granted.start, granted.len(), true);
            }
        }
    }
}
