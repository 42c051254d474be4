//! Real applications at work, on inputs generated from a fixed seed.

mod model;
mod search;

use rows::{Row, timed};

/// Every application row. The driver's `plan.rs` repeats the names.
pub static ROWS: &[Row] = &[
    Row::new("applications", "tantivy", || {
        let corpus = search::Corpus::generate();
        timed(|| corpus.index_and_search().unwrap())
    }),
    Row::new("applications", "candle", || timed(|| model::train_and_predict().unwrap())),
];
