//! Watching the heap: the profiler, trace hooks and reports.

pub mod profile;
pub mod report;
pub mod trace;
