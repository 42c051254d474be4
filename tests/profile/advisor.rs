//! The advisor, on planted problems and on a healthy program.

use std::hint::black_box;
use std::thread;

use nodalloc::report::{Measure, Problem, Ranked, Snapshot, View};
use nodalloc::{profile, scope};

use crate::blocks;
use crate::sampling::{large_blocks, medium_blocks, small_blocks};
use crate::support::{MIB, Random, isolated, under_each_backend};

fn problems() -> Vec<Problem> {
    Snapshot::take().advice().findings.iter().map(|finding| finding.problem).collect()
}

#[track_caller]
fn ranked<T: std::fmt::Debug>(view: View<T>) -> T {
    let View::Ranked(ranking) = view else { panic!("{view:?}") };
    ranking
}

/// Names, and shares in tenths.
fn tenths<'a>(ranking: impl IntoIterator<Item = &'a Ranked>) -> Vec<(&'a str, u32)> {
    let short = |it: &'a Ranked| it.name.rsplit("::").next().unwrap();
    ranking.into_iter().map(|it| (short(it), (it.share * 10.0).round() as u32)).collect()
}

#[test]
fn three_views_rank_the_holders_now_and_after_the_peak() {
    isolated(&[("NODALLOC_PROFILE", "1"), ("NODALLOC_PROFILE_INTERVAL", "256K")], || {
        let hold = |path, operation| scope(path).with_operation(operation).enter();
        let join = (hold("join", "Hash"), large_blocks(400 * MIB)).1;
        let group = (hold("group", "Hash"), medium_blocks(160 * MIB)).1;
        let sort = (hold("sort", "Sort"), small_blocks(80 * MIB)).1;
        let top = (hold("top", "Sort"), medium_blocks(72 * MIB)).1;
        let scan = (hold("scan", "Scan"), large_blocks(64 * MIB)).1;
        let limit = (hold("limit", "Limit"), blocks(16 * MIB, MIB)).1;
        let check = |measure| {
            let advice = Snapshot::take().advice();
            let views = advice.at_peak.unwrap_or(advice.by_bytes);
            assert_eq!(views.measure, measure);
            assert_eq!(tenths(&ranked(views.operations)), [("Hash", 7), ("Sort", 2), ("Scan", 1)]);
            assert_eq!(tenths(&ranked(views.scopes)), [("join", 5), ("group", 2), ("sort", 1)]);
            let tree = ranked(views.code);
            assert!(tree.trunk.last().unwrap().name().contains("three_views"), "{tree:#?}");
            let firsts = tree.branches.iter().map(|it| Ranked::clone(&it.rank));
            let mut firsts: Vec<_> = firsts.collect();
            firsts.iter_mut().zip(&tree.branches).for_each(|(it, of)| it.name = of.calls[0].name());
            let expected = [("large_blocks", 6), ("medium_blocks", 3), ("small_blocks", 1)];
            assert_eq!(tenths(&firsts), expected);
        };
        check(Measure::LiveBytes);
        drop((join, group, sort, top, scan, limit));
        check(Measure::BytesAtPeak);
    });
}

#[test]
fn time_is_charged_to_those_who_take_the_slow_paths() {
    isolated(&[("NODALLOC_PROFILE", "1")], || {
        let _idle = scope("holder").with_operation("Hold").run(|| Vec::<u8>::with_capacity(MIB));
        let churner = scope("churner").with_operation("Churn");
        while Snapshot::take().slow_path_nanoseconds < 100_000_000 {
            churner.run(|| (0..2000).for_each(|_| drop(large_blocks(64 * MIB))));
        }
        let views = Snapshot::take().advice().by_time;
        assert_eq!(ranked(views.operations)[0].name, "Churn");
        assert_eq!(ranked(views.scopes)[0].name, "churner");
        assert!(format!("{:?}", ranked(views.code)).contains("large_blocks"));
    });
}

#[test]
fn a_view_without_data_says_what_to_turn_on() {
    isolated(&[], || {
        let report = Snapshot::take().to_string();
        for switch in ["with_operation(type)", "nodalloc::scope(name).", "NODALLOC_PROFILE=1"] {
            assert!(report.contains(switch), "{report}");
        }
    });
}

#[test]
fn survivors_among_freed_blocks_are_fragmentation() {
    isolated(&[("NODALLOC_RELEASE_AFTER", "never")], || {
        let _survivors: Vec<_> = blocks(128 * MIB, 256).into_iter().step_by(10).collect();
        assert_eq!(problems(), [Problem::Fragmentation]);
    });
}

#[test]
fn a_limit_that_is_near_because_of_survivors_gets_their_remedy() {
    isolated(&[("NODALLOC_RELEASE_AFTER", "never")], || {
        let _survivors: Vec<_> = blocks(24 * MIB, 512).into_iter().step_by(8).collect();
        nodalloc::set_limit(Some(nodalloc::Limit::Bytes(nodalloc::stats().total.charged + MIB)));
        let [finding] = &*Snapshot::take().advice().findings else { panic!("{:?}", problems()) };
        assert!(finding.evidence.contains("free inside slabs"), "{finding:?}");
        assert!(finding.remedy.contains("Copy the survivors"), "{finding:?}");
    });
}

#[test]
fn sizes_that_never_repeat_thrash_a_pool() {
    isolated(&[("NODALLOC_BACKEND", "pool")], || {
        let mut random = Random(1);
        let state = nodalloc::ProcessState::global();
        let pool = state.allocator(state.topology().home_node()).unwrap();
        for _ in 0..3000 {
            let size = random.size(22, 29);
            drop(black_box(allocator_api2::vec::Vec::<u8, _>::with_capacity_in(size, &pool)));
        }
        assert_eq!(problems(), [Problem::PoolThrashing]);
    });
}

#[test]
fn each_kind_of_limit_is_named_when_it_is_near() {
    for limit in ["NODALLOC_LIMIT", "NODALLOC_SOFT_LIMIT", "NODALLOC_NODE_LIMIT"] {
        isolated(&[(limit, "200M"), ("NODALLOC_NUMA", "off")], || {
            let _most = large_blocks(160 * MIB);
            assert_eq!(problems(), []);
            let _nearly_all = large_blocks(28 * MIB);
            let [finding] = &*Snapshot::take().advice().findings else {
                panic!("{:?}", problems())
            };
            assert_eq!(finding.problem, Problem::NearLimit);
            assert!(finding.remedy.contains(&format!("raise {limit}")), "{finding:?}");
        });
    }
}

#[test]
fn a_healthy_program_gets_no_finding() {
    under_each_backend(|| {
        profile::start();
        nodalloc::set_limit(Some(nodalloc::Limit::Bytes(4096 * MIB)));
        let index = small_blocks(128 * MIB);
        let serve = |seed| {
            let mut random = Random(seed);
            (0..20).for_each(|_| drop((random.blocks(MIB, 4, 18), large_blocks(16 * MIB))));
        };
        thread::scope(|threads| (0..3).for_each(|seed| drop(threads.spawn(move || serve(seed)))));
        assert_eq!(problems(), []);
        drop((index, large_blocks(1024 * MIB)));
        assert_eq!(problems(), []);
    });
}
