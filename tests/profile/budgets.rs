//! Budgets that are enforced, and reservations.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::Barrier;
use std::thread;

use nodalloc::profile::last_refusal;
use nodalloc::{Scope, debug, scope};

use crate::support::{MIB, Random, isolated, under_each_backend};

const KIB: usize = 1 << 10;

pub fn block(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

fn try_block(size: usize) -> Option<Vec<u8>> {
    let mut block = Vec::new();
    block.try_reserve_exact(size).ok().map(|()| black_box(block))
}

fn enforced(scope: &Scope, size: usize) -> Option<Vec<u8>> {
    scope.enforce(|| try_block(size))
}

#[test]
fn a_request_past_the_budget_fails_before_the_memory_is_taken() {
    under_each_backend(|| {
        let query = scope("query").with_budget(MIB);
        assert!(enforced(&query, 1 << 30).is_none() && enforced(&query, MIB + 1).is_none());
        assert!(nodalloc::stats().total.memory.peak_in_use < 64 * MIB);
        assert!(!debug::events().iter().any(|it| matches!(it.event, debug::Event::Failed { .. })));
        assert_eq!(query.peak_bytes(), 0);

        let _whole_budget = enforced(&query, MIB).unwrap();
        assert_eq!(last_refusal(), None);
        for size in [1, 100, 5 * KIB, 32 * KIB, 100 * KIB] {
            assert!(enforced(&query, size).is_none(), "{size}");
        }
        assert!(query.run(|| try_block(8 * MIB)).is_some());
    });
}

#[test]
fn only_this_budget_and_outer_ones_are_enforced() {
    isolated(&[], || {
        let (tenant, other) = (scope("tenant").with_budget(4 * MIB), scope("other").with_budget(0));
        let query = tenant.child("query");
        let join = query.child("join").with_budget(MIB).with_step(1);
        assert!(query.enforce(|| join.run(|| try_block(2 * MIB))).is_some());
        assert!(query.enforce(|| join.run(|| try_block(5 * MIB))).is_none());
        assert!(enforced(&join, 2 * MIB).is_none());
        assert!(query.enforce(|| other.run(|| try_block(5 * MIB))).is_some());
        assert_eq!([&tenant, &query, &join].map(Scope::live_bytes), [0; 3]);
    });
}

#[test]
fn the_error_names_the_full_scope_and_its_largest_children() {
    isolated(&[], || {
        let tenant = scope("tenant").with_budget(11 * MIB);
        let _namesake = scope("tenant").child("stranger").run(|| block(20 * MIB));
        let hold = |(name, size)| tenant.child(name).child("inner").run(|| block(size * MIB));
        let _held = [("a", 1), ("b\n", 4), ("c", 2), ("d", 3)].map(hold);
        let asker = thread::scope(|it| it.spawn(|| tenant.child("asker")).join().unwrap());
        let message = asker.enforce(|| {
            assert!(try_block(2 * MIB).is_none());
            last_refusal().unwrap().to_string()
        });
        assert_eq!(
            message,
            "scope \"tenant\" has no room for 2 MiB: it uses 10 MiB of its budget of 11 MiB; \
             largest inside it: \"tenant/b\\n\" 4 MiB, \"tenant/d\" 3 MiB, \"tenant/c\" 2 MiB"
        );
        assert_eq!(asker.reserve(2 * MIB).unwrap_err().largest_children[0].1, 4 * MIB);
    });
}

#[test]
fn a_full_scope_can_format_one_error_after_another_and_panic() {
    isolated(&[], || {
        let query = scope("query").with_budget(MIB);
        let _over = query.run(|| block(2 * MIB));
        query.enforce(|| {
            for _ in 0..2000 {
                let error = Vec::<u8>::new().try_reserve(MIB).unwrap_err();
                assert!(format!("{error}: {}", last_refusal().unwrap()).contains("no room"));
            }
        });
        let panics = || query.enforce(|| assert!(try_block(1).is_some(), "{:9000}", 1));
        assert!(std::panic::catch_unwind(panics).is_err());
        assert!(Scope::current().is_none() && query.run(|| try_block(MIB)).is_some());
    });
}

#[test]
fn a_spilling_map_stays_within_its_budget() {
    isolated(&[], || {
        let (query, mut spills) = (scope("query").with_budget(4 * MIB), 0);
        let mut groups = HashMap::new();
        for key in 0..400_000u64 {
            if query.enforce(|| groups.try_reserve(1)).is_err() {
                (groups, spills) = (HashMap::new(), spills + 1);
            }
            query.run(|| groups.insert(key, key));
        }
        assert!(spills >= 2 && (2 * MIB..=4 * MIB).contains(&query.peak_bytes()), "{query:?}");
    });
}

#[test]
fn small_blocks_stop_near_the_budget_however_often_they_are_retried() {
    isolated(&[], || {
        // Below 64 KiB the count is exact. Above, 10% is more than four standard deviations.
        for (budget, slack) in [(10 * KIB, 0), (16 * MIB, 16 * MIB / 10)] {
            let (query, mut random) = (scope("query").with_budget(budget), Random(1));
            let mut kept = Vec::with_capacity(200_000);
            kept.extend((0..200_000).filter_map(|_| enforced(&query, random.size(4, 11))));
            let held: usize = kept.iter().map(Vec::capacity).sum();
            assert!((budget - slack - 16..=budget + slack).contains(&held), "{held} of {budget}");
            assert!(query.peak_bytes() <= budget);

            let mut more = Vec::with_capacity(10_000);
            query.enforce(|| more.extend((0..10_000).filter_map(|_| try_block(128))));
            assert_eq!(more.len(), 32 * KIB / 128, "only the room for an error");
        }
    });
}

#[test]
fn threads_in_one_scope_never_pass_its_budget_together() {
    isolated(&[], || {
        let (tenant, start) = (scope("tenant").with_budget(8 * MIB), Barrier::new(4));
        let work = |seed| {
            let (query, mut random) = (tenant.child("query"), Random(seed));
            let (mut blocks, mut rooms) = ([const { Vec::<u8>::new() }; 8], [const { None }; 2]);
            start.wait();
            let mut attempt = || {
                let (at, size) = (random.below(8), random.size(15, 22));
                match random.below(4) {
                    0 => blocks[at] = Vec::new(),
                    1 => rooms[at % 2] = [&tenant, &query][at / 4].reserve(size).ok(),
                    _ => return query.enforce(|| blocks[at].try_reserve_exact(size)).is_err(),
                }
                false
            };
            assert!((0..10_000).filter(|_| attempt()).count() > 0);
        };
        thread::scope(|threads| (0..4).for_each(|seed| drop(threads.spawn(move || work(seed)))));
        assert!((4 * MIB..=8 * MIB).contains(&tenant.peak_bytes()), "{tenant:?}");
        assert_eq!((tenant.live_bytes(), tenant.reserved_bytes()), (0, 0));
        assert!(tenant.reserve(8 * MIB).is_ok());
    });
}

#[test]
fn growing_is_refused_for_what_it_gains_and_shrinking_never() {
    under_each_backend(|| {
        let query = scope("query").with_budget(4 * MIB);
        let (mut rows, mut foreign) = (query.run(|| vec![7u8; 3 * MIB]), block(8 * MIB));
        query.enforce(|| rows.try_reserve_exact(MIB)).unwrap();
        query.enforce(|| rows.try_reserve_exact(MIB + 1)).unwrap_err();
        assert_eq!((query.live_bytes(), last_refusal().unwrap().requested), (4 * MIB, 1));
        query.enforce(|| foreign.try_reserve_exact(9 * MIB)).unwrap_err();
        query.set_budget(Some(0));
        query.enforce(|| (rows.shrink_to_fit(), foreign.shrink_to(100)));
        assert!(rows.iter().all(|&byte| byte == 7));
        drop(foreign);
        assert_eq!(query.live_bytes(), 3 * MIB);
    });
}

#[test]
fn a_block_keeps_its_scope_through_every_size() {
    let body = || {
        let (owner, other, mut random) = (scope("owner"), scope("other"), Random(3));
        let mut buffer = owner.run(|| vec![9u8; 40 * KIB]);
        buffer.truncate(8);
        for _ in 0..300 {
            let (size, _elsewhere) =
                (random.size(4, 27), (random.below(2) == 0).then(|| other.enter()));
            buffer.shrink_to(size);
            buffer.reserve_exact(size - 8);
            assert_eq!([&owner, &other].map(Scope::live_bytes), [size, 0]);
        }
        assert_eq!(buffer, [9; 8]);
        drop(buffer);
        assert_eq!(owner.live_bytes(), 0);
    };
    under_each_backend(body);
    isolated(&[("NODALLOC_PROFILE", "1"), ("NODALLOC_PROFILE_INTERVAL", "64K")], body);
}

#[test]
fn small_blocks_that_grow_are_not_counted_twice() {
    isolated(&[], || {
        let query = scope("query");
        let mut kept: Vec<_> = (0..20_000).map(|_| query.run(|| block(1024))).collect();
        for size in [2048, 4096] {
            query.run(|| kept.iter_mut().for_each(|it| it.reserve_exact(size)));
        }
        crate::assert_near(query.live_bytes(), 20_000 * 4096);
    });
}

#[test]
fn a_reservation_is_all_or_nothing_is_drawn_down_and_returns_the_rest() {
    isolated(&[], || {
        let tenant = scope("tenant").with_budget(10 * MIB);
        let (query, rival) = (tenant.child("query").with_budget(20 * MIB), tenant.child("rival"));
        assert_eq!(query.reserve(11 * MIB).unwrap_err().scope, "tenant");
        assert!(scope("no budget").reserve(usize::MAX).is_err());
        assert_eq!(query.reserved_bytes(), 0);

        let (first, second) = (query.reserve(4 * MIB).unwrap(), query.reserve(4 * MIB).unwrap());
        assert!(enforced(&rival, 3 * MIB).is_none() && enforced(&query, 11 * MIB).is_none());
        assert_eq!((tenant.reserved_bytes(), tenant.peak_bytes()), (8 * MIB, 0));
        let _rows = enforced(&query.child("inner"), 5 * MIB).unwrap();
        assert_eq!([&first, &second].map(|it| it.remaining_bytes() / MIB), [0, 3]);
        assert_eq!((tenant.live_bytes(), tenant.reserved_bytes()), (5 * MIB, 3 * MIB));

        drop(second);
        assert_eq!((first.remaining_bytes(), tenant.reserved_bytes()), (0, 0));
        assert!(enforced(&rival, 5 * MIB).is_some() && enforced(&rival, 5 * MIB + 1).is_none());
    });
}

#[test]
fn a_request_that_the_heap_refuses_costs_the_scope_nothing() {
    isolated(&[("NODALLOC_LIMIT", "64M")], || {
        let query = scope("query").with_budget(1 << 30);
        let room = query.reserve(100 * MIB).unwrap();
        assert!(enforced(&query, 200 * MIB).is_none() && last_refusal().is_none());
        assert_eq!(
            (room.remaining_bytes(), query.live_bytes(), query.peak_bytes()),
            (100 * MIB, 0, 0)
        );
    });
}

#[cfg(feature = "count-locks")]
#[test]
fn a_warm_scope_and_its_blocks_take_no_lock() {
    isolated(&[("NODALLOC_RELEASE_AFTER", "never")], || {
        let tenant = scope("tenant").with_budget(1 << 30);
        let request = || tenant.child("request").enforce(|| drop([32 * KIB, 100 * KIB].map(block)));
        (0..100).for_each(|_| request());
        let before = nodalloc::lock_acquisitions();
        (0..1000).for_each(|_| request());
        assert_eq!(nodalloc::lock_acquisitions(), before);
    });
}
