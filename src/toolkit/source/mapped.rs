//! Anonymous mappings, placed on nodes before they get their first page. Under `mlockall` that is as
//! soon as they are accessible, so each starts without access.
//!
//! An arena grows contiguously in one of two ways. A heap of the global allocator starts in an
//! empty address window and reserves nothing, so it works under `ulimit -v`. There are few windows
//! and there can be thousands of users' arenas, so each of those reserves its own addresses.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{Capabilities, HostSource, Refusal, Source, System};
use crate::base::debug::{self, Event};
use crate::base::settings::HugePages;
use crate::base::units::{NodeId, NodeSet};
use crate::sys::{self, Errno, HUGE_PAGE, MemoryPolicy, WINDOW_SHIFT};

/// The addresses that an arena without a limit reserves. It can grow past them, in a new stretch.
const OPEN_ENDED: usize = 4usize.saturating_mul(1 << 30);
const TOO_LARGE: Refusal = Refusal::new("the region is larger than the address space");

/// A source of anonymous mappings. It is the default one. On platforms other than 64-bit Linux its
/// regions are blocks of the system allocator.
///
/// ```no_run
/// use nodalloc::{Bfc, NodeId, source::Mapped};
///
/// let near = Bfc::builder().source(Mapped::preferring(NodeId::new(1))).build()?;
/// # Ok::<(), nodalloc::AllocError>(())
/// ```
#[derive(Debug, Default)]
pub struct Mapped {
    policy: MemoryPolicy,
    huge: HugePages,
    for_heap: bool,
    planned: bool,
    /// Addresses that this value owns, and maps on demand. Only `acquire_at` uses them.
    reservation: Range<usize>,
    /// The window of a refused request, or 0. The next request gets it.
    unused_window: AtomicUsize,
}

impl Mapped {
    /// Mappings that follow the process's own memory policy: usually, first touch.
    pub const fn new() -> Self {
        Self::with(MemoryPolicy::Inherit, HugePages::Auto, false)
    }

    /// Mappings on `node` while it has room. Where the kernel forbids that, first touch decides.
    pub const fn preferring(node: NodeId) -> Self {
        Self::with(MemoryPolicy::Preferred(node), HugePages::Auto, false)
    }

    /// Mappings on `node` and nowhere else. Where the kernel forbids that, regions are refused.
    pub const fn bound_to(node: NodeId) -> Self {
        Self::with(MemoryPolicy::Bind(node), HugePages::Auto, false)
    }

    /// Mappings whose pages go to `nodes` in turn. Where the kernel forbids that, regions are refused.
    pub const fn interleaved(nodes: NodeSet) -> Self {
        Self::with(MemoryPolicy::Interleave(nodes), HugePages::Auto, false)
    }

    /// Sets when to ask for huge pages.
    #[must_use]
    pub const fn huge_pages(mut self, huge: HugePages) -> Self {
        self.huge = huge;
        self
    }

    pub(crate) const fn for_heap(policy: MemoryPolicy, huge: HugePages) -> Self {
        Self::with(policy, huge, true)
    }

    pub(crate) const fn with(policy: MemoryPolicy, huge: HugePages, for_heap: bool) -> Self {
        let unused_window = AtomicUsize::new(0);
        Self { policy, huge, for_heap, planned: false, reservation: 0..0, unused_window }
    }

    fn reserves(&self, address: usize, size: usize) -> bool {
        self.reservation.contains(&address) && size <= self.reservation.end - address
    }

    /// Maps a region where the kernel likes, or at the start of a new window for a heap's arena.
    fn map(&self, size: usize, align: usize) -> Result<usize, Refusal> {
        let mut hint = self.unused_window.swap(0, Relaxed);
        if hint == 0 && self.for_heap && self.planned {
            hint = sys::next_window();
        }
        let keep_window = |_: &Refusal| self.unused_window.store(hint, Relaxed);
        let mapped = map_aligned(size, align, |size| map_inaccessible(hint, size));
        let address = mapped.map_err(unmappable).inspect_err(keep_window)?;
        // SAFETY: the mapping is new.
        unsafe { self.open(address, size) }.inspect_err(keep_window).map(|()| address)
    }

    /// Places a mapping and makes it accessible, or unmaps it.
    ///
    /// # Safety
    /// The mapping is new, from `map_inaccessible`, and is not used after a refusal.
    unsafe fn open(&self, address: usize, size: usize) -> Result<(), Refusal> {
        // SAFETY: the range is the caller's new mapping, which it gives up on a refusal.
        unsafe {
            self.place(address, size)
                .and_then(|()| sys::make_accessible(address, size).map_err(unmappable))
                .inspect_err(|_| sys::unmap(address, size))
        }
    }

    /// Applies the policies to a range that has no pages yet.
    fn place(&self, address: usize, size: usize) -> Result<(), Refusal> {
        if let Err(Errno(number)) = sys::bind(address, size, &self.policy) {
            let MemoryPolicy::Preferred(node) = self.policy else {
                let refusal = Refusal::new("the kernel will not bind memory to those nodes");
                return Err(refusal.with_os_error(number));
            };
            log_first_touch(node);
        }
        sys::name_mapping(address, size);
        // Under `Auto` a range has small pages until its arena asks for huge ones.
        sys::advise_huge(address, size, self.huge == HugePages::Always);
        Ok(())
    }
}

#[cold]
#[inline(never)]
fn log_first_touch(node: NodeId) {
    static LOGGED: AtomicBool = AtomicBool::new(false);
    if !LOGGED.swap(true, Relaxed) {
        let problem = "the kernel or a system call filter forbids mbind";
        let remedy = "first touch places pages";
        debug::emit(Event::Fallback { node: Some(node), problem, remedy });
    }
}

fn map_inaccessible(hint: usize, size: usize) -> Result<usize, Errno> {
    sys::map_inaccessible(hint, size).map(|start| start.expose_provenance().get())
}

/// Maps whole pages at any alignment, by cutting the ends off a larger mapping if it has to.
fn map_aligned(
    size: usize,
    align: usize,
    map: impl Fn(usize) -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    let exact = map(size)?;
    if exact.is_multiple_of(align) {
        return Ok(exact);
    }
    // SAFETY: the mapping was made just now.
    unsafe { sys::unmap(exact, size) };
    let padded = size.saturating_add(align - sys::page_size());
    let base = map(padded)?;
    let start = base.next_multiple_of(align);
    for end in [base..start, start + size..base + padded] {
        if !end.is_empty() {
            // SAFETY: the range is part of the new mapping, and outside the result.
            unsafe { sys::unmap(end.start, end.len()) };
        }
    }
    Ok(start)
}

fn whole_pages(size: usize) -> Result<usize, Refusal> {
    size.checked_next_multiple_of(sys::page_size()).ok_or(TOO_LARGE)
}

fn unmappable(Errno(number): Errno) -> Refusal {
    Refusal::new("the kernel will not map more memory").with_os_error(number)
}

impl Source for Mapped {
    fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal> {
        let size = whole_pages(size)?;
        let align = align.checked_next_power_of_two().ok_or(TOO_LARGE)?;
        if sys::MAPS_PAGES {
            return self.map(size, align);
        }
        // There is one node here, which meets the policy for every range or for none.
        self.place(0, 0)?;
        System.acquire(size, align.max(sys::page_size()))
    }

    unsafe fn release(&self, address: usize, size: usize, align: usize) {
        let size = size.next_multiple_of(sys::page_size());
        if !sys::MAPS_PAGES {
            let align = align.next_power_of_two().max(sys::page_size());
            // SAFETY: the caller gives up the block, which `acquire` took like this.
            unsafe { System.release(address, size, align) }
        } else if self.reserves(address, size) {
            // SAFETY: the caller gives the region up, and the reservation around it is ours.
            unsafe { sys::decommit(address, size) }
        } else {
            // SAFETY: the caller gives the mapping up.
            unsafe { sys::unmap(address, size) }
        }
    }

    fn granularity(&self) -> usize {
        sys::page_size()
    }

    fn capabilities(&self) -> Capabilities {
        if !sys::MAPS_PAGES {
            return System.capabilities();
        }
        let huge_page_advice = self.huge == HugePages::Auto;
        Capabilities { zeroed: true, discards: true, merges: true, huge_page_advice }
    }

    fn counts_towards_limits(&self) -> bool {
        true
    }

    fn is_anonymous(&self) -> bool {
        sys::MAPS_PAGES
    }

    fn node(&self) -> Option<NodeId> {
        match self.policy {
            MemoryPolicy::Preferred(node) | MemoryPolicy::Bind(node) => Some(node),
            MemoryPolicy::Inherit | MemoryPolicy::Interleave(_) => None,
        }
    }

    unsafe fn discard(&self, address: usize, size: usize) -> bool {
        // SAFETY: the caller does not need the contents, and regions are private anonymous memory.
        unsafe { crate::toolkit::huge_pages::discard(address..address + size, false) }
    }

    fn advise_huge(&self, address: usize, size: usize, huge: bool) {
        sys::advise_huge(address, size, huge);
    }

    fn plan(&mut self, limit: Option<usize>) -> Option<usize> {
        if !sys::MAPS_PAGES || core::mem::replace(&mut self.planned, true) {
            // The reservation may have regions that the new arena does not know of.
            return None;
        }
        if self.for_heap {
            return Some(sys::next_window()).filter(|&window| window != 0);
        }
        let size = whole_pages(limit.unwrap_or(OPEN_ENDED)).ok()?;
        let start = map_aligned(size, HUGE_PAGE, sys::reserve).ok()?;
        self.reservation = start..start + size;
        Some(start)
    }

    unsafe fn acquire_at(&self, address: usize, size: usize) -> Result<(), Refusal> {
        let taken = Refusal::new("those addresses are taken");
        let size = whole_pages(size)?;
        let end = address.checked_add(size).ok_or(TOO_LARGE)?;
        if !sys::MAPS_PAGES || self.for_heap && end >> WINDOW_SHIFT != address >> WINDOW_SHIFT {
            return Err(taken);
        }
        if self.reserves(address, size) {
            self.place(address, size)?;
            // SAFETY: the range is reserved, and the caller says that no region overlaps it.
            return unsafe { sys::commit(address, size) }.map_err(unmappable);
        }
        let start = map_inaccessible(address, size).map_err(unmappable)?;
        if start != address {
            // SAFETY: the mapping was made just now.
            unsafe { sys::unmap(start, size) };
            return Err(taken);
        }
        // SAFETY: the mapping is new.
        unsafe { self.open(address, size) }
    }
}

// SAFETY: each region is a private anonymous mapping, or a part of the reservation that no other has.
unsafe impl HostSource for Mapped {}

/// The copy has the same policies, and addresses of its own.
impl Clone for Mapped {
    fn clone(&self) -> Self {
        Self::with(self.policy, self.huge, self.for_heap)
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        if !self.reservation.is_empty() {
            // SAFETY: regions last only as long as their source.
            unsafe { sys::unmap(self.reservation.start, self.reservation.len()) }
        }
    }
}
