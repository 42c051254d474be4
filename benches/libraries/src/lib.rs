//! Real libraries at work, on inputs generated from a fixed seed before the clock starts.
//!
//! The checksums cover the libraries' output. Nothing here is generic or inline, so this heavy code
//! is compiled once for all allocators.

mod json;
mod search;
mod service;
mod syntax;

use fastrand::Rng;
use rows::Row;

/// Every real-library row.
pub static ROWS: &[Row] = &[
    Row::new("libraries", "serde_json", json::edit_documents),
    Row::new("libraries", "syn", syntax::parse_and_print),
    Row::new("libraries", "regex", search::compile_and_search),
    Row::new("libraries", "tokio", service::serve_requests),
];

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(3..12)).map(|_| rng.lowercase()).collect()
}

fn sentence(rng: &mut Rng) -> String {
    let words: Vec<_> = (0..rng.usize(1..12)).map(|_| word(rng)).collect();
    words.join(" ")
}
