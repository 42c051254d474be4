//! What surrounds a program: system call filters, checking tools, a crowded CPU and a broken stderr.

mod checkers;
mod diagnostics;
mod filters;
mod seccomp;
#[allow(dead_code)]
#[path = "../heap/support.rs"]
mod support;
mod threads;

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
