//! A back end that is written outside the crate, with only the required methods.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::Mutex;

use nodalloc::{
    Backend, Block, Config, Factory, Limit, OwnedBackend, ProcessState, Stats, Tracking,
};

use crate::MIB;

/// Blocks of the system allocator, recorded under a lock that `on_fork` knows nothing of.
#[derive(Default)]
struct Outside(Mutex<BTreeMap<usize, Layout>>);

// SAFETY: the blocks are the system allocator's.
unsafe impl Backend for Outside {
    fn supply(&self, layout: Layout) -> Option<Block> {
        let mut blocks = self.0.lock().unwrap();
        // A fork is then all but sure to find the lock held.
        std::thread::sleep(std::time::Duration::from_micros(200));
        // SAFETY: sizes are never zero.
        let start = NonNull::new(unsafe { System.alloc(layout) })?;
        blocks.insert(start.addr().get(), layout);
        Some(Block { start, fresh: 0..0 })
    }

    unsafe fn take_back(&self, start: NonNull<u8>, layout: Layout) {
        assert_eq!(self.0.lock().unwrap().remove(&start.addr().get()), Some(layout));
        // SAFETY: `supply` allocated the block with this layout.
        unsafe { System.dealloc(start.as_ptr(), layout) }
    }

    fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        stats.in_use = self.0.lock().unwrap().values().map(Layout::size).sum();
        stats
    }
}

const OUTSIDE: Factory = Factory::new("outside", 999, |_| OwnedBackend::new(Outside::default()));

#[test]
fn it_serves_collections_also_when_tracked() {
    let tracked = Tracking::new(Outside::default());
    let mut numbers = allocator_api2::vec::Vec::new_in(&tracked as &dyn Backend);
    (0..1024u64).for_each(|number| numbers.push(number));
    assert!(numbers.iter().copied().eq(0..1024));
    assert_eq!((tracked.totals().live, tracked.stats().in_use), (8192, 8192));
}

#[test]
fn it_serves_a_node_under_its_limit() {
    let state = ProcessState::new(Config::new().factories(&[OUTSIDE]).limit(Limit::Bytes(MIB)));
    let node = state.allocator(state.topology().home_node()).unwrap();
    let mut bytes = allocator_api2::vec![in node; 7u8; MIB];
    assert_eq!((node.factory_name(), node.stats().in_use), ("outside", MIB));
    assert!(bytes.try_reserve_exact(1).is_err());
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(any(nodalloc_portable, miri))))]
fn it_serves_the_heap_and_a_forked_child() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use crate::support::{isolated, passes_in_fork};

    static HEAP: nodalloc::NumaAlloc =
        nodalloc::NumaAlloc::with(Config::new().factories(&[OUTSIDE]));
    let cycle = |size| {
        let layout = Layout::from_size_align(size, 8).unwrap();
        // SAFETY: the size is not zero, and the block is read and freed with its layout.
        unsafe {
            let block = NonNull::new(HEAP.alloc_zeroed(layout)).unwrap();
            assert_eq!(block.add(size - 1).replace(1), 0);
            HEAP.dealloc(block.as_ptr(), layout);
        }
    };
    isolated(&[], || {
        cycle(8);
        let (state, stop) = (ProcessState::global(), AtomicBool::new(false));
        let node = state.allocator(state.topology().home_node()).unwrap();
        let use_node = || drop(allocator_api2::vec![in node; 7u8; 100]);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    while !stop.load(Relaxed) {
                        use_node()
                    }
                });
            }
            let child = || (use_node(), [8, 4096, MIB].into_iter().for_each(cycle)).1;
            let all_passed = (0..20).all(|_| passes_in_fork(child));
            stop.store(true, Relaxed);
            assert!(all_passed);
        });
    });
}
