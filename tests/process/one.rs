//! Start-up. `scripts/test-numa` runs the ignored tests in a guest with one node.

use std::alloc::{GlobalAlloc, Layout};

use nodalloc::{Config, Factory, NumaAlloc};

use crate::support::{isolated, isolated_under};

fn allocate(size: usize) {
    static ALLOC: NumaAlloc = NumaAlloc::new();
    // SAFETY: the size is not zero.
    assert!(!unsafe { ALLOC.alloc(Layout::from_size_align(size, 8).unwrap()) }.is_null());
}

#[test]
fn start_up_fits_on_a_small_stack() {
    // These settings take the deepest paths: reading the cgroup's files, and printing.
    isolated(&[("NODALLOC_LIMIT", "99.5%"), ("NODALLOC_LOG", "3")], || {
        let thread = std::thread::Builder::new().stack_size(64 << 10).spawn(|| allocate(64));
        thread.unwrap().join().unwrap();
        assert!(nodalloc::stats().total.memory.limit.is_some());
    });
}

#[test]
fn a_factory_that_builds_nothing_is_named_in_the_failure() {
    const BROKEN: Factory = Factory::new("broken", 999, |_| None);
    static ALLOC: NumaAlloc = NumaAlloc::with(Config::new().factories(&[BROKEN]));
    let log = isolated(&[("NODALLOC_LOG", "1")], || {
        // SAFETY: the size is not zero.
        assert!(unsafe { ALLOC.alloc(Layout::new::<u64>()) }.is_null());
    });
    let line = "broken: cannot allocate 8 B aligned to 8: no allocator was built";
    assert!(log.as_ref().is_none_or(|log| log.contains(line)), "{log:?}");
}

#[test]
#[ignore = "needs scripts/test-numa"]
fn a_setuid_program_ignores_the_variables() {
    let copy = "cp $0 /tmp/setuid && chown 1 /tmp/setuid && chmod u+s /tmp/setuid";
    let command = ["sh", "-c", &format!("{copy} && exec /tmp/setuid \"$@\"")];
    assert!(std::env::var_os("NUMA_VM_LAYOUT").is_some(), "this test leaves a setuid program");
    let log =
        isolated_under(&command, &[("NODALLOC_LOG", "1"), ("NODALLOC_X", "1")], || allocate(64));
    assert_eq!(log.unwrap_or_default(), "");
}

#[test]
#[ignore = "needs scripts/test-numa"]
fn start_up_takes_few_system_calls_and_nothing_is_ever_bound() {
    let trace = isolated_under(&["/usr/bin/strace", "-f"], &[], || {
        let mark = || _ = std::fs::exists("the mark");
        mark();
        allocate(64);
        mark();
        [4096, 1 << 20, 64 << 20].into_iter().for_each(allocate);
    });
    let Some(trace) = trace else { return };
    let is_mark = |line: &&str| line.contains("the mark");
    let mut lines = trace.lines().skip_while(|line| !is_mark(line));
    let (thread, _) = lines.next().unwrap().split_once(']').unwrap();
    let is_call = |line: &&str| line.starts_with(thread) && !line.contains("resumed>");
    let calls: Vec<_> = lines.take_while(|line| !is_mark(line)).filter(is_call).collect();
    eprintln!("start-up makes {} system calls", calls.len());
    assert!((1..=30).contains(&calls.len()), "{calls:#?}");
    assert!(!trace.contains("mbind") && !trace.contains("mempolicy"), "{trace}");
}
