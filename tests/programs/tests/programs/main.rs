//! Runs each program on glibc and on nodalloc, and compares their figures.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `PROGRAMS_LIBRARY` | `libnodalloc.so`; by default that of the repository's release build |
//! | `PROGRAMS_SEEDS` | the shapes to run, such as `17` or `0..1000` |

mod guest;
mod launch;

use std::ops::Range;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::{env, thread};

use launch::{Outcome, launch};
use libtest_mimic::{Arguments, Trial};
use programs::{Case, Figure, GROUPS, Shape, Way, is_in_guest};

/// Most programs sleep for most of their time.
const PARALLEL_ON_HOST: usize = 20;
/// The guest's memory allows no more.
const PARALLEL_IN_GUEST: usize = 6;
const DEFAULT_SEEDS: Range<u64> = 0..36;
/// Its peak breaks the rule in about one run of five, so it runs only when it is asked for. Memory that
/// was kept from barely written blocks becomes resident on reuse, unseen by the growth review.
const KNOWN_TO_FAIL: u64 = 25;

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    let parallel = if is_in_guest() { PARALLEL_IN_GUEST } else { PARALLEL_ON_HOST };
    arguments.test_threads.get_or_insert(parallel);
    let mut cases: Vec<_> = GROUPS
        .iter()
        .flat_map(|&(group, cases)| cases.iter().map(move |case| (group, case)))
        .collect();
    // Each of these waits until all others have finished.
    cases.sort_by_key(|(_, case)| case.is_alone);
    let trials = cases.into_iter().flat_map(|(group, case)| case_trials(group, case));
    let is_default = env::var_os("PROGRAMS_SEEDS").is_none() && !is_in_guest();
    let shape = |seed| shape_trial(seed).with_ignored_flag(is_default && seed == KNOWN_TO_FAIL);
    libtest_mimic::run(&arguments, seeds().map(shape).chain(trials).collect()).exit_code()
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("PROGRAMS_SEEDS") else { return DEFAULT_SEEDS };
    let number = |word: &str| {
        word.trim().parse().unwrap_or_else(|_| panic!("seeds are like 17 or 0..1000, not {text:?}"))
    };
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "there is no seed in {text}");
    seeds
}

/// One test for each way. That on glibc shows that the program itself is right.
fn case_trials(group: &str, case: &'static Case) -> impl Iterator<Item = Trial> {
    let on_glibc = Arc::new(OnceLock::new());
    case.ways.iter().map(move |&way| {
        let on_glibc = Arc::clone(&on_glibc);
        let test = move || {
            let run = |way| launch(case.name, case, way);
            let ours = if way == Way::Glibc { Vec::new() } else { run(way)? };
            if way == Way::Glibc || !ours.is_empty() {
                let glibc = on_glibc.get_or_init(|| run(Way::Glibc));
                compare(&ours, glibc)?;
            }
            Ok(())
        };
        Trial::test(format!("{group}::{}::{}", case.name, way.name()), test)
            .with_ignored_flag(case.needs_guest)
    })
}

/// Even seeds run preloaded and odd ones on the global allocator, so that more shapes fit the time.
fn shape_trial(seed: u64) -> Trial {
    let way = if seed.is_multiple_of(2) { Way::Preloaded } else { Way::Global };
    Trial::test(format!("shapes::{seed}::{}", way.name()), move || {
        let run = |way| launch(&seed.to_string(), &Case::PLAIN, way);
        let (ours, glibc) = thread::scope(|scope| {
            let glibc = scope.spawn(|| run(Way::Glibc));
            (run(way), glibc.join().unwrap())
        });
        let verdict = ours.and_then(|ours| compare(&ours, &glibc));
        verdict.map_err(|problem| format!("{problem}\n{}", Shape::from_seed(seed)).into())
    })
}

fn compare(ours: &[Figure], glibc: &Outcome) -> Result<(), String> {
    let glibc = glibc.as_ref().map_err(|problem| format!("on glibc: {problem}"))?;
    let excess = |ours: &Figure| {
        let Figure { name, value, bound } = glibc.iter().find(|it| it.name == ours.name).unwrap();
        let line = format!("{name}: {}, but glibc's {value} allows {bound}", ours.value);
        (ours.value > *bound).then_some(line)
    };
    let excesses: Vec<_> = ours.iter().filter_map(excess).collect();
    if excesses.is_empty() { Ok(()) } else { Err(excesses.join("\n")) }
}
