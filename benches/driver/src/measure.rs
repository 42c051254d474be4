//! Runs one row on every contender, each time in a fresh process, and keeps the medians.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use wait_timeout::ChildExt;

use crate::launch::Launch;
use crate::plan::{Job, Row, Section};

pub const TIME: &str = "ms";
pub const PEAK: &str = "peak MiB";
/// The exit status of `scripts/numa-vm` when it gives up.
const GUEST_TIMED_OUT: i32 = 124;

/// One contender's runs of one row.
#[derive(Default)]
pub struct Cell {
    /// "crashed" or "hung", after which the contender is not run on this row again.
    pub failure: Option<&'static str>,
    checksums: BTreeSet<String>,
    samples: Vec<(String, f64)>,
}

impl Cell {
    pub fn median(&self, label: &str) -> Option<f64> {
        let samples = self.samples.iter().filter(|(name, _)| name == label);
        let mut values: Vec<_> = samples.map(|&(_, value)| value).collect();
        values.sort_by(f64::total_cmp);
        let (low, high) = (values.len().checked_sub(1)? / 2, values.len() / 2);
        Some((values[low] + values[high]) / 2.0)
    }

    fn run(&mut self, launch: &Launch, timeout: Duration) -> Result<()> {
        let (mut command, timeout) = launch.command(timeout);
        let child = command.stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {command:?}"))?;
        let failure = match child.wait_timeout(timeout)? {
            Some(status) if status.success() => None,
            Some(status) if status.code() == Some(GUEST_TIMED_OUT) => Some("hung"),
            Some(_) => Some("crashed"),
            None => child.kill().map(|()| Some("hung"))?,
        };
        let output = child.wait_with_output()?;
        if let Some(failure) = failure {
            eprintln!("{failure} ({}): {command:?}", output.status);
            self.failure = Some(failure);
            self.samples.clear();
            return Ok(());
        }
        self.record(&String::from_utf8(output.stdout)?)
            .with_context(|| format!("unexpected output from {command:?}"))
    }

    fn record(&mut self, output: &str) -> Result<()> {
        let mut lines = output.lines();
        let checksum = lines.next().and_then(|line| line.strip_prefix("checksum\t"));
        self.checksums.insert(checksum.context("no checksum")?.into());
        for line in lines {
            let (label, value) = line.split_once('\t').context("no figure")?;
            self.samples.push((label.into(), value.parse()?));
        }
        Ok(())
    }
}

/// One row's results, a cell for each contender.
pub struct Line {
    pub row: Row,
    pub cells: Vec<Cell>,
}

/// Writes and frees the huge pages that the next process will get. A virtual machine hands free
/// memory back to its host within seconds, and whoever touches it next pays many times a fault's cost.
fn warm_pages() -> Result<()> {
    const BYTES: usize = 320 << 20;
    let mut pages = memmap2::MmapMut::map_anon(BYTES)?;
    // A kernel without huge pages refuses, and has nothing to warm.
    if pages.advise(memmap2::Advice::HugePage).is_ok() {
        (0..BYTES).step_by(2 << 20).for_each(|offset| pages[offset] = 1);
    }
    Ok(())
}

/// Each round runs every contender once and starts one further along, so that drift in the machine
/// and the state that a run leaves behind fall on all alike.
pub fn interleaved(job: &Job, section: &Section, timeout: Duration) -> Result<Line> {
    let cells = job.launches.iter().map(|_| Cell::default()).collect();
    let mut line = Line { row: job.row.clone(), cells };
    for round in 0..section.rounds {
        for turn in 0..line.cells.len() {
            let column = (round + turn) % line.cells.len();
            if line.cells[column].failure.is_none() && !line.is_far_behind(section, column) {
                warm_pages()?;
                line.cells[column].run(&job.launches[column], timeout)?;
            }
        }
    }
    Ok(line)
}

impl Line {
    /// The labels of this row's figures, in the order that it printed them.
    pub fn labels(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let samples = self.cells.iter().flat_map(|cell| &cell.samples);
        let labels = samples.map(|(label, _)| label.as_str());
        labels.filter(|label| seen.insert(*label)).collect()
    }

    /// The column of the peer with the lowest figure.
    pub fn best_peer(&self, section: &Section, label: &str) -> Option<usize> {
        let peers = (0..self.cells.len()).filter(|&column| section.contenders[column].is_peer());
        let figures = peers.filter_map(|column| Some((column, self.cells[column].median(label)?)));
        Some(figures.min_by(|a, b| a.1.total_cmp(&b.1))?.0)
    }

    /// Whether a peer is so slow that more runs of it would take much time and decide nothing.
    fn is_far_behind(&self, section: &Section, column: usize) -> bool {
        let over_best = self.ratio(TIME, Some(column), self.best_peer(section, TIME));
        section.contenders[column].is_peer()
            && over_best > Some(5.0)
            && self.cells[column].median(TIME) > Some(300.0)
    }

    /// One column's figure over another's.
    pub fn ratio(&self, label: &str, over: Option<usize>, under: Option<usize>) -> Option<f64> {
        let ratio = self.cells[over?].median(label)? / self.cells[under?].median(label)?;
        ratio.is_finite().then_some(ratio)
    }

    /// What makes the whole benchmark fail: nodalloc not finishing, or any two outputs differing.
    pub fn faults(&self, section: &Section) -> Vec<String> {
        let place = format!("{}, row {}", section.title(), self.row.name);
        let columns = || section.contenders.iter().zip(&self.cells);
        let mut faults: Vec<_> = columns()
            .filter(|(contender, _)| !contender.is_peer())
            .filter_map(|(ours, cell)| Some(format!("{place}: {} {}", ours.label(), cell.failure?)))
            .collect();
        let distinct: BTreeSet<_> = self.cells.iter().flat_map(|c| &c.checksums).collect();
        if distinct.len() > 1 {
            let each = columns().map(|(c, cell)| format!("{} {:?}", c.label(), cell.checksums));
            let each = each.collect::<Vec<_>>().join(", ");
            faults.push(format!("{place}: the checksums differ: {each}"));
        }
        faults
    }
}
