//! Each promise of a stream, on its own.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use nodalloc::device::{StreamArena, StreamBlock, Timeline};
use nodalloc::rounder::Exact;
use nodalloc::{Bfc, Cause, Misuse};

use crate::fakes::{MIB, Memory, Queue, fixed, over};

#[test]
fn a_stream_merges_and_splits_its_own_pending_blocks_without_waiting() {
    let (arena, queue) = (fixed(4 * MIB), Queue::new());
    let stream = arena.stream(Arc::clone(&queue));
    let blocks = [(); 3].map(|()| stream.alloc(MIB, 1).unwrap());
    (1..).zip(blocks).for_each(|(point, block)| stream.free(block, point).unwrap());
    let whole = stream.alloc(4 * MIB, 1).unwrap();
    stream.free(whole, 4).unwrap();
    let halves = [(); 2].map(|()| stream.alloc(2 * MIB, 1).unwrap().address());
    assert_eq!((halves, queue.waits()), ([0, 2 * MIB], vec![]));
}

#[test]
fn another_stream_gets_a_block_once_its_own_point_has_passed() {
    let (arena, queue) = (over(&Memory::new(64 * MIB, false)), Queue::new());
    let (first, second) = (arena.stream(Arc::clone(&queue)), arena.stream(Queue::new()));
    let blocks = [(); 2].map(|()| first.alloc(MIB, 1).unwrap());
    (1..).zip(blocks).for_each(|(point, block)| first.free(block, point).unwrap());
    queue.reach(1);
    assert_eq!(second.alloc(MIB, 1).unwrap().address(), 0);
    assert_eq!((arena.stats().reserved, arena.pending()), (2 * MIB, MIB));
    assert_eq!(second.alloc(MIB, 1).unwrap().address(), 2 * MIB);
    assert!(queue.waits().is_empty());
}

#[test]
fn a_full_arena_waits_for_the_earliest_point_that_makes_room() {
    let (arena, queue) = (fixed(4 * MIB), Queue::new());
    let stream = arena.stream(Arc::clone(&queue));
    let blocks = [(); 4].map(|()| stream.alloc(MIB, 1).unwrap());
    [1, 9, 3, 2].into_iter().zip(blocks).for_each(|(point, it)| stream.free(it, point).unwrap());
    assert_eq!(arena.host().alloc(2 * MIB, 1).unwrap().address(), 2 * MIB);
    assert_eq!(queue.waits(), [3]);
}

#[test]
fn pending_regions_are_traded_for_a_larger_one() {
    let (arena, queue) = (over(&Memory::new(8 * MIB, false)), Queue::new());
    let stream = arena.stream(Arc::clone(&queue));
    let blocks = [(); 4].map(|()| stream.alloc(2 * MIB, 1).unwrap());
    blocks.into_iter().for_each(|block| stream.free(block, 5).unwrap());
    assert_eq!(arena.release_regions(), 0);
    assert_eq!(stream.alloc(8 * MIB, 1).unwrap().locate().region_size, 8 * MIB);
    assert_eq!(queue.waits(), [5]);
}

#[test]
fn the_idle_end_of_host_memory_counts_towards_a_block_that_reaches_the_limit() {
    let arena =
        StreamArena::new(Bfc::builder().rounder(Exact).limit(100 * MIB).build().unwrap()).unwrap();
    let stream = arena.stream(Queue::new());
    stream.free(stream.alloc(60 * MIB, 1).unwrap(), 1).unwrap();
    let (small, large) = (stream.alloc(MIB, 1).unwrap(), stream.alloc(99 * MIB, 1).unwrap());
    assert_eq!(large.address(), small.address() + MIB);
}

#[test]
fn a_lost_device_keeps_its_memory_and_holds_up_no_other() {
    let (arena, lost, sound) = (fixed(2 * MIB), Queue::new(), Queue::new());
    lost.is_lost.store(true, SeqCst);
    let memory = Arc::clone(arena.source());
    for (queue, point) in [(&lost, 1), (&sound, 50)] {
        let stream = arena.stream(Arc::clone(queue));
        stream.free(stream.alloc(MIB, 1).unwrap(), point).unwrap();
    }
    assert_eq!(arena.host().alloc(MIB, 1).unwrap().address(), MIB);
    assert!(arena.host().alloc(MIB, 1).is_err());
    drop(arena);
    assert_eq!(memory.held(), 2 * MIB);
}

#[test]
fn dropping_the_arena_waits_and_then_releases() {
    let (memory, queue) = (Memory::new(8 * MIB, false), Queue::new());
    let stream = over(&memory).stream(Arc::clone(&queue));
    stream.free(stream.alloc(MIB, 1).unwrap(), 7).unwrap();
    drop(stream);
    assert_eq!((queue.waits(), memory.held()), (vec![7], 0));
}

#[test]
fn a_dropped_stream_lets_go_of_its_timeline_when_its_points_have_passed() {
    let (arena, queue) = (fixed(MIB), Queue::new());
    let stream = arena.stream(Arc::clone(&queue));
    stream.free(stream.alloc(MIB, 1).unwrap(), 1).unwrap();
    drop(stream);
    assert_eq!((arena.pending(), Arc::strong_count(&queue)), (MIB, 2));
    queue.reach(1);
    assert_eq!((arena.pending(), Arc::strong_count(&queue)), (0, 1));
}

#[test]
fn bad_requests_and_foreign_blocks_are_refused_without_waiting() {
    let (arena, other, queue) = (fixed(2 * MIB), fixed(MIB), Queue::new());
    let stream = arena.stream(Arc::clone(&queue));
    stream.free(stream.alloc(0, 1).unwrap(), 1).unwrap();
    let cause = |size, align| stream.alloc(size, align).unwrap_err().cause;
    assert_eq!(cause(1, 3), Cause::BadAlignment);
    assert_eq!(cause(usize::MAX, 1), Cause::Overflow);
    assert_eq!(cause(3 * MIB, 1), Cause::TooLarge);
    assert_eq!(stream.free(other.host().alloc(1, 1).unwrap(), 1), Err(Misuse::Foreign(0)));
    assert!(queue.waits().is_empty());
}

#[test]
fn a_failure_tells_what_is_live() {
    let arena = fixed(3 * MIB);
    let [low, _middle, high] = [(); 3].map(|()| arena.host().alloc(MIB, 1).unwrap());
    assert_eq!(arena.host().alloc(1, 1).unwrap_err().cause, Cause::Limit);
    [low, high].into_iter().for_each(|block| arena.host().free(block, 0).unwrap());
    let error = arena.host().alloc(2 * MIB, 1).unwrap_err();
    assert_eq!(
        (error.cause, error.in_use, error.largest_free_block),
        (Cause::Fragmented, MIB, MIB)
    );
}

#[test]
fn timelines_and_hooks_may_use_the_arena() {
    static ARENA: OnceLock<Weak<StreamArena>> = OnceLock::new();
    static CACHE: Mutex<Vec<StreamBlock>> = Mutex::new(Vec::new());
    fn arena() -> Option<Arc<StreamArena>> {
        ARENA.get()?.upgrade()
    }
    struct Curious(Queue);
    impl Timeline for Curious {
        fn reached(&self) -> u64 {
            arena().inspect(|it| assert_eq!(it.stats().reserved, 2 * MIB));
            self.0.reached()
        }
        fn wait(&self, point: u64) {
            arena().inspect(|it| assert_eq!(it.stats().reserved, 2 * MIB));
            self.0.wait(point);
        }
    }
    let evict = |_| {
        let Some(block) = CACHE.lock().unwrap().pop() else { return 0 };
        arena().unwrap().host().free(block, 0).unwrap();
        MIB
    };
    let bfc = Bfc::builder().rounder(Exact).fixed(2 * MIB).reclaim("cache", evict).build().unwrap();
    let arena = Arc::new(StreamArena::new(bfc).unwrap());
    ARENA.set(Arc::downgrade(&arena)).unwrap();
    let stream = arena.stream(Curious(Queue::default()));
    CACHE.lock().unwrap().push(stream.alloc(MIB, 1).unwrap());
    stream.free(stream.alloc(MIB, 1).unwrap(), 1).unwrap();
    let _waited_for = arena.host().alloc(MIB, 1).unwrap();
    assert_eq!(CACHE.lock().unwrap().len(), 1);
    let _evicted = arena.host().alloc(MIB, 1).unwrap();
    assert_eq!(arena.stats().in_use, 2 * MIB);
}
