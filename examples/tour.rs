//! Builds a word index on several threads, and shows what the allocator decided and holds.

use std::collections::{BTreeMap, HashMap};
use std::thread;
use std::time::{Duration, Instant};

use nodalloc::Bytes;
use nodalloc::debug::{self, Event};

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

const DOCUMENTS: u64 = 100_000;

type Index = HashMap<String, Vec<u64>>;

/// Made-up text, in which a few words are common and most are rare.
fn document(number: u64) -> String {
    let word = |position: u64| {
        let hash = (number << 8 | position).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23);
        format!("w{}", (hash >> 8) % (2 << (hash % 20)))
    };
    (0..40).map(word).collect::<Vec<_>>().join(" ")
}

fn index_of(documents: impl Iterator<Item = u64>) -> Index {
    let mut index = Index::new();
    for number in documents {
        for word in document(number).split(' ') {
            index.entry(word.to_owned()).or_default().push(number);
        }
    }
    index
}

fn show_memory(when: &str) {
    println!("\n{when}:");
    for node in nodalloc::stats().nodes {
        let memory = node.memory;
        let [in_use, cached, resident] = [memory.in_use, memory.cached, memory.resident].map(Bytes);
        let (number, backend) = (node.node.unwrap_or_default(), node.backend);
        println!(
            "  node {number} ({backend}): {in_use} in use, {cached} cached, {resident} resident"
        );
    }
}

fn main() {
    println!("Decisions at start-up (NODALLOC_LOG=1 prints these from any program):");
    for record in debug::events() {
        if matches!(
            record.event,
            Event::Asked { .. } | Event::Chosen { .. } | Event::Fallback { .. }
        ) {
            println!("  {}", record.event);
        }
    }

    let started = Instant::now();
    let threads = thread::available_parallelism().map_or(4, |cpus| cpus.get().max(4));
    let shard = |first| move || index_of((first as u64..DOCUMENTS).step_by(threads));
    let workers: Vec<_> = (0..threads).map(shard).map(thread::spawn).collect();
    let mut index = BTreeMap::<String, Vec<u64>>::new();
    for worker in workers {
        for (word, documents) in worker.join().expect("a worker panicked") {
            index.entry(word).or_default().extend(documents);
        }
    }
    let (words, took) = (index.len(), started.elapsed());
    show_memory(&format!(
        "{threads} threads found {words} words in {DOCUMENTS} documents in {took:.0?}"
    ));

    drop(index);
    show_memory("Just after dropping the index");

    thread::sleep(Duration::from_secs(3));
    show_memory("Three seconds later, with no call to the allocator");
}
