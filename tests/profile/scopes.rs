//! Scopes and their budgets.

use std::future::poll_fn;
use std::hint::black_box;
use std::task::{Context, Poll, Waker};
use std::thread;

use nodalloc::{Scope, scope};

use crate::support::{MIB, isolated, under_each_backend};
use crate::{assert_near, blocks};

fn block(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

fn current_path() -> Option<String> {
    Scope::current().map(|scope| scope.path().to_owned())
}

#[test]
fn large_blocks_count_exactly_and_are_credited_wherever_they_are_freed() {
    under_each_backend(|| {
        let query = scope("query");
        let (join, sort) = query.run(|| (scope("join"), scope("sort")));
        let (table, run) = (join.run(|| block(MIB + 1)), sort.run(|| block(32 << 10)));
        assert_eq!([&join, &sort].map(Scope::live_bytes), [MIB + 1, 32 << 10]);
        assert_eq!((join.path(), query.live_bytes()), ("query/join", MIB + 1 + (32 << 10)));

        let elsewhere = scope("elsewhere");
        thread::scope(|threads| drop(threads.spawn(|| elsewhere.run(|| drop((table, run))))));
        assert_eq!([&query, &join, &elsewhere].map(Scope::live_bytes), [0; 3]);
        assert_eq!(query.clone().peak_bytes(), MIB + 1 + (32 << 10));
    });
}

#[test]
fn small_blocks_are_estimated() {
    isolated(&[], || {
        let (even, odd) = (scope("even"), scope("odd"));
        let turn = |_| (even.run(|| blocks(3000, 1000)), odd.run(|| blocks(6000, 1000)));
        let kept: Vec<_> = (0..20_000).map(turn).collect();
        assert_near(even.live_bytes(), 20_000 * 3072);
        assert_near(odd.live_bytes(), 20_000 * 6144);
        drop(kept);
        assert_eq!((even.live_bytes(), odd.live_bytes()), (0, 0));
    });
}

#[test]
fn a_buffer_stays_with_the_scope_that_first_grew_it() {
    under_each_backend(|| {
        let (mut buffer, first, second) = (block(8 * MIB), scope("first"), scope("second"));
        let live = || [&first, &second].map(|scope| scope.live_bytes() / MIB);
        first.run(|| buffer.reserve_exact(9 * MIB));
        assert_eq!(live(), [9, 0]);
        second.run(|| buffer.reserve_exact(20 * MIB));
        assert_eq!(live(), [20, 0]);
        second.run(|| buffer.shrink_to(12 * MIB));
        assert_eq!(live(), [12, 0]);
        buffer.reserve_exact(30 * MIB);
        assert_eq!(live(), [30, 0]);
        drop(buffer);
        assert_eq!(live(), [0, 0]);
    });
}

#[test]
fn a_budget_warns_inner_scopes_too_and_fails_nothing() {
    isolated(&[], || {
        let query = scope("query").with_budget(MIB).with_operation("Scan").with_step(7);
        let inner = query.run(|| scope("inner"));
        assert_eq!(
            (inner.operation(), inner.step(), inner.budget()),
            (Some("Scan"), Some(7), None)
        );
        let _at_budget = inner.run(|| block(MIB));
        assert!(!query.is_over_budget());
        let _over = inner.run(|| block(100 * MIB));
        assert!(query.is_over_budget() && inner.is_over_budget());
        query.clone().set_budget(None);
        assert!(!inner.is_over_budget());
    });
}

#[test]
fn a_future_is_in_its_scope_only_while_it_is_polled_on_any_thread() {
    isolated(&[], || {
        let (task, mut kept) = (scope("task"), Vec::with_capacity(2));
        let mut future = Box::pin(task.wrap(poll_fn(|_| {
            kept.push(block(MIB));
            Poll::<()>::Pending
        })));
        let mut poll = || future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll().is_pending());
        let _between_polls = block(MIB);
        assert!(thread::scope(|threads| threads.spawn(poll).join().unwrap()).is_pending());
        assert_eq!((task.live_bytes(), current_path()), (2 * MIB, None));
    });
}

#[test]
fn scopes_are_left_in_any_order_and_by_a_panic() {
    isolated(&[], || {
        let outer = scope("a").enter();
        let inner = scope("b").enter();
        assert!(format!("{inner:?}").contains("path: \"a/b\""));
        drop(outer);
        assert_eq!(current_path().as_deref(), Some("a/b"));
        drop(inner);
        assert_eq!(current_path(), None);
        std::panic::catch_unwind(|| scope("c").run(|| std::panic::resume_unwind(Box::new(()))))
            .unwrap_err();
        assert_eq!(current_path(), None);
    });
}

#[test]
fn endless_names_and_nesting_take_bounded_memory() {
    isolated(&[], || {
        let mut latest = scope("é".repeat(1000));
        let mut metadata_after = |rounds: std::ops::Range<usize>| {
            for round in rounds {
                latest = latest.run(|| scope("next"));
                scope(format!("query {round}")).run(|| block(64 << 10));
            }
            nodalloc::stats().total.memory.metadata
        };
        let (early, late) = (metadata_after(0..8000), metadata_after(8000..40_000));
        assert!(late < early + MIB, "{early} grew to {late}");
        let scopes = nodalloc::report::Snapshot::take().scopes.into_iter();
        let queries = scopes.filter(|scope| !scope.path.starts_with('é'));
        assert_near(queries.map(|it| it.usage.allocated as usize).sum(), 40_000 * (64 << 10));
    });
}

#[test]
fn a_guard_that_is_replaced_in_a_loop_leaves_nothing_behind() {
    isolated(&[], || {
        let (outer, train) = (scope("outer").enter(), scope("train"));
        let (mut guard, before) = (train.enter(), crate::support::in_use());
        for step in 0..50_000 {
            guard = train.clone().with_step(step).enter();
        }
        assert!(crate::support::in_use() < before + MIB / 4);
        assert_eq!(Scope::current().unwrap().step(), Some(49_999));
        drop(guard);
        assert_eq!(current_path().as_deref(), Some("outer"));
        drop(outer);
        assert_eq!(current_path(), None);
    });
}

#[test]
fn steps_and_operations_count_for_their_scope_and_its_budget() {
    isolated(&[], || {
        let query = scope("query").with_budget(3 * MIB);
        let _first = query.clone().with_step(1).run(|| block(2 * MIB));
        let mut sort = query.clone().with_operation("Sort");
        let _second = sort.run(|| scope("inner").run(|| block(2 * MIB)));
        assert!(query.is_over_budget() && sort.is_over_budget());
        assert_eq!((query.live_bytes(), query.step(), query.operation()), (4 * MIB, None, None));

        let metadata = || nodalloc::stats().total.memory.metadata;
        let before = metadata();
        for step in 0..50_000 {
            sort = sort.with_step(step);
        }
        assert!(metadata() < before + MIB);
        let _third = sort.run(|| block(MIB));
        assert_eq!((sort.path(), query.live_bytes()), ("query", 5 * MIB));
    });
}

#[test]
fn reports_are_exact_while_other_threads_live_and_after_they_have_gone() {
    isolated(&[], || {
        let line = || {
            let mut scopes = nodalloc::report::Snapshot::take().scopes.into_iter();
            let usage = scopes.find(|it| it.path == "request").unwrap().usage;
            (usage.live / (64 << 10), usage.live_blocks, usage.allocations)
        };
        // Under an earlier peak, threads keep their counts to themselves.
        drop(scope("peak").run(|| block(100 * MIB)));
        let (kept, turn) =
            (std::sync::Mutex::new(Vec::with_capacity(9)), std::sync::Barrier::new(4));
        let serve = || {
            let blocks = [(); 3].map(|()| scope("request").run(|| block(64 << 10)));
            kept.lock().unwrap().extend(blocks);
            [(); 2].map(|()| turn.wait())
        };
        thread::scope(|threads| {
            let servers = [(); 3].map(|()| threads.spawn(serve));
            turn.wait();
            kept.lock().unwrap().truncate(5);
            let while_they_live = line();
            turn.wait();
            assert_eq!(while_they_live, (5, 5, 9));
            servers.into_iter().for_each(|it| _ = it.join().unwrap());
        });
        drop(kept);
        assert_eq!(line(), (0, 0, 9));
    });
}
