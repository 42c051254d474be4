//! What one node costs. `scripts/test-numa` runs this in a guest that has one.

use std::alloc::{GlobalAlloc, Layout};

use crate::support::isolated_under;

#[test]
#[ignore = "needs scripts/test-numa"]
fn start_up_takes_few_system_calls_and_nothing_is_ever_bound() {
    static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
    let allocate = |size| {
        // SAFETY: the size is not zero.
        assert!(!unsafe { ALLOC.alloc(Layout::from_size_align(size, 8).unwrap()) }.is_null());
    };
    let trace = isolated_under(&["/usr/bin/strace", "-f"], &[], || {
        let mark = || _ = std::fs::exists("the mark");
        mark();
        allocate(64);
        mark();
        [4096, 1 << 20, 64 << 20].into_iter().for_each(allocate);
    });
    let Some(trace) = trace else { return };
    let is_mark = |line: &&str| line.contains("the mark");
    let calls = trace.lines().skip_while(|line| !is_mark(line)).skip(1);
    let calls: Vec<_> = calls.take_while(|line| !is_mark(line)).collect();
    eprintln!("start-up makes {} system calls", calls.len());
    assert!((1..=30).contains(&calls.len()), "{calls:#?}");
    assert!(!trace.contains("mbind") && !trace.contains("mempolicy"), "{trace}");
}
