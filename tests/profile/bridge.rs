//! The bridge to `tracing`.

use std::hint::black_box;
use std::sync::Mutex;

use nodalloc::trace::{self, TracingBridge};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};

use crate::support::{MIB, eventually, isolated};

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Lines;

impl tracing::Subscriber for Lines {
    fn event(&self, event: &tracing::Event) {
        let (mut lines, level) = (LINES.lock().unwrap(), event.metadata().level());
        event.record(&mut |_: &Field, it: &dyn std::fmt::Debug| {
            lines.push(format!("{level} {it:?}"))
        });
    }
    fn enabled(&self, metadata: &tracing::Metadata) -> bool {
        metadata.target() == "nodalloc"
    }
    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn bridge() -> TracingBridge {
    tracing::subscriber::set_global_default(Lines).unwrap();
    trace::forward_to_tracing().unwrap()
}

fn count(level: &str, text: &str) -> usize {
    let lines = LINES.lock().unwrap();
    lines.iter().filter(|line| line.starts_with(level) && line.contains(text)).count()
}

#[test]
fn tracing_gets_the_debug_channel_although_its_subscriber_allocates_under_a_lock() {
    isolated(&[("NODALLOC_LIMIT", "64M")], || {
        let bridge = bridge();
        let fail =
            || (LINES.lock(), black_box(Vec::<u8>::new()).try_reserve(65 * MIB).unwrap_err()).1;
        fail();
        eventually("a warning", || count("WARN", "cannot allocate 65 MiB") == 1);
        fail();
        drop(bridge);
        assert_eq!(count("WARN", "cannot allocate 65 MiB"), 2);
        assert!(count("INFO", "chose bfc") > 0);
    });
}

#[test]
fn tracing_hears_that_the_heap_is_full() {
    isolated(&[], || {
        let _bridge = bridge();
        eventually("the thread runs", || count("INFO", "chose bfc") > 0);
        crate::with_a_full_heap(|| eventually("a warning", || count("WARN", "allocate 8 B") > 0));
    });
}

#[test]
fn an_idle_process_sleeps_although_its_subscriber_allocates() {
    let wake_ups = || {
        // SAFETY: zero is valid for this plain C data, and the call only writes it.
        unsafe {
            let mut usage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage.ru_nvcsw
        }
    };
    for level in ["0", "2"] {
        isolated(&[("NODALLOC_RELEASE_AFTER", "10ms"), ("NODALLOC_LOG", level)], || {
            let _bridge = bridge();
            let _held = black_box(vec![1u8; 40 * MIB]);
            drop(black_box(vec![1u8; 40 * MIB]));
            eventually("a large release is forwarded", || count("DEBUG", "idle memory") > 0);
            eventually("every thread sleeps", || {
                let before = wake_ups();
                std::thread::sleep(std::time::Duration::from_millis(300));
                wake_ups() - before <= 1
            });
        });
    }
}
