//! Real libraries at work, on inputs generated from a fixed seed before the clock starts.
//!
//! The checksums cover the libraries' output. Nothing here is generic or inline, so this heavy code
//! is compiled once for all allocators.

mod json;
mod search;
mod service;
mod syntax;

use rows::Row;

/// Every real-library row. A workload's argument multiplies the size of its input.
pub static ROWS: &[Row] = &[
    Row::single_thread("libraries", "serde_json", || json::edit_documents(1)),
    Row::single_thread("libraries", "syn", || syntax::parse_and_print(1)),
    Row::single_thread("libraries", "regex", || search::compile_and_search(1)),
    Row::new("libraries", "tokio", || service::serve_requests(1)),
    Row::single_thread("libraries-10x", "serde_json-10x", || json::edit_documents(10)),
    Row::single_thread("libraries-10x", "syn-10x", || syntax::parse_and_print(10)),
    Row::single_thread("libraries-10x", "regex-10x", || search::compile_and_search(10)),
    Row::new("libraries-10x", "tokio-10x", || service::serve_requests(10)),
];
