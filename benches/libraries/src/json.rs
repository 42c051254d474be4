//! serde_json: documents are parsed into trees, edited and written out again.

use fastrand::Rng;
use rows::{Checksum, Outcome, sentence, timed, word};
use serde_json::{Value, json};

pub fn order(rng: &mut Rng) -> Value {
    let items: Vec<_> = (0..rng.usize(1..6))
        .map(|_| json!({ "sku": word(rng), "count": rng.u8(1..9), "tags": [word(rng), word(rng)] }))
        .collect();
    json!({
        "id": rng.u32(..),
        "customer": { "name": word(rng), "address": sentence(rng), "verified": rng.bool() },
        "note": sentence(rng),
        "items": items,
    })
}

pub fn edit_documents(scale: usize) -> Outcome {
    let mut rng = Rng::with_seed(1);
    let documents = [10, 100, 1000, 3000]
        .map(|orders| Value::from_iter((0..scale * orders).map(|_| order(&mut rng))).to_string());
    timed(|| {
        let mut sum = Checksum::default();
        for text in documents.iter().cycle().take(20) {
            let mut orders: Vec<Value> = serde_json::from_str(text).unwrap();
            for order in &mut orders {
                order["billing"] = order["customer"].clone();
            }
            sum.add_hash(serde_json::to_string(&orders).unwrap());
        }
        sum
    })
}
