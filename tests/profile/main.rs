//! The profiler, scopes, trace hooks and reports, under the global allocator. Their switches belong
//! to the whole process, so each test runs in one of its own.

mod advisor;
#[cfg(feature = "tracing")]
mod bridge;
mod budgets;
mod file;
mod formats;
mod growth;
mod hooks;
mod interrupted;
mod sampling;
#[cfg(feature = "json")]
mod saved;
mod scope_hooks;
mod scopes;
#[allow(dead_code)]
#[path = "../heap/support.rs"]
mod support;

use std::hint::black_box;

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

/// `total` bytes in blocks of `size`, which are not written. The caller's frame is the innermost.
#[inline(always)]
fn blocks(total: usize, size: usize) -> Vec<Vec<u8>> {
    let mut blocks = Vec::with_capacity(total / size);
    for _ in 0..total / size {
        blocks.push(black_box(Vec::with_capacity(size)));
    }
    blocks
}

/// Runs `work` while the heap is so far past its limit that even small requests fail.
fn with_a_full_heap(work: impl FnOnce()) {
    let _ballast = blocks(32 << 20, 32 << 20);
    let mut crumbs = Vec::with_capacity(1 << 20);
    nodalloc::set_limit(Some(nodalloc::Limit::Bytes(1 << 20)));
    for size in (8..=1024).rev().step_by(8) {
        while let mut crumb = Vec::<u8>::new()
            && crumb.try_reserve_exact(size).is_ok()
        {
            crumbs.push(crumb);
        }
    }
    work();
    nodalloc::set_limit(None);
}

#[track_caller]
fn assert_near(estimate: usize, truth: usize) {
    assert!(estimate.abs_diff(truth) <= truth / 10, "{estimate} is not within 10% of {truth}");
}

/// Runs a tool, and returns what it printed.
#[track_caller]
fn output_of(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
