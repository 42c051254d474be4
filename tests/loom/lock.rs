//! The lock.

use std::rc::Rc;
use std::time::Duration;

use loom::cell::UnsafeCell;
use nodalloc::model::{self, Machine, spawn_on};

use crate::MACHINE;

fn three_threads_count() {
    let count = Rc::new(model::lock(UnsafeCell::new(0)));
    let shared = count.clone();
    // SAFETY: loom checks that the lock makes this so.
    let add = move || shared.lock().with_mut(|count| unsafe { *count += 1 });
    let others = [add.clone(), add.clone()].map(|add| spawn_on(0, add));
    add();
    others.into_iter().for_each(model::Handle::join);
    // SAFETY: as above.
    assert_eq!(count.lock().with(|count| unsafe { *count }), 3);
}

#[test]
fn it_excludes_and_nobody_sleeps_for_ever() {
    model::check(MACHINE, three_threads_count);
}

/// The timeout is there for the light fence in `unlock`, and must not hide any other fault.
#[test]
fn with_a_full_fence_no_wake_up_is_lost() {
    model::check(Machine { full_fences: true, ..MACHINE }, || {
        three_threads_count();
        assert_eq!(model::longest_timeout(), Duration::ZERO);
    });
}

#[test]
fn the_favourite_and_another_thread_exclude_each_other() {
    model::check(MACHINE, || {
        let count = Rc::new(model::biased_lock(UnsafeCell::new(0)));
        let shared = count.clone();
        // SAFETY: loom checks that the lock makes this so.
        let add = move || shared.lock().with_mut(|count| unsafe { *count += 1 });
        add();
        let other = spawn_on(0, add.clone());
        add();
        add();
        other.join();
        // SAFETY: as above.
        assert_eq!(count.lock().with(|count| unsafe { *count }), 4);
    });
}
