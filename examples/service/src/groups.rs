//! Counting rows by key in an ordinary `HashMap`, which goes to disk whenever it may not grow.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nodalloc::Scope;

const PARTITIONS: u64 = 16;

pub struct Summary {
    pub groups: usize,
    /// The rows of the largest group.
    pub largest: u64,
    pub spills: usize,
}

struct Counts<'a> {
    table: HashMap<u64, u64>,
    query: &'a Scope,
}

impl Counts<'_> {
    /// Whether there is room for another key. Past the budget, this fails before memory is taken.
    fn make_room(&mut self) -> io::Result<()> {
        if self.table.len() < self.table.capacity() {
            return Ok(());
        }
        Ok(self.query.enforce(|| self.table.try_reserve(1))?)
    }

    fn add(&mut self, key: u64, rows: u64) {
        *self.table.entry(key).or_default() += rows;
    }

    fn spill(&mut self, partitions: &mut [BufWriter<File>]) -> io::Result<()> {
        self.table.drain().try_for_each(|(key, rows)| {
            let partition = &mut partitions[(key % PARTITIONS) as usize];
            partition.write_all([key, rows].map(u64::to_le_bytes).as_flattened())
        })
    }

    fn load(&mut self, partition: BufWriter<File>) -> io::Result<()> {
        let mut file = BufReader::new(partition.into_inner()?);
        file.rewind()?;
        while !file.fill_buf()?.is_empty() {
            let mut record = [[0; 8]; 2];
            file.read_exact(record.as_flattened_mut())?;
            let [key, rows] = record.map(u64::from_le_bytes);
            self.make_room()?;
            self.add(key, rows);
        }
        Ok(())
    }
}

/// Fails with `OutOfMemory` if even one partition does not fit the budget of `query`.
pub fn summarise(keys: impl Iterator<Item = u64>, query: &Scope) -> io::Result<Summary> {
    let _entered = query.enter();
    let files = (0..PARTITIONS).map(|_| tempfile::tempfile().map(BufWriter::new));
    let mut partitions = files.collect::<io::Result<Vec<_>>>()?;
    let mut counts = Counts { table: HashMap::new(), query };
    let mut summary = Summary { groups: 0, largest: 0, spills: 0 };
    // A hook runs on another thread, so it only leaves word. It promises nothing, because it is
    // also called after a refusal that a spill has already answered.
    let is_asked = Arc::new(AtomicBool::new(false));
    let ask = Arc::clone(&is_asked);
    let _hook = query.on_pressure(move |_| {
        ask.store(nodalloc::pressure(), Relaxed);
        0
    });
    for key in keys {
        if is_asked.load(Relaxed) && is_asked.swap(false, Relaxed) {
            counts.spill(&mut partitions)?;
            counts.table.shrink_to_fit();
            summary.spills += 1;
        }
        if counts.make_room().is_err() {
            counts.spill(&mut partitions)?;
            summary.spills += 1;
        }
        counts.add(key, 1);
    }
    counts.spill(&mut partitions)?;
    for partition in partitions {
        counts.load(partition)?;
        summary.groups += counts.table.len();
        summary.largest =
            counts.table.drain().map(|(_, rows)| rows).fold(summary.largest, u64::max);
    }
    Ok(summary)
}
