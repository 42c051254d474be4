//! Memory for the allocator's own records: slab bitmaps, thread caches and their arrays.
//!
//! Records of one size share a chunk, whose header lies at its aligned start. The pages of an empty
//! chunk are released, so that a burst leaves no records behind.

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocator_api2::alloc::Allocator;
use allocator_api2::vec::Vec;

use crate::sys::{self, ForkPhase, Lock, Pages};

/// Records start on cache lines of their own.
const LINE: usize = 64;
/// Sizes up to this are rounded to lines, and larger ones to multiples of it.
const STEP: usize = 2048;
pub(super) const LARGEST_RECORD: usize = 16 << 10;
const SIZES: usize = STEP / LINE + LARGEST_RECORD / STEP + 1;
/// A multiple of every page size.
const CHUNK: usize = 64 << 10;
const CHUNKS_MAPPED_AT_ONCE: usize = 16;

/// The chunks that no arena has.
static UNUSED: Lock<Vec<usize, Pages>> = Lock::new(Vec::new_in(Pages));
static MAPPED_CHUNKS: AtomicUsize = AtomicUsize::new(0);

struct Chunk {
    /// Its neighbours among the chunks that have room.
    previous: *mut Chunk,
    next: *mut Chunk,
    /// Free records, linked through their first word.
    free: *mut u8,
    /// The offset of the first byte that no record has had.
    carved: usize,
    live: usize,
}

impl Chunk {
    fn has_room(&self, size: usize) -> bool {
        !self.free.is_null() || self.carved + size <= CHUNK
    }
}

/// All zeroes is an empty arena.
pub(crate) struct MetadataArena {
    chunks: Lock<Chunks>,
    /// Written under the lock.
    live_bytes: AtomicUsize,
}

struct Chunks {
    /// For each size, the first chunk that has room.
    with_room: [*mut Chunk; SIZES],
}

// SAFETY: the chunks are reached only through the arena's lock.
unsafe impl Send for Chunks {}

/// The list for `size`, and the size of its records.
fn list_for(size: usize) -> (usize, usize) {
    match size {
        ..=STEP => (size.div_ceil(LINE), size.next_multiple_of(LINE)),
        _ => (STEP / LINE + size.div_ceil(STEP), size.next_multiple_of(STEP)),
    }
}

fn new_chunk() -> Option<*mut Chunk> {
    let mut unused = UNUSED.lock();
    if unused.is_empty() {
        // With room for every chunk, giving one back cannot fail.
        unused.try_reserve(MAPPED_CHUNKS.load(Relaxed) + CHUNKS_MAPPED_AT_ONCE).ok()?;
        let layout = Layout::new::<[[u8; CHUNK]; CHUNKS_MAPPED_AT_ONCE + 1]>();
        let start = Pages.allocate(layout).ok()?.cast::<u8>().expose_provenance().get();
        let first = start.next_multiple_of(CHUNK);
        unused.extend((0..CHUNKS_MAPPED_AT_ONCE).rev().map(|at| first + at * CHUNK));
        MAPPED_CHUNKS.fetch_add(CHUNKS_MAPPED_AT_ONCE, Relaxed);
    }
    let chunk = unused.pop()? as *mut Chunk;
    let (previous, next, free) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    // SAFETY: the chunk is mapped and unused.
    unsafe { chunk.write(Chunk { previous, next, free, carved: LINE, live: 0 }) };
    Some(chunk)
}

impl Chunks {
    /// # Safety
    /// `chunk` is on this list, and nothing borrows it or its neighbours.
    unsafe fn unlink(&mut self, list: usize, chunk: *mut Chunk) {
        // SAFETY: chunks on a list are live, and `&mut self` is the right to change them.
        unsafe {
            let Chunk { previous, next, .. } = *chunk;
            *previous.as_mut().map_or(&mut self.with_room[list], |it| &mut it.next) = next;
            next.as_mut().into_iter().for_each(|next| next.previous = previous);
        }
    }
}

impl MetadataArena {
    pub(crate) const fn new() -> Self {
        Self {
            chunks: Lock::new(Chunks { with_room: [ptr::null_mut(); SIZES] }),
            live_bytes: AtomicUsize::new(0),
        }
    }

    /// A record of 1 to [`LARGEST_RECORD`] bytes. Its contents are initialised but arbitrary.
    pub(crate) fn allocate(&self, size: usize) -> Option<NonNull<u8>> {
        let (list, size) = list_for(size);
        let mut chunks = self.chunks.lock();
        if chunks.with_room.get(list)?.is_null() {
            chunks.with_room[list] = new_chunk()?;
        }
        let first = chunks.with_room[list];
        self.live_bytes.store(self.size() + size, Relaxed);
        // SAFETY: the chunk is on the list, so it is live and has room; we hold the lock. A free
        // record holds the next one's address.
        unsafe {
            let chunk = &mut *first;
            let mut record = chunk.free;
            if record.is_null() {
                record = (first as usize + chunk.carved) as *mut u8;
                chunk.carved += size;
            } else {
                chunk.free = record.cast::<*mut u8>().read();
            }
            chunk.live += 1;
            if !chunk.has_room(size) {
                chunks.unlink(list, first);
            }
            NonNull::new(record)
        }
    }

    /// # Safety
    /// `record` came from `allocate(size)` on this arena, and is not used again.
    pub(crate) unsafe fn deallocate(&self, record: NonNull<u8>, size: usize) {
        let (list, size) = list_for(size);
        let its = (record.addr().get() / CHUNK * CHUNK) as *mut Chunk;
        let mut chunks = self.chunks.lock();
        self.live_bytes.store(self.size() - size, Relaxed);
        // SAFETY: a chunk lives while it has a live record, and we hold its arena's lock. The
        // record is ours again, and at least a line long.
        let is_spare = unsafe {
            let chunk = &mut *its;
            if !chunk.has_room(size) {
                (chunk.previous, chunk.next) = (ptr::null_mut(), chunks.with_room[list]);
                chunk.next.as_mut().into_iter().for_each(|next| next.previous = its);
                chunks.with_room[list] = its;
            }
            record.cast::<*mut u8>().write(core::mem::replace(&mut chunk.free, record.as_ptr()));
            chunk.live -= 1;
            // The last chunk with room stays, or one record would cost a fault each time.
            chunk.live == 0 && !(chunk.previous.is_null() && chunk.next.is_null())
        };
        if is_spare {
            // SAFETY: the chunk has room, so it is on the list; after that nothing refers to it.
            unsafe {
                chunks.unlink(list, its);
                drop(chunks);
                sys::discard(its.addr(), CHUNK);
            }
            UNUSED.lock().push(its.addr());
        }
    }

    /// The size of the live records.
    pub(crate) fn size(&self) -> usize {
        self.live_bytes.load(Relaxed)
    }

    /// # Safety
    /// As [`ForkPhase::apply`].
    pub(crate) unsafe fn on_fork(&self, phase: ForkPhase) {
        // SAFETY: the caller pairs the phases.
        unsafe { phase.apply(&self.chunks) }
    }

    /// # Safety
    /// No thread is running.
    #[cfg(nodalloc_loom)]
    pub(super) unsafe fn reset(&self) {
        // SAFETY: nothing else uses these now, and zeroes are an empty arena.
        unsafe {
            self.chunks.data_ptr().write_bytes(0, 1);
            UNUSED.data_ptr().write(Vec::new_in(Pages));
        }
        self.live_bytes.store(0, Relaxed);
        MAPPED_CHUNKS.store(0, Relaxed);
    }
}

/// # Safety
/// As [`ForkPhase::apply`]. Every arena's lock comes first.
pub(super) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe { phase.apply(&UNUSED) }
}

#[cfg(all(test, not(nodalloc_loom)))]
mod tests {
    use super::*;

    #[test]
    fn records_stay_apart_and_only_one_empty_chunk_of_each_size_is_kept() {
        let (arena, mut random) = (MetadataArena::new(), fastrand::Rng::with_seed(1));
        let sizes = [40, 1100, 5700, LARGEST_RECORD];
        let mut live = std::vec::Vec::new();
        for step in 0..12_000 {
            if step < 6000 && random.u8(..4) > 0 {
                let (size, byte) = (sizes[random.usize(..4)], random.u8(..));
                let record = arena.allocate(size).unwrap();
                // SAFETY: the record is this long.
                unsafe { record.write_bytes(byte, size) };
                live.push((record, size, byte));
            } else if !live.is_empty() {
                let (record, size, byte) = live.swap_remove(random.usize(..live.len()));
                // SAFETY: the record is live and this long, and is not used again.
                unsafe {
                    assert_eq!([record.read(), record.add(size - 1).read()], [byte; 2]);
                    arena.deallocate(record, size);
                }
            }
        }
        assert_eq!(arena.size(), 0);
        // SAFETY: the first chunk of a list is live.
        let is_alone =
            |size| unsafe { (*arena.chunks.lock().with_room[list_for(size).0]).next.is_null() };
        assert!(sizes.into_iter().all(is_alone));
    }
}
