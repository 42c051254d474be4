//! The BFC arena, the pool and their parts, through the public API.

mod bfc;
mod collections;
mod concurrency;
mod conformance;
mod fakes;
mod handles;
mod model;
mod pages;
mod pool;
mod sources;
mod tracking;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
