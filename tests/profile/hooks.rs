//! Trace collectors and the bridges.

use std::hint::black_box;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, fs};

use nodalloc::trace::{self, Collector, Event, SlowPath};

use crate::support::{MIB, await_the_harness, isolated};
use crate::{blocks, output_of};

/// It allocates as it records.
struct Recorder {
    wants: [AtomicBool; 2],
    events: Mutex<Vec<Event>>,
}

static RECORDER: Recorder =
    Recorder { wants: [const { AtomicBool::new(false) }; 2], events: Mutex::new(Vec::new()) };

impl Collector for Recorder {
    fn is_enabled(&self, is_expensive: bool) -> bool {
        self.wants[usize::from(is_expensive)].load(Relaxed)
    }

    fn record(&self, event: &Event) {
        self.events.lock().unwrap().push(*event);
    }
}

/// The events of `work`, with cheap or expensive ones enabled.
fn recorded(is_expensive: bool, work: impl FnOnce()) -> Vec<Event> {
    RECORDER.wants[usize::from(is_expensive)].store(true, Relaxed);
    trace::refresh();
    work();
    RECORDER.wants[usize::from(is_expensive)].store(false, Relaxed);
    std::mem::take(&mut RECORDER.events.lock().unwrap())
}

#[inline(never)]
fn pairs() {
    (0..1000).for_each(|_| drop(black_box(Box::new([0u8; 64]))));
}

#[test]
fn a_collector_gets_the_kind_of_event_that_it_asks_for() {
    isolated(&[("NODALLOC_RELEASE_AFTER", "never")], || {
        trace::add_collector(&RECORDER).unwrap();
        drop((pairs(), blocks(64 * MIB, 32 * MIB)));
        assert_eq!(recorded(true, pairs), []);

        let mut address = 0;
        let events = recorded(false, || {
            address = std::ptr::from_ref(&*black_box(Box::new([1u8; 64]))).addr()
        });
        assert_eq!(
            events,
            [Event::Allocated { address, size: 64 }, Event::Freed { address, size: 64 }]
        );
        assert_eq!(recorded(false, pairs).len(), 2000);

        let events = recorded(true, || drop((blocks(8 * MIB, 512), blocks(64 * MIB, 64 * MIB))));
        let slow = |event: &Event| match *event {
            Event::SlowPath { path, size, .. } => (path, size),
            _ => panic!("{event:?}"),
        };
        let paths: Vec<_> = events.iter().map(slow).collect();
        assert!(
            paths.contains(&(SlowPath::Refill, 512)) && paths.contains(&(SlowPath::Flush, 512))
        );
        assert!(paths.contains(&(SlowPath::Allocate, 64 * MIB)));
        assert!(paths.contains(&(SlowPath::Free, 64 * MIB)) && paths.len() < 4000);
    });
}

#[test]
fn the_ninth_collector_is_refused() {
    isolated(&[], || {
        (0..8).for_each(|_| trace::add_collector(&RECORDER).unwrap());
        assert!(trace::add_collector(&RECORDER).unwrap_err().to_string().contains("only 8"));
    });
}

#[test]
#[ignore = "needs Valgrind"]
fn the_fast_path_runs_the_same_instructions_while_nobody_listens() {
    #[inline(never)]
    #[unsafe(no_mangle)]
    fn counted_pairs() {
        pairs();
        black_box(());
    }
    if let Ok(state) = env::var("COLLECTOR") {
        await_the_harness();
        if state != "none" {
            trace::add_collector(&RECORDER).unwrap();
        }
        if state == "paused" {
            // Nothing is recorded: under Valgrind a second heap would share the first one's window.
            nodalloc::profile::start();
            recorded(false, || {});
            nodalloc::profile::stop();
        }
        // The bin is filled first, since a traced refill would make that second heap.
        pairs();
        RECORDER.wants[0].store(state == "busy", Relaxed);
        RECORDER.wants[1].store(state == "slow paths", Relaxed);
        trace::refresh();
        pairs();
        return counted_pairs();
    }
    let instructions = |state| {
        let counts = tempfile::NamedTempFile::new().unwrap();
        let mut valgrind = Command::new("valgrind");
        valgrind.args(["--tool=callgrind", "--toggle-collect=counted_pairs"]);
        valgrind.arg(format!("--callgrind-out-file={}", counts.path().display()));
        valgrind.arg(env::current_exe().unwrap()).args(["--ignored", "the_fast_path_runs"]);
        output_of(valgrind.env("COLLECTOR", state).env("NODALLOC_RELEASE_AFTER", "never"));
        let counts = fs::read_to_string(counts).unwrap();
        counts.lines().find_map(|line| line.strip_prefix("totals: ")?.parse::<u64>().ok()).unwrap()
    };
    let [none, idle, paused, slow, busy] =
        ["none", "idle", "paused", "slow paths", "busy"].map(instructions);
    println!("instructions for 1000 pairs: {none} without a collector, {busy} with a busy one");
    assert_eq!([idle, paused, slow], [none; 3]);
    assert!(none > 10_000 && busy > none);
}

#[cfg(feature = "perfetto")]
#[test]
fn the_timeline_has_slow_paths_with_their_scopes_and_is_bounded() {
    isolated(&[], || {
        let timeline = trace::Timeline::start().unwrap();
        (0..40_000).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(40 * MIB))));
        drop(nodalloc::scope("a\"b").with_step(3).run(|| blocks(50 * MIB, 50 * MIB)));
        timeline.stop();
        drop(blocks(60 * MIB, 60 * MIB));
        let mut file = Vec::new();
        timeline.write(&mut file).unwrap();
        let json: serde_json::Value = serde_json::from_slice(&file).unwrap();
        let events = json["traceEvents"].as_array().unwrap();
        let of = |phase| events.iter().filter(move |event| event["ph"] == phase);
        assert_eq!(of("X").count(), 65_536);
        let ours = of("X").find(|event| event["args"]["bytes"] == 50 * MIB).unwrap();
        assert!(
            ours["name"] == "allocate"
                && ours["args"]["scope"] == "a\"b"
                && ours["args"]["step"] == 3
        );
        assert!(!of("X").any(|event| event["args"]["bytes"] == 60 * MIB));
        assert!(of("C").any(|event| event["args"]["charged"].as_u64().unwrap() >= 40 << 20));
        assert!(of("i").any(|event| event["name"].as_str().unwrap().contains("chose bfc")));
    });
}

#[test]
fn a_collector_may_leave_a_scope_while_another_is_being_entered() {
    use std::cell::Cell;

    use nodalloc::profile::Entered;

    thread_local!(static OUTER: Cell<Option<Entered>> = const { Cell::new(None) });
    struct Leaver;
    impl Collector for Leaver {
        fn is_enabled(&self, is_expensive: bool) -> bool {
            !is_expensive
        }
        fn record(&self, _: &Event) {
            drop(OUTER.try_with(Cell::take));
        }
    }
    isolated(&[], || {
        let (outer, inner) = (nodalloc::scope("outer"), nodalloc::scope("inner"));
        OUTER.set(None);
        trace::add_collector(&Leaver).unwrap();
        OUTER.set(Some(outer.enter()));
        let entered = inner.enter();
        // This takes the memory of the outer entry, which nothing may follow any more.
        nodalloc::trim();
        let reused: Vec<_> = (0..1000).map(|_| black_box(Box::new([0usize; 3]))).collect();
        drop(entered);
        assert!(nodalloc::Scope::current().is_none());
        drop(reused);
    });
}

#[test]
fn an_arena_runs_its_reclaim_hooks_without_the_global_allocator() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    isolated(&[], || {
        let hook = |_| usize::from(!HAS_RUN.swap(true, Relaxed));
        let arena = nodalloc::Bfc::builder().fixed(MIB).reclaim("cache", hook).build().unwrap();
        arena.alloc(MIB, 1).unwrap();
        trace::add_collector(&RECORDER).unwrap();
        assert_eq!(recorded(false, || assert!(arena.alloc(1, 1).is_err())), []);
        assert!(HAS_RUN.load(Relaxed));
    });
}
