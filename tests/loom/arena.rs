//! The BFC arena, where it drops its lock: to wait, to grow and to release.

use std::alloc::Layout;
use std::rc::Rc;
use std::time::Duration;

use nodalloc::Bfc;
use nodalloc::bfc::BfcBuilder;
use nodalloc::model::{self, Handle, spawn_on};

use crate::MACHINE;
use crate::blocks::Blocks;

const BLOCK: Layout = Layout::new::<[u8; 64 << 10]>();

#[derive(Clone)]
struct Arena(Rc<Bfc>, Blocks);

impl Arena {
    fn new(settings: BfcBuilder) -> Self {
        Self(Rc::new(settings.build().unwrap()), Blocks::new())
    }

    fn allocate(&self) -> usize {
        self.1.add(self.0.alloc(BLOCK.size(), 1).unwrap(), BLOCK)
    }

    fn free(&self, block: usize) {
        // SAFETY: the block is live, and is not used again.
        unsafe { self.0.free(self.1.remove(block) as usize) }.unwrap();
    }

    fn take_a_turn(&self) {
        self.free(self.allocate());
    }

    fn spawn(&self, work: fn(&Self)) -> Handle<()> {
        let arena = self.clone();
        spawn_on(0, move || work(&arena))
    }

    /// Only the lock's short sleep may have timed out.
    fn finish(&self, threads: impl IntoIterator<Item = Handle<()>>) {
        threads.into_iter().for_each(Handle::join);
        assert!(model::longest_timeout() < Duration::from_millis(10), "a wake-up was lost");
        self.0.check_invariants();
        assert_eq!(self.0.stats().in_use, 0);
    }
}

#[test]
fn every_waiter_is_woken_by_a_free() {
    model::check(MACHINE, || {
        let arena =
            Arena::new(Bfc::builder().fixed(BLOCK.size()).retry_for(Duration::from_secs(60)));
        let only_block = arena.allocate();
        let waiters = [arena.spawn(Arena::take_a_turn), arena.spawn(Arena::take_a_turn)];
        arena.free(only_block);
        arena.finish(waiters);
    });
}

#[test]
fn a_request_waits_for_the_region_that_another_is_mapping() {
    model::check(MACHINE, || {
        let arena = Arena::new(Bfc::builder().limit(2 * BLOCK.size()));
        let other = arena.spawn(Arena::take_a_turn);
        arena.take_a_turn();
        arena.finish([other]);
    });
}

#[test]
fn a_release_neither_fails_a_request_nor_clears_its_block() {
    model::check(MACHINE, || {
        let arena = Arena::new(Bfc::builder().fixed(BLOCK.size()));
        arena.take_a_turn();
        let releaser = arena.spawn(|arena| _ = arena.0.release_pages(usize::MAX));
        arena.take_a_turn();
        arena.finish([releaser]);
    });
}

#[test]
fn a_request_waits_for_the_room_of_a_region_that_is_leaving() {
    model::check(MACHINE, || {
        let arena = Arena::new(Bfc::builder().limit(BLOCK.size()));
        arena.take_a_turn();
        let trimmer = arena.spawn(|arena| _ = arena.0.trim());
        arena.take_a_turn();
        arena.finish([trimmer]);
    });
}
