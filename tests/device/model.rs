//! Random histories, checked against a list of who may be using which addresses.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use nodalloc::device::{Stream, StreamArena, StreamBlock, Timeline};
use nodalloc::rounder::Exact;
use nodalloc::{Bfc, Lease};

use crate::fakes::{KIB, MIB, Memory, Queue, fixed, over};

/// Memory that is live, or that a queue uses until a point.
struct Use {
    range: Range<usize>,
    until: Option<(Arc<Queue>, u64)>,
}

#[derive(Default)]
struct Model(Vec<Use>);

fn range_of(block: &StreamBlock) -> Range<usize> {
    block.address()..block.address() + block.size().next_multiple_of(256)
}

impl Model {
    fn forget_finished(&mut self) {
        self.0.retain(|it| it.until.as_ref().is_none_or(|(queue, point)| queue.reached() < *point));
    }

    fn allocate(&mut self, block: &StreamBlock, queue: Option<&Arc<Queue>>) {
        self.forget_finished();
        let range = range_of(block);
        for other in
            self.0.iter().filter(|it| it.range.start < range.end && range.start < it.range.end)
        {
            let (user, point) = other.until.as_ref().expect("two live blocks overlap");
            assert!(
                queue.is_some_and(|it| Arc::ptr_eq(it, user)),
                "{range:?} is in use until {point}"
            );
        }
        self.0.push(Use { range, until: None });
    }

    fn free(&mut self, block: &StreamBlock, queue: &Arc<Queue>, point: u64) {
        let live = self.0.iter_mut().find(|it| it.until.is_none() && it.range == range_of(block));
        live.unwrap().until = Some((Arc::clone(queue), point));
    }

    /// Whether a block fits between the live ones in `0..capacity`.
    fn has_room(&self, capacity: usize, size: usize, align: usize) -> bool {
        let size = size.next_multiple_of(256);
        let live = || self.0.iter().filter(|it| it.until.is_none()).map(|it| &it.range);
        let mut starts = live().map(|it| it.end.next_multiple_of(align)).chain([0]);
        starts.any(|at| {
            at + size <= capacity && live().all(|it| it.end <= at || at + size <= it.start)
        })
    }

    fn assert_all_inside(&mut self, memory: &Memory) {
        self.forget_finished();
        let regions = memory.regions.lock().unwrap();
        for Use { range, .. } in &self.0 {
            let shares = regions
                .iter()
                .map(|&(at, size)| (at.max(range.start)..range.end.min(at + size)).len());
            let inside = if memory.merges { shares.sum() } else { shares.max().unwrap_or(0) };
            assert_eq!(inside, range.len(), "{range:?} is in use, but not in {regions:?}");
        }
    }
}

struct Worker {
    stream: Stream<Arc<Memory>>,
    queue: Arc<Queue>,
    submitted: u64,
}

impl Worker {
    fn new(arena: &StreamArena<Arc<Memory>>) -> Self {
        let queue = Queue::new();
        Self { stream: arena.stream(Arc::clone(&queue)), queue, submitted: 0 }
    }
}

/// With `is_exact`, the arena is one region, so the model knows what must fit.
fn run_history(seed: u64, is_exact: bool) {
    let mut rng = Rng::with_seed(seed);
    let memory = Memory::new(rng.usize(4..24) * MIB, rng.bool());
    let builder = Bfc::builder().source(Arc::clone(&memory)).rounder(Exact);
    let builder = match rng.bool() {
        _ if is_exact => builder.fixed(memory.capacity),
        true => builder.limit(memory.capacity - rng.usize(..MIB)),
        false => builder,
    };
    let arena = StreamArena::new(builder.build().unwrap()).unwrap();
    let mut workers: Vec<_> = (0..rng.usize(1..5)).map(|_| Worker::new(&arena)).collect();
    let (mut model, mut live) = (Model::default(), Vec::new());
    let mut is_any_lost = false;
    for _ in 0..800 {
        let at = rng.usize(..workers.len());
        let worker = &mut workers[at];
        match rng.u32(..100) {
            0..45 => {
                let most = KIB << rng.u32(..13);
                let (size, align) = (rng.usize(1..most), 1 << rng.u32(..17));
                let queue = (rng.u32(..8) > 0).then_some(&worker.queue);
                let stream = if queue.is_some() { &worker.stream } else { arena.host() };
                let Ok(block) = stream.alloc(size, align) else {
                    let must_fit =
                        is_exact && !is_any_lost && model.has_room(memory.capacity, size, align);
                    assert!(!must_fit, "seed {seed}: {size} bytes fit");
                    continue;
                };
                assert_eq!(block.address() % align, 0);
                model.allocate(&block, queue);
                live.push(block);
            }
            45..88 if !live.is_empty() => {
                let block = live.swap_remove(rng.usize(..live.len()));
                worker.submitted += rng.u64(..2);
                let point = worker.submitted.saturating_sub(rng.u64(..4).pow(2));
                model.free(&block, &worker.queue, point);
                worker.stream.free(block, point).unwrap();
            }
            88..96 => worker.queue.reach(worker.submitted.saturating_sub(rng.u64(..12))),
            96 => *worker = Worker::new(&arena),
            97 => _ = arena.release_regions(),
            98 if seed.is_multiple_of(4) => {
                worker.queue.is_lost.store(rng.bool(), SeqCst);
                is_any_lost = true;
            }
            _ => {}
        }
        model.assert_all_inside(&memory);
    }
    live.into_iter().for_each(|block| arena.host().free(block, 0).unwrap());
    assert_eq!(arena.stats().in_use, 0);
    if !is_any_lost {
        assert!(arena.synchronize());
        assert_eq!(arena.pending(), 0);
        arena.release_regions();
        let left = if is_exact { memory.capacity } else { 0 };
        assert_eq!((memory.held(), arena.stats().largest_free_block), (left, left), "seed {seed}");
    }
}

#[test]
fn no_block_is_in_use_by_two_streams_or_released_while_in_use() {
    (0..60).for_each(|seed| run_history(seed, false));
}

#[test]
fn a_request_fails_only_if_it_does_not_fit_between_the_live_blocks() {
    (0..40).for_each(|seed| run_history(seed, true));
}

#[test]
fn threads_share_an_arena_that_has_room_for_their_live_blocks_only() {
    const THREADS: usize = 4;
    let (arena, model) = (fixed(THREADS * MIB), Mutex::new(Model::default()));
    let work = || {
        let Worker { stream, queue, .. } = Worker::new(&arena);
        let other = Worker::new(&arena);
        for point in 1..2000 {
            let block = stream.alloc(MIB, 1).unwrap();
            model.lock().unwrap().allocate(&block, Some(&queue));
            model.lock().unwrap().free(&block, &other.queue, point);
            other.stream.free(block, point).unwrap();
        }
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(arena.stats().allocations, 1999 * THREADS as u64);
}

/// A history in which each operation replaces one of 16 tensors. Returns what it reserves on a
/// stream that the host is 200 operations ahead of, and on a plain arena that frees at once.
fn reserved(seed: u64, merges: bool) -> [usize; 2] {
    let memory = || Memory::new(usize::MAX / 2, merges);
    let (arena, plain) = (over(&memory()), Bfc::builder().source(memory()).build().unwrap());
    let Worker { stream, queue, .. } = Worker::new(&arena);
    let (mut rng, mut live) = (Rng::with_seed(seed), Vec::new());
    for point in 1..1000u64 {
        let size = rng.usize(MIB..20 * MIB);
        live.push((stream.alloc(size, 256).unwrap(), Lease::new(&plain, size, 256).unwrap()));
        if live.len() > 16 {
            stream.free(live.swap_remove(rng.usize(..16)).0, point).unwrap();
        }
        queue.reach(point.saturating_sub(200));
    }
    assert!(queue.waits().is_empty());
    [arena.stats().peak_reserved, plain.stats().peak_reserved]
}

#[test]
fn running_ahead_on_one_stream_takes_no_more_memory_than_freeing_at_once() {
    for merges in [false, true] {
        let histories: Vec<_> = (0..20).map(|seed| reserved(seed, merges)).collect();
        let [ahead, at_once] = [0, 1].map(|at| histories.iter().map(|it| it[at]).sum::<usize>());
        assert!(ahead <= at_once + at_once / 20, "{ahead} against {at_once}");
    }
}
