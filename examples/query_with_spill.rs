//! Finds the most frequent keys of a stream under a memory budget. Whenever the table cannot grow,
//! it is spilled to partition files, which are then merged one at a time.
//!
//! `cargo run --release --example query_with_spill`

use std::error::Error;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use nodalloc::{Bfc, Bytes};

const ROWS: u64 = 2_000_000;
const BUDGET: usize = 2 << 20;
const PARTITIONS: u64 = 32;

type Counts<'a> = hashbrown::HashMap<u64, u64, hashbrown::DefaultHashBuilder, &'a Bfc>;

/// Skewed keys: a few are common, and most are rare.
fn keys() -> impl Iterator<Item = u64> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..ROWS).map(move |_| (random.f64().powi(3) * 1e6) as u64)
}

fn spill(counts: &mut Counts<'_>, partitions: &mut [BufWriter<File>]) -> io::Result<()> {
    counts.drain().try_for_each(|(key, count)| {
        let partition = &mut partitions[(key % PARTITIONS) as usize];
        partition.write_all([key, count].map(u64::to_le_bytes).as_flattened())
    })
}

fn merge<'a>(partition: BufWriter<File>, arena: &'a Bfc) -> Result<Counts<'a>, Box<dyn Error>> {
    let mut file = BufReader::new(partition.into_inner()?);
    file.rewind()?;
    let mut counts = Counts::new_in(arena);
    while !file.fill_buf()?.is_empty() {
        let mut record = [[0; 8]; 2];
        file.read_exact(record.as_flattened_mut())?;
        let [key, count] = record.map(u64::from_le_bytes);
        counts
            .try_reserve(1)
            .map_err(|_| format!("a partition is too large\n{}", arena.inventory()))?;
        *counts.entry(key).or_default() += count;
    }
    Ok(counts)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arena = Bfc::builder().name("group-by").limit(BUDGET).build()?;
    let files = (0..PARTITIONS).map(|_| tempfile::tempfile().map(BufWriter::new));
    let mut partitions = files.collect::<io::Result<Vec<_>>>()?;

    let (mut counts, mut spills) = (Counts::new_in(&arena), 0);
    for key in keys() {
        if counts.try_reserve(1).is_err() {
            if spills == 0 {
                println!("The table cannot grow:\n{}", arena.inventory());
            }
            spill(&mut counts, &mut partitions)?;
            spills += 1;
        }
        *counts.entry(key).or_default() += 1;
    }
    spill(&mut counts, &mut partitions)?;
    drop(counts);

    let (mut top, mut groups, mut rows) = (Vec::new(), 0, 0);
    for partition in partitions {
        let counts = merge(partition, &arena)?;
        groups += counts.len();
        rows += counts.values().sum::<u64>();
        top.extend(counts.into_iter().map(|(key, count)| (count, key)));
        top.sort_unstable_by(|a, b| b.cmp(a));
        top.truncate(3);
    }
    assert_eq!(rows, ROWS);

    let peak = Bytes(arena.stats().peak_in_use);
    println!("{rows} rows, {groups} groups, {spills} spills; peak {peak} of {}", Bytes(BUDGET));
    top.iter().for_each(|(count, key)| println!("key {key}: {count} rows"));
    Ok(())
}
