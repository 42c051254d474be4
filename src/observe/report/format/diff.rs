//! A [`Diff`] as text and as a page.

use core::fmt;
use std::io::{self, ErrorKind, Write};

use super::tables::{MOST_ROWS, Table};
use super::{Format, text};
use crate::base::debug::OneLine;
use crate::base::units::Bytes;
use crate::observe::report::{Change, Diff};

/// How many of those that shrank are shown after those that grew.
const MOST_SHRUNK: usize = 5;

impl Diff {
    /// Writes this as [`Format::Text`] or [`Format::Html`].
    ///
    /// # Errors
    /// Those of `out`, and `Unsupported` for another format or one that is not compiled in.
    pub fn write(&self, mut out: impl Write, format: Format) -> io::Result<()> {
        let problem = match format {
            Format::Text => return out.write_all(self.to_string().as_bytes()),
            #[cfg(feature = "html")]
            Format::Html => return out.write_all(self.page().as_bytes()),
            #[cfg(not(feature = "html"))]
            Format::Html => "this format needs nodalloc's feature `html`",
            _ => "a diff is written as .txt or .html",
        };
        Err(io::Error::new(ErrorKind::Unsupported, problem))
    }

    fn title(&self) -> String {
        let [old, new] =
            self.processes.each_ref().map(|(name, id)| format!("{name}, process {id}"));
        let later = self.elapsed.map(|time| format!(", over {}", super::tables::duration(time)));
        let who = if old == new { format!("in {new}") } else { format!("from {old} to {new}") };
        format!("What grew {who}{}", later.unwrap_or_default())
    }

    fn notes(&self) -> Vec<String> {
        let lacking = |which| {
            format!("{which} no stacks, so code is not ranked. Set NODALLOC_PROFILE=1 to get them.")
        };
        let stacks = match self.intervals {
            [None, None] => lacking("The reports have"),
            [None, _] => lacking("The old report has"),
            [_, None] => lacking("The new report has"),
            [Some(old), Some(new)] => {
                let (interval, example) = (old.max(new), old.max(new).saturating_mul(64));
                let [interval, example, error] = [interval, example, example / 8].map(Bytes);
                format!(
                    "Code is sampled once per {interval} allocated, so a figure of {example} is \
                     typically off by {error}, and smaller ones by a larger share."
                )
            }
        };
        let has_grown = self.scopes.iter().chain(&self.code).any(|change| change.growth() > 0);
        let nothing = (!has_grown).then(|| "No scope or code was seen to grow.".to_owned());
        nothing.into_iter().chain([stacks]).collect()
    }

    /// Each table that has rows, with the changes that they show.
    fn tables(&self) -> Vec<(Table, Vec<&Change>)> {
        fn ends(changes: &[Change]) -> Vec<&Change> {
            let (grown, shrunk) = changes.split_at(changes.partition_point(|it| it.growth() > 0));
            let shrunk = &shrunk[shrunk.len().saturating_sub(MOST_SHRUNK)..];
            grown.iter().take(MOST_ROWS).chain(shrunk).collect()
        }
        let table = |title, headings, changes: Vec<_>| {
            (Table { title, headings, rows: changes.iter().copied().map(row).collect() }, changes)
        };
        let mut tables = vec![
            table("Heap", &["change", "before", "after", "memory"], self.heap.iter().collect()),
            table("By scope", &["change", "before", "after", "scope"], ends(&self.scopes)),
            table("By code", &["change", "before", "after", "function"], ends(&self.code)),
            table("By arena", &["change", "before", "after", "arena"], ends(&self.arenas)),
        ];
        tables.retain(|(table, _)| !table.rows.is_empty());
        tables
    }

    #[cfg(feature = "html")]
    fn page(&self) -> String {
        let body = maud::html! {
            @for note in self.notes() { p.quiet { (note) } }
            @for (table, changes) in self.tables() {
                @let largest = changes.iter().map(|it| it.growth().unsigned_abs()).max().unwrap_or(0);
                @let share = |it: &&Change| it.growth() as f64 / largest.max(1) as f64;
                (super::html::table(&table, &changes.iter().map(share).collect::<Vec<_>>()))
            }
        };
        super::html::page(&self.title(), &body)
    }
}

fn row(change: &Change) -> Vec<String> {
    let sign = ["-", "", "+"][(change.growth().signum() + 1) as usize];
    vec![
        format!("{sign}{}", Bytes(change.after.abs_diff(change.before))),
        Bytes(change.before).to_string(),
        Bytes(change.after).to_string(),
        super::tables::holder_name(&change.name, change.place.as_deref(), change.via.as_deref()),
    ]
}

impl fmt::Display for Diff {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", OneLine(&self.title()))?;
        self.notes().iter().try_for_each(|note| writeln!(out, "{note}"))?;
        self.tables().iter().try_for_each(|(table, _)| text::table(out, table))
    }
}
