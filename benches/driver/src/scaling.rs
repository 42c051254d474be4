//! Runs copies of single-thread rows on 1, 2, 4 ... threads, and prints how their throughput grows.

use std::{fs, iter, thread};

use anyhow::{Context, Result};

use crate::build::benches;
use crate::contender::{Allocator, Contender};
use crate::measure::{self, Line, PEAK, TIME};
use crate::options::Options;
use crate::plan::{Job, Section};
use crate::scaling_chart;
use crate::table::{Markdown, number, times};

/// One row's results on a number of threads.
pub struct Step {
    pub threads: usize,
    pub line: Line,
}

impl Step {
    /// Copies of the row that a column finishes in a millisecond.
    pub fn throughput(&self, column: usize) -> Option<f64> {
        Some(self.threads as f64 / self.line.cells[column].median(TIME)?)
    }
}

/// One row's steps, from one thread upwards.
pub struct Curve<'a> {
    pub section: &'a Section,
    pub steps: Vec<Step>,
}

/// Prints a table for each section, draws the chart, and returns what went wrong.
pub fn run(sections: &[Section], options: &Options) -> Result<Vec<String>> {
    let (mut curves, mut faults) = (Vec::new(), Vec::new());
    for section in sections {
        let table = start_table(section);
        for job in &section.jobs {
            let mut curve = Curve { section, steps: Vec::new() };
            for threads in thread_counts()? {
                if !curve.fits_in_memory(threads)? {
                    eprintln!(
                        "{} stops short of {threads} threads: too little memory",
                        job.row.name
                    );
                    break;
                }
                let launches = job.launches.iter().map(|one| one.on_threads(threads)).collect();
                let copies = Job { row: job.row.clone(), launches };
                let line = measure::interleaved(&copies, section, options.timeout())?;
                faults.extend(line.faults(section));
                curve.steps.push(Step { threads, line });
                table.print(&curve.last_step_as_cells());
            }
            curves.push(curve);
        }
    }
    let path = options.chart.clone().unwrap_or_else(|| benches().join("target/scaling.svg"));
    scaling_chart::draw(&path, &curves)?;
    println!("\nThe chart is in {}.", path.display());
    Ok(faults)
}

/// The powers of two below the number of CPUs, then that number.
fn thread_counts() -> Result<impl Iterator<Item = usize>> {
    let cpus = thread::available_parallelism()?.get();
    Ok(iter::successors(Some(1), move |&last| (last < cpus).then(|| cpus.min(2 * last))))
}

fn available_mib() -> Result<f64> {
    let meminfo = fs::read_to_string("/proc/meminfo")?;
    let field = meminfo.split_once("MemAvailable:").map(|(_, rest)| rest.split_whitespace());
    let kib =
        field.and_then(|mut words| words.next()).context("no MemAvailable in /proc/meminfo")?;
    Ok(kib.parse::<f64>()? / 1024.0)
}

fn start_table(section: &Section) -> Markdown {
    println!("\n### Scaling: {}\n", section.title());
    println!("Throughput over that of one thread (milliseconds); median of {}.\n", section.rounds);
    let mut header = vec!["row".to_owned(), "threads".into()];
    header.extend(section.contenders.iter().map(Contender::label));
    header.extend(["best peer", "speed over it"].map(String::from));
    Markdown::start(17, 12, &header)
}

impl Curve<'_> {
    /// Whether the hungriest column would take at most half of the available memory.
    fn fits_in_memory(&self, threads: usize) -> Result<bool> {
        let Some(last) = self.steps.last() else {
            return Ok(true);
        };
        let peak = last.line.cells.iter().filter_map(|cell| cell.median(PEAK)).fold(0.0, f64::max);
        Ok(peak / last.threads as f64 * threads as f64 <= available_mib()? / 2.0)
    }

    fn last_step_as_cells(&self) -> Vec<String> {
        let (first, last) = (&self.steps[0], &self.steps[self.steps.len() - 1]);
        let (line, contenders) = (&last.line, &self.section.contenders);
        let figures = |column: usize| {
            let growth = last.throughput(column)? / first.throughput(column)?;
            Some(format!("{growth:.2}x ({})", number(line.cells[column].median(TIME)?)))
        };
        let failure = |column: usize| line.cells[column].failure.unwrap_or("-").into();
        let mut cells = vec![line.row.name.clone(), last.threads.to_string()];
        cells.extend((0..contenders.len()).map(|c| figures(c).unwrap_or_else(|| failure(c))));
        let best = line.best_peer(self.section, TIME);
        cells.push(best.map_or("-".into(), |best| contenders[best].label()));
        cells.push(times(line.ratio(TIME, best, self.section.column(Allocator::Nodalloc))));
        cells
    }
}
