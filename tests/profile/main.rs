//! The profiler, scopes, trace hooks and reports, under the global allocator. Their switches belong
//! to the whole process, so each test runs in one of its own.

mod advisor;
mod file;
mod formats;
mod hooks;
mod sampling;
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
