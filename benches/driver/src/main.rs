//! Builds the workloads on each allocator, runs them interleaved, and prints Markdown tables.

mod build;
mod chart;
mod contender;
mod launch;
mod measure;
mod options;
mod peers;
mod plan;
mod scaling;
mod scaling_chart;
mod summary;
mod table;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::build::Builder;
use crate::measure::Line;
use crate::options::{Options, Via};
use crate::plan::{Kind, Section};
use crate::table::Table;

fn main() -> ExitCode {
    let Err(error) = benchmark(Options::parse().expand_shorthands()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn benchmark(options: Options) -> Result<()> {
    let mut builder = Builder::new(!options.no_build);
    let rows = plan::selected_rows(&options, &mut builder)?;
    if options.list {
        for row in &rows {
            println!("{:13} {}", row.group, row.name);
        }
        return Ok(());
    }
    // Everything is built before anything is timed.
    let sections = plan::sections(&options, &rows, &mut builder)?;
    ensure!(!sections.is_empty(), "none of these rows runs that way");
    if options.build_only {
        return Ok(());
    }

    let faults = if options.scaling {
        scaling::run(&sections, &options)?
    } else {
        compare(&sections, &options)?
    };
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    println!("\nEvery run that finished gave its row's checksum.");
    Ok(())
}

/// Prints each section's table and means, and returns what went wrong.
fn compare(sections: &[Section], options: &Options) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for section in sections {
        let lines = run(section, options)?;
        faults.extend(lines.iter().flat_map(|line| line.faults(section)));
        if matches!(section.kind, Kind::Timed | Kind::Programs) {
            summary::print(section, &lines);
            if let (Some(path), Via::Exe) = (&options.chart, section.via) {
                chart::draw(path, section, &lines)?;
            }
        }
    }
    Ok(faults)
}

/// Prints each row as soon as it is measured, so that an interrupted run still shows something.
fn run(section: &Section, options: &Options) -> Result<Vec<Line>> {
    let table = Table::start(section);
    let measure_and_print = |job| {
        let line = measure::interleaved(job, section, options.timeout())?;
        table.print(&line);
        Ok(line)
    };
    section.jobs.iter().map(measure_and_print).collect()
}
