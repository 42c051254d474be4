//! The BFC arena, the pool and their parts, through the public API.

mod bfc;
mod collections;
mod concurrency;
mod conformance;
mod counting;
mod fakes;
mod handles;
mod model;
mod nested;
mod outside;
mod pages;
mod pool;
mod sources;
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(any(nodalloc_portable, miri))))]
#[allow(dead_code)]
#[path = "../heap/support.rs"]
mod support;
mod tracking;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
