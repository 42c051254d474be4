//! The report as plain text. Users' names are printed as one line each.

use core::fmt::{self, Write};

use super::tables::{self, Table};
use crate::base::debug::OneLine;
use crate::observe::report::{Branch, Measure, Ranked, Snapshot, View, Views};
use crate::thread_cache::with_reentry_guard;

impl fmt::Display for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        with_reentry_guard(|| report(out, self))
    }
}

fn report(out: &mut dyn Write, snapshot: &Snapshot) -> fmt::Result {
    writeln!(out, "{}", OneLine(&tables::title(snapshot)))?;
    writeln!(out, "{}", tables::summary(snapshot))?;
    let advice = snapshot.advice();
    writeln!(out, "\n== Findings")?;
    for finding in &advice.findings {
        writeln!(out, "{}: {}", finding.problem, OneLine(&finding.evidence))?;
        writeln!(out, "  {}", finding.remedy)?;
    }
    if advice.findings.is_empty() {
        writeln!(out, "{}", tables::no_findings(snapshot))?;
    }
    advice.in_order(snapshot.byte_measure()).into_iter().try_for_each(|each| views(out, each))?;
    for hint in tables::hints(snapshot) {
        writeln!(out, "\n{hint}")?;
    }
    tables::all(snapshot).iter().try_for_each(|each| table(out, each))
}

fn views(out: &mut dyn Write, views: &Views) -> fmt::Result {
    writeln!(out, "\n== {}", views.measure.title())?;
    for (title, view) in [("Operation types", &views.operations), ("Scopes", &views.scopes)] {
        match view {
            View::Missing(advice) => writeln!(out, "{title}: none. {advice}")?,
            View::Ranked(ranking) => {
                writeln!(out, "{title}:")?;
                for each in ranking {
                    writeln!(out, "{}{}", figures(each, views.measure), OneLine(&each.name))?;
                }
            }
        }
    }
    match &views.code {
        View::Missing(advice) => writeln!(out, "Code: none. {advice}"),
        View::Ranked(tree) => {
            match tree.trunk.last() {
                Some(frame) => writeln!(out, "Code, below {}:", OneLine(&frame.name()))?,
                None => writeln!(out, "Code:")?,
            }
            branches(out, &tree.branches, views.measure, "")
        }
    }
}

fn figures(ranked: &Ranked, measure: Measure) -> String {
    format!("{:>4.0}% {:>10}  ", ranked.share * 100.0, measure.show(ranked.amount))
}

fn branches(out: &mut dyn Write, all: &[Branch], measure: Measure, indent: &str) -> fmt::Result {
    for branch in all {
        let figures = figures(&branch.rank, measure);
        let margin = " ".repeat(figures.chars().count());
        writeln!(out, "{figures}{indent}{}", OneLine(&branch.rank.name))?;
        writeln!(out, "{margin}{indent}  at {}", OneLine(&branch.place()))?;
        if let Some(route) = branch.route() {
            writeln!(out, "{margin}{indent}  via {}", OneLine(&route))?;
        }
        branches(out, &branch.branches, measure, &format!("{indent}|   "))?;
    }
    Ok(())
}

/// Figures are aligned to the right. The last column is text, so it needs no width.
pub(super) fn table(out: &mut dyn Write, table: &Table) -> fmt::Result {
    writeln!(out, "\n== {}", table.title)?;
    let headings: Vec<_> = table.headings.iter().map(|&heading| heading.to_owned()).collect();
    let rows = || [&headings].into_iter().chain(&table.rows);
    let width = |column: usize| rows().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..headings.len()).map(width).collect();
    for (text, figures) in rows().filter_map(|row| row.split_last()) {
        for (figure, width) in figures.iter().zip(&widths) {
            write!(out, "{figure:>width$}  ")?;
        }
        writeln!(out, "{}", OneLine(text))?;
    }
    Ok(())
}
