//! The lock.

use std::rc::Rc;
use std::time::Duration;

use loom::cell::UnsafeCell;
use nodalloc::model::{self, spawn_on};

use crate::MACHINE;

fn three_threads_count() {
    let count = Rc::new(model::lock(UnsafeCell::new(0)));
    let shared = count.clone();
    // SAFETY: loom checks that the lock excludes other accesses.
    let add = move || shared.lock().with_mut(|count| unsafe { *count += 1 });
    let others = [add.clone(), add.clone()].map(|add| spawn_on(0, add));
    add();
    others.into_iter().for_each(model::Handle::join);
    // SAFETY: the other threads have ended.
    assert_eq!(count.lock().with(|count| unsafe { *count }), 3);
}

/// loom reports a thread that sleeps for ever, and no timeout may hide one.
#[test]
fn it_excludes_and_no_wake_up_is_lost() {
    model::check(MACHINE, || {
        three_threads_count();
        assert_eq!(model::longest_timeout(), Duration::ZERO);
    });
}

#[test]
fn the_bias_owner_and_another_thread_exclude_and_wake_each_other() {
    model::check(MACHINE, || {
        let count = Rc::new(model::biased_lock(UnsafeCell::new(0)));
        let shared = count.clone();
        // SAFETY: loom checks that the lock excludes other accesses.
        let add = move || shared.lock().with_mut(|count| unsafe { *count += 1 });
        add();
        let other = spawn_on(0, add.clone());
        add();
        add();
        other.join();
        // SAFETY: the other threads have ended.
        assert_eq!(count.lock().with(|count| unsafe { *count }), 4);
        assert_eq!(model::longest_timeout(), Duration::ZERO);
    });
}
