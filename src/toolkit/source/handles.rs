//! Regions that are objects of a graphics or compute API, and have no address.
//!
//! Each gets a range of numbers, aligned to at least its own size. So an address in a region is
//! aligned only if its offset is.

use core::fmt;

use parking_lot::RwLock;

use super::{Refusal, Source};
use crate::toolkit::bfc::{Core, Slot};
use crate::toolkit::checked_source::Location;

const NO_NUMBERS: Refusal = Refusal::new("there are no addresses left to stand for the region");

/// Makes and destroys the objects that an arena divides. [`Handles`] turns it into a [`Source`].
pub trait HandleAllocator: Send + Sync {
    /// What stands for a region, such as a `vk::DeviceMemory` or a `wgpu::Buffer`.
    type Handle: Clone + Send + Sync;

    /// A new object of `size` bytes. Its offset 0 has to suit every alignment that blocks ask for.
    fn allocate(&self, size: usize) -> Result<Self::Handle, Refusal>;

    /// Destroys an object of `size` bytes, in which no block is left.
    fn deallocate(&self, handle: Self::Handle, size: usize);

    /// The power of two that sizes are best a multiple of.
    fn granularity(&self) -> usize {
        1
    }
}

/// A source whose regions carry handles. No block spans two of them.
///
/// ```
/// use nodalloc::source::{HandleAllocator, Handles, Refusal};
/// use nodalloc::{Bfc, Lease};
/// use std::{fs::File, sync::Arc};
///
/// struct Files;
///
/// impl HandleAllocator for Files {
///     type Handle = Arc<File>;
///
///     fn allocate(&self, size: usize) -> Result<Arc<File>, Refusal> {
///         let file = tempfile::tempfile().and_then(|file| file.set_len(size as u64).map(|()| file));
///         file.map(Arc::new).map_err(|_| Refusal::new("the disk is full"))
///     }
///     fn deallocate(&self, _file: Arc<File>, _size: usize) {}
/// }
///
/// let arena = Bfc::builder().source(Handles::new(Files)).build()?;
/// let (_first, second) = (Lease::new(&arena, 4096, 1)?, Lease::new(&arena, 4096, 1)?);
/// let place = second.locate();
/// let file = arena.source().handle(place).unwrap();
/// assert_eq!((file.metadata()?.len(), place.offset), (2 << 20, 4096));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Handles<A: HandleAllocator> {
    allocator: A,
    regions: RwLock<Regions<A::Handle>>,
}

struct Regions<H> {
    /// Made for the first region.
    numbers: Option<Core>,
    /// In order of address.
    live: Vec<(Slot, H)>,
}

impl<H> Regions<H> {
    fn number(&mut self, size: usize, align: usize) -> Option<Slot> {
        let numbers = self.numbers.take().or_else(|| Core::new(isize::MAX as usize))?;
        self.numbers.insert(numbers).allocate(size, align.max(size.checked_next_power_of_two()?))
    }

    #[inline]
    fn position(&self, address: usize) -> Result<usize, usize> {
        self.live.binary_search_by_key(&address, |(slot, _)| slot.offset())
    }
}

impl<A: HandleAllocator> Handles<A> {
    /// Takes its regions from `allocator`.
    pub const fn new(allocator: A) -> Self {
        Self { allocator, regions: RwLock::new(Regions { numbers: None, live: Vec::new() }) }
    }

    /// The allocator of the handles.
    pub fn allocator(&self) -> &A {
        &self.allocator
    }

    /// The handle of a live block's region. `None` if this source has no region there.
    #[inline]
    pub fn handle(&self, location: Location) -> Option<A::Handle> {
        let regions = self.regions.read();
        Some(regions.live[regions.position(location.region).ok()?].1.clone())
    }
}

impl<A: HandleAllocator> Source for Handles<A> {
    fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal> {
        let handle = self.allocator.allocate(size)?;
        let mut regions = self.regions.write();
        let Some(slot) = regions.number(size, align) else {
            drop(regions);
            self.allocator.deallocate(handle, size);
            return Err(NO_NUMBERS);
        };
        let address = slot.offset();
        let (Ok(position) | Err(position)) = regions.position(address);
        regions.live.insert(position, (slot, handle));
        Ok(address)
    }

    unsafe fn release(&self, address: usize, size: usize, _align: usize) {
        let mut regions = self.regions.write();
        let Ok(position) = regions.position(address) else { return };
        let (slot, handle) = regions.live.remove(position);
        let freed = regions.numbers.as_mut().map(|numbers| numbers.free(slot));
        debug_assert_eq!(freed, Some(Ok(())));
        drop(regions);
        self.allocator.deallocate(handle, size);
    }

    fn granularity(&self) -> usize {
        self.allocator.granularity()
    }
}

impl<A: HandleAllocator> fmt::Debug for Handles<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handles").field("regions", &self.regions.read().live.len()).finish()
    }
}
