//! Prints a section as a Markdown table, padded so that it also reads well in a terminal.

use crate::contender::{Allocator, Contender};
use crate::measure::{Cell, Line, PEAK, TIME};
use crate::options::Via;
use crate::plan::{Kind, Section};

/// Column widths, fixed by the header so that lines can be printed one by one.
pub struct Markdown(Vec<usize>);

impl Markdown {
    pub fn start(first_width: usize, other_width: usize, header: &[String]) -> Self {
        let mut widths: Vec<_> = header.iter().map(|h| h.len().max(other_width)).collect();
        widths[0] = first_width;
        let rule = |&width: &usize| "-".repeat(width - 1) + ":";
        let mut rules: Vec<_> = widths.iter().map(rule).collect();
        rules[0] = "-".repeat(first_width);
        let table = Self(widths);
        table.print(header);
        table.print(&rules);
        table
    }

    pub fn print(&self, cells: &[String]) {
        print!("| {:1$} |", cells[0], self.0[0]);
        for (cell, width) in cells.iter().zip(&self.0).skip(1) {
            print!(" {} |", format_args!("{:>width$}", cell.replace('|', "\\|")));
        }
        println!();
    }
}

pub fn times(ratio: Option<f64>) -> String {
    ratio.map_or("-".into(), |ratio| format!("{ratio:.2}x"))
}

pub fn number(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

pub struct Table<'a> {
    section: &'a Section,
    markdown: Markdown,
    has_peers: bool,
}

impl<'a> Table<'a> {
    pub fn start(section: &'a Section) -> Self {
        let (legend, ratio, first_width, other_width) = match section.kind {
            Kind::Timed | Kind::Programs => {
                ("Milliseconds (peak resident MiB)", "speed over it", 17, 11)
            }
            Kind::Memory | Kind::Numa => ("Lower is better", "ours over it", 31, 8),
            Kind::Locks => ("Per million calls of the allocator (in all)", "", 17, 18),
        };
        let (title, rounds) = (section.title(), section.rounds);
        println!("\n### {title}\n\n{legend}; median of {rounds}.\n");
        let has_peers = section.contenders.iter().any(Contender::is_peer);
        let mut header = vec!["row".to_owned()];
        header.extend(section.contenders.iter().map(Contender::label));
        if has_peers {
            header.extend(["best peer", ratio].map(String::from));
            header.extend((section.kind == Kind::Programs).then(|| "peak over its".into()));
        }
        Self { section, markdown: Markdown::start(first_width, other_width, &header), has_peers }
    }

    pub fn print(&self, line: &Line) {
        let name = &line.row.name;
        match self.section.kind {
            Kind::Timed | Kind::Programs => self.print_figure(line, name, TIME, |cell| {
                let (time, peak) = (cell.median(TIME)?, cell.median(PEAK)?);
                Some(format!("{} ({peak:.0})", number(time)))
            }),
            Kind::Locks => self.print_figure(line, name, "locks", |cell| {
                let (locks, calls) = (cell.median("locks")?, cell.median("calls")?);
                Some(format!("{} ({locks})", number(1e6 * locks / calls)))
            }),
            Kind::Memory | Kind::Numa => {
                // The guest's clock says nothing about a real machine.
                let is_valid =
                    |label: &&str| self.section.via != Via::Guest || label.ends_with("MiB");
                for label in line.labels().into_iter().filter(is_valid) {
                    let text = |cell: &Cell| cell.median(label).map(number);
                    self.print_figure(line, &format!("{name}, {label}"), label, text);
                }
            }
        }
    }

    fn print_figure(
        &self,
        line: &Line,
        name: &str,
        label: &str,
        text: impl Fn(&Cell) -> Option<String>,
    ) {
        let text = |cell: &Cell| text(cell).unwrap_or_else(|| cell.failure.unwrap_or("-").into());
        let mut cells = vec![name.to_owned()];
        cells.extend(line.cells.iter().map(text));
        if self.has_peers {
            let ours = self.section.column(Allocator::Nodalloc);
            let best = line.best_peer(self.section, label);
            cells.push(best.map_or("-".into(), |best| self.section.contenders[best].label()));
            cells.push(times(match self.section.kind {
                Kind::Timed | Kind::Programs => line.ratio(label, best, ours),
                _ => line.ratio(label, ours, best),
            }));
            if self.section.kind == Kind::Programs {
                cells.push(times(line.ratio(PEAK, ours, best)));
            }
        }
        self.markdown.print(&cells);
    }
}
