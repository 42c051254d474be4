//! The report as one page. `maud` escapes every name, and the page's policy forbids scripts
//! and requests.

use std::io;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::tables::{self, Table};
use super::{charts, flame};
use crate::observe::report::{Branch, Measure, Ranked, Snapshot, View, Views};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub(super) fn page(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    page.into_string()
}

pub(super) fn render(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let advice = snapshot.advice();
    let all_views = advice.in_order(snapshot.byte_measure());
    let body = html! {
        p.quiet { (tables::summary(snapshot)) }
        @for finding in &advice.findings {
            .finding {
                strong { (finding.problem) ": " } (finding.evidence)
                p { (finding.remedy) }
            }
        }
        @if advice.findings.is_empty() { p.healthy { (tables::no_findings(snapshot)) } }
        .columns { @for each in &all_views { (views(each)) } }
        @for hint in tables::hints(snapshot) { p.quiet { (hint) } }
        section { h2 { "Memory over time" } (charts::history(&snapshot.history)) }
        section { h2 { "Memory maps" } (charts::maps(&snapshot.maps)) }
        section {
            h2 { "Flame graph" }
            @match (&all_views[0].code, &snapshot.profile) {
                (View::Missing(advice), _) => p.quiet { (advice) },
                (_, profile) => @if let Some(profile) = profile {
                    (flame::graph(profile, all_views[0].measure))
                },
            }
        }
        @for each in tables::all(snapshot) { (table(&each, &[])) }
    };
    Ok(page(&tables::title(snapshot), &body).into_bytes())
}

fn views(views: &Views) -> Markup {
    html! {
        section {
            h2 { (views.measure.title()) }
            @for (title, view) in [("Operation types", &views.operations), ("Scopes", &views.scopes)] {
                h3 { (title) }
                @match view {
                    View::Missing(advice) => p.quiet { (advice) },
                    View::Ranked(ranking) => @for each in ranking { (bar(each, views.measure)) },
                }
            }
            @match &views.code {
                View::Missing(advice) => { h3 { "Code" } p.quiet { (advice) } },
                View::Ranked(tree) => {
                    h3 { "Code" @if let Some(frame) = tree.trunk.last() { ", below " (frame.name()) } }
                    (branches(&tree.branches, views.measure))
                },
            }
        }
    }
}

fn bar(ranked: &Ranked, measure: Measure) -> Markup {
    let percent = format!("{:.0}%", ranked.share * 100.0);
    html! {
        .bar style={ "--share:" (percent) } {
            span { (ranked.name) } span { (measure.show(ranked.amount)) } b { (percent) }
        }
    }
}

fn branches(all: &[Branch], measure: Measure) -> Markup {
    html! {
        @for branch in all {
            (bar(&branch.rank, measure))
            .place { (branch.place()) @if let Some(route) = branch.route() { ", via " (route) } }
            .below { (branches(&branch.branches, measure)) }
        }
    }
}

/// `shares` has a bar for each of the first rows, from -1 to 1.
pub(super) fn table(table: &Table, shares: &[f64]) -> Markup {
    html! {
        section.wide {
            h2 { (table.title) }
            table {
                tr { @for heading in table.headings { th { (heading) } } }
                @for (at, row) in table.rows.iter().enumerate() {
                    @let share = shares.get(at);
                    @let style = share.map(|it| format!("--share:{:.1}%", it.abs() * 100.0));
                    tr.shrunk[share.is_some_and(|&it| it < 0.0)] style=[style] { @for cell in row { td { (cell) } } }
                }
            }
        }
    }
}
