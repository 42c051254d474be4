//! The global allocator, from its first call on.

use std::alloc::{GlobalAlloc, Layout};

use nodalloc::model::{self, Handle, Machine, spawn_on};
use nodalloc::{NodeId, NumaAlloc, SpanState};

use crate::blocks::Blocks;

static ALLOC: NumaAlloc = NumaAlloc::new();

/// A pass over a heap takes the lock of every central free list.
const MACHINE: Machine = Machine { atomics: 320, ..crate::MACHINE };
/// Each of these small blocks has pages of its own.
const SMALL: Layout = Layout::new::<[u8; 32 << 10]>();
const UNCACHED: Layout = Layout::new::<[u8; 1 << 20]>();
/// Too large for a cache.
const EXTENT: Layout = Layout::new::<[u8; 3 << 19]>();
/// Enough to start the scavenger.
const LARGE: Layout = Layout::new::<[u8; 40 << 20]>();

impl Blocks {
    fn allocate(&self, layout: Layout) -> usize {
        // SAFETY: the size is not zero.
        self.add(unsafe { ALLOC.alloc(layout) } as usize, layout)
    }

    fn free(&self, block: usize, layout: Layout) {
        // SAFETY: the block is live, and is not used again.
        unsafe { ALLOC.dealloc(self.remove(block), layout) }
    }

    fn spawn<T: 'static>(&self, cpu: usize, work: impl FnOnce(&Self) -> T + 'static) -> Handle<T> {
        let blocks = self.clone();
        spawn_on(cpu, move || work(&blocks))
    }

    /// Leaves so many blocks in this thread's bin.
    fn cycle<const N: usize>(&self) {
        [(); N].map(|()| self.allocate(SMALL)).into_iter().for_each(|it| self.free(it, SMALL));
    }
}

fn spans(node: usize) -> Vec<nodalloc::Span> {
    nodalloc::memory_map(Some(NodeId::new(node as u16)))
}

/// No block is lost if every slab can go back to its back end.
fn assert_all_come_back() {
    nodalloc::trim();
    assert!(spans(0).iter().chain(&spans(1)).all(|span| span.state != SpanState::InUse));
}

#[test]
fn two_threads_start_the_allocator() {
    model::check(Machine { preemptions: 1, atomics: 80, ..MACHINE }, || {
        let start = || nodalloc::stats().nodes[0].backend;
        let other = spawn_on(0, start);
        assert_eq!([start(), other.join()], [nodalloc::debug::Name::new("bfc"); 2]);
        let blocks = Blocks::new();
        blocks.cycle::<1>();
    });
}

#[test]
fn two_threads_make_the_first_heap() {
    model::check(Machine { preemptions: 1, atomics: 112, ..MACHINE }, || {
        // What the first call and the first arena do would multiply the runs.
        nodalloc::set_limit(None);
        let _first = nodalloc::Bfc::builder().build();
        let blocks = Blocks::new();
        let other = blocks.spawn(0, |blocks| blocks.allocate(EXTENT));
        blocks.allocate(EXTENT);
        other.join();
        assert!(spans(0).is_sorted_by(|one, next| one.address < next.address), "two heaps for one");
    });
}

#[test]
fn a_block_goes_to_the_owner_of_its_bin_or_to_a_thief() {
    model::check(MACHINE, || {
        let blocks = Blocks::new();
        let spare = blocks.allocate(SMALL);
        blocks.cycle::<2>();
        let thief = blocks.spawn(0, |blocks| {
            nodalloc::trim();
            blocks.cycle::<1>();
        });
        let popped = blocks.allocate(SMALL);
        blocks.free(spare, SMALL);
        thief.join();
        blocks.cycle::<3>();
        blocks.free(popped, SMALL);
        assert_all_come_back();
    });
}

#[test]
fn a_block_freed_on_another_node_goes_home() {
    model::check(Machine { nodes: 2, atomics: 480, ..MACHINE }, || {
        let blocks = Blocks::new();
        let from_node_0 = blocks.allocate(SMALL);
        let remote = blocks.spawn(1, move |blocks| {
            blocks.cycle::<1>();
            blocks.free(from_node_0, SMALL);
            blocks.allocate(SMALL)
        });
        for (node, block) in [blocks.allocate(SMALL), remote.join()].into_iter().enumerate() {
            assert!(
                spans(node).iter().any(|it| (it.address..it.address + it.size).contains(&block))
            );
            blocks.free(block, SMALL);
        }
        assert_all_come_back();
    });
}

#[test]
fn blocks_pass_from_a_consumer_back_to_their_producer() {
    model::check(MACHINE, || {
        let blocks = Blocks::new();
        let made = [(); 2].map(|()| blocks.allocate(SMALL));
        let consumer = blocks.spawn(0, move |blocks| made.map(|block| blocks.free(block, SMALL)));
        blocks.cycle::<2>();
        consumer.join();
        assert_all_come_back();
    });
}

#[test]
fn a_new_thread_adopts_the_cache_of_one_that_exits() {
    model::check(Machine { preemptions: 1, ..MACHINE }, || {
        let blocks = Blocks::new();
        blocks.cycle::<1>();
        [(); 2].map(|()| blocks.spawn(0, Blocks::cycle::<1>)).into_iter().for_each(Handle::join);
        assert_all_come_back();
    });
}

#[test]
fn without_a_heavy_fence_a_thief_leaves_an_adopted_cache_alone() {
    model::check(Machine { has_heavy_fence: false, ..MACHINE }, || {
        let blocks = Blocks::new();
        blocks.spawn(0, Blocks::cycle::<2>).join();
        let heir = blocks.spawn(0, |blocks| {
            // This adopts the cache without opening a bin, so the next call takes the fast path.
            blocks.free(blocks.allocate(UNCACHED), UNCACHED);
            blocks.allocate(SMALL)
        });
        nodalloc::trim();
        let kept = heir.join();
        blocks.cycle::<3>();
        blocks.free(kept, SMALL);
        assert_all_come_back();
    });
}

/// A run also ends only if the scavenger exits after the last other thread.
#[test]
fn the_scavenger_never_sleeps_through_a_free() {
    model::check(Machine { preemptions: 1, ..MACHINE }, || {
        let blocks = Blocks::new();
        blocks.spawn(0, Blocks::cycle::<1>).join();
        let block = blocks.allocate(LARGE);
        blocks.spawn(0, move |blocks| blocks.free(block, LARGE));
        model::rest();
        let retained = spans(0).into_iter().filter(|span| span.state == SpanState::Retained);
        assert!(retained.map(|span| span.size).sum::<usize>() < LARGE.size() / 2);
    });
}

/// The two threads collide in the first shard, so one of them moves to another.
#[test]
fn a_block_goes_back_to_its_shard_while_the_heap_splits() {
    model::check(Machine { cpus_per_node: 2, atomics: 480, ..MACHINE }, || {
        let blocks = Blocks::new();
        let first = blocks.allocate(EXTENT);
        let other = blocks.spawn(1, move |blocks| {
            let made = [(); 2].map(|()| blocks.allocate(EXTENT));
            blocks.free(first, EXTENT);
            made
        });
        let own = [(); 2].map(|()| blocks.allocate(EXTENT));
        own.into_iter().chain(other.join()).for_each(|block| blocks.free(block, EXTENT));
        assert_all_come_back();
    });
}

#[test]
fn a_shard_hands_out_nothing_that_it_is_releasing() {
    model::check(MACHINE, || {
        let blocks = Blocks::new();
        blocks.free(blocks.allocate(EXTENT), EXTENT);
        let releaser = spawn_on(0, nodalloc::trim);
        let block = blocks.allocate(EXTENT);
        releaser.join();
        blocks.free(block, EXTENT);
        assert_all_come_back();
    });
}

#[test]
fn a_batch_goes_back_to_the_group_whose_slab_it_is_from() {
    model::check(Machine { cpus_per_node: 2, atomics: 480, ..MACHINE }, || {
        let blocks = Blocks::new();
        let made = [(); 2].map(|()| blocks.allocate(SMALL));
        let other = blocks.spawn(1, move |blocks| {
            blocks.cycle::<1>();
            made.into_iter().for_each(|block| blocks.free(block, SMALL));
        });
        blocks.cycle::<2>();
        other.join();
        assert_all_come_back();
    });
}
