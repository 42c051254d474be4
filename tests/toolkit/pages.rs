//! What is resident, what is released, and when huge pages are asked for.

use std::alloc::Layout;

use nodalloc::source::Mapped;
use nodalloc::{Backend, Bfc, Lease, Source};

use crate::fakes::{Call, lease, scripted};
use crate::{GIB, KIB, MIB};

fn write<A: nodalloc::Arena>(block: &Lease<A>) {
    // SAFETY: the block is live host memory.
    unsafe { (block.address() as *mut u8).write_bytes(1, block.size()) };
}

/// The kernel's own count for a range, from the page map.
fn resident(address: usize, size: usize) -> usize {
    use std::io::{Read, Seek, SeekFrom};
    let page = Mapped::new().granularity();
    let mut map = std::fs::File::open("/proc/self/pagemap").unwrap();
    map.seek(SeekFrom::Start((address / page * 8) as u64)).unwrap();
    let mut entries = vec![0; size / page * 8];
    map.read_exact(&mut entries).unwrap();
    entries.as_chunks().0.iter().filter(|&&entry| u64::from_ne_bytes(entry) >> 63 == 1).count()
        * page
}

#[test]
#[cfg_attr(any(not(target_os = "linux"), nodalloc_portable), ignore = "needs Linux's page map")]
fn one_byte_of_a_large_arena_costs_little() {
    let arena = Bfc::builder().fixed(GIB).build().unwrap();
    let block = lease(&arena, 1);
    write(&block);
    assert!((1..256 * KIB).contains(&(resident(block.address(), GIB) + arena.stats().metadata)));
    assert_eq!(arena.stats().resident, 256);
}

#[test]
#[cfg_attr(any(not(target_os = "linux"), nodalloc_portable), ignore = "needs Linux's page map")]
fn trim_releases_the_pages_between_survivors() {
    let page = Mapped::new().granularity();
    let arena = Bfc::builder().fixed(128 * MIB).build().unwrap();
    let blocks = [256, 64 * MIB - 256, 256, 64 * MIB - 256].map(|size| lease(&arena, size));
    blocks.iter().for_each(write);
    let [first, gap, second, other_gap] = blocks;
    drop((gap, other_gap));
    assert_eq!(arena.trim(), 128 * MIB - 2 * page);
    assert_eq!(resident(first.address(), 128 * MIB), 2 * page);
    // SAFETY: the block is live.
    assert_eq!(unsafe { (second.address() as *const [u8; 256]).read() }, [1; 256]);
    assert_eq!(arena.trim(), 0);
    // Merging forgets none of what has been released.
    drop((first, second));
    assert_eq!(arena.stats().resident, 2 * page);
}

#[test]
fn release_starts_at_the_high_end_and_reuse_prefers_resident_memory() {
    let arena = Bfc::builder().fixed(64 * MIB).source(scripted(|_, _| true)).build().unwrap();
    drop(lease(&arena, 32 * MIB));
    assert!((8 * MIB..=10 * MIB).contains(&arena.release_pages(8 * MIB)));
    let block = arena.supply(Layout::from_size_align(64 * MIB, 1).unwrap()).unwrap();
    assert!((22 * MIB..=24 * MIB).contains(&block.fresh.start) && block.fresh.end == 64 * MIB);

    let arena = Bfc::builder().fixed(4 * MIB).build().unwrap();
    let [cold, _wall, warm, _other_wall] = [MIB; 4].map(|size| lease(&arena, size));
    drop(cold);
    arena.trim();
    let address = warm.address();
    drop(warm);
    assert_eq!(lease(&arena, MIB).address(), address);
}

#[test]
fn a_resident_chunk_is_taken_before_a_closer_fit_that_needs_new_pages() {
    let arena = Bfc::builder().fixed(12 * MIB).build().unwrap();
    let [used, _wall] = [8 * MIB, MIB].map(|size| lease(&arena, size));
    let address = used.address();
    drop(used);
    assert_eq!((lease(&arena, 2 * MIB).address(), arena.stats().resident), (address, 9 * MIB));
}

#[test]
fn pages_that_the_source_keeps_are_not_called_zero() {
    let locked = scripted(|_, call| call != Call::Discard);
    let arena = Bfc::builder().fixed(4 * MIB).source(locked).build().unwrap();
    write(&lease(&arena, 4 * MIB));
    assert_eq!((arena.trim(), arena.stats().resident), (0, 4 * MIB));
    assert!(arena.supply(Layout::from_size_align(4 * MIB, 1).unwrap()).unwrap().fresh.is_empty());
}

#[test]
fn idle_memory_is_what_was_never_reused() {
    let arena = Bfc::builder().fixed(64 * MIB).build().unwrap();
    drop(lease(&arena, 10 * MIB));
    assert_eq!(arena.take_idle(), 0);
    drop(lease(&arena, 3 * MIB));
    assert_eq!((arena.take_idle(), arena.take_idle()), (7 * MIB, 10 * MIB));
}

#[test]
#[cfg_attr(any(not(target_os = "linux"), nodalloc_portable), ignore = "needs anonymous mappings")]
fn a_segment_gets_no_huge_pages_from_its_back_end() {
    let source = || scripted(|_, call| call != Call::Advise(true) || panic!("it was advised"));
    let arena = nodalloc::Tracking::new(Bfc::builder().source(source()).build().unwrap());
    let pool = nodalloc::Pool::builder().source(source()).build().unwrap();
    for backend in [&arena as &dyn Backend, &&pool] {
        let segment = Layout::from_size_align(8 * MIB, 2 * MIB).unwrap();
        assert!(backend.is_anonymous() && backend.supply_segment(segment).is_some());
    }
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(any(nodalloc_portable, miri))))]
fn huge_pages_go_to_large_unzeroed_blocks_until_they_are_released() {
    use std::sync::Mutex;

    use allocator_api2::alloc::Allocator;

    use crate::fakes::leases;

    // The policy belongs to the process, so other tests would use up its allowance.
    crate::support::isolated(&[], || {
        let advice = Mutex::new(Vec::new());
        let source = || {
            scripted(|_, call| {
                if let Call::Advise(huge) = call {
                    advice.lock().unwrap().push(huge);
                }
                true
            })
        };
        let taken = || std::mem::take(&mut *advice.lock().unwrap());
        let arena = Bfc::builder().fixed(GIB).source(source()).build().unwrap();
        let _small = leases(&arena, 16, 64 * KIB);
        assert_eq!(taken(), [false]);
        let large = lease(&arena, 4 * MIB);
        write(&large);
        assert_eq!(taken(), [true]);
        drop(large);
        arena.trim();
        assert_eq!(taken(), [false]);
        arena.allocate_zeroed(Layout::from_size_align(8 * MIB, 1).unwrap()).unwrap();
        assert!(taken().is_empty());

        let pool = nodalloc::Pool::builder().source(source()).build().unwrap();
        let _buffers = [64 * KIB, 4 * MIB].map(|size| lease(&pool, size));
        assert_eq!(taken(), [false, false, true]);
    });
}
