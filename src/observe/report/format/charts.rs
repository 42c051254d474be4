//! The page's pictures: memory over time, and memory maps.

use maud::{Markup, html};

use super::tables::{duration, node_name};
use crate::base::units::Bytes;
use crate::observe::profile::Point;
use crate::observe::report::NodeMap;
use crate::toolkit::backend::{Span, SpanState};

fn legend(entries: &[(&str, String)]) -> Markup {
    html! { p.legend { @for (class, text) in entries { span { i.(class) {} (text) } } } }
}

pub(super) fn history(points: &[Point]) -> Markup {
    const LEFT: f64 = 70.0;
    const RIGHT: f64 = 1190.0;
    const BOTTOM: f64 = 150.0;
    const HEIGHT: f64 = 140.0;
    let [first, .., last] = points else {
        return html! { p.quiet { "Set NODALLOC_PROFILE=1, or call nodalloc::profile::start()." } };
    };
    let length = last.time.saturating_sub(first.time);
    let highest = points.iter().map(|point| point.held).max().unwrap_or(0);
    // Four grid lines at round numbers.
    let unit = (highest / 16).next_power_of_two();
    let grid = highest.div_ceil(4).next_multiple_of(unit).max(1);
    let y = |bytes: usize| BOTTOM - HEIGHT * bytes as f64 / (4 * grid) as f64;
    let x = |share: f64| LEFT + (RIGHT - LEFT) * share;
    // The heap changes size on slow paths, where points are taken, so each holds until the next.
    let area = |bytes: fn(&Point) -> usize| {
        let steps = points.iter().map(|point| {
            let share = point.time.saturating_sub(first.time).div_duration_f64(length);
            format!("H{:.1}V{:.1}", x(share.min(1.0)), y(bytes(point)))
        });
        format!("M{LEFT},{BOTTOM}{}V{BOTTOM}Z", steps.collect::<String>())
    };
    html! {
        svg viewBox="0 0 1200 172" role="img" aria-label="Bytes in use and resident over time" {
            @for line in 0..=4 {
                @let (level, share) = (y(line * grid), line as f64 / 4.0);
                line x1=(LEFT) x2=(RIGHT) y1=(level) y2=(level) {}
                text x=(LEFT - 6.0) y=(level + 4.0) text-anchor="end" { (Bytes(line * grid)) }
                text x=(x(share)) y=(BOTTOM + 17.0) text-anchor=(if line == 0 { "start" } else { "end" }) {
                    (duration(length.mul_f64(share)))
                }
            }
            path.kept d=(area(|point| point.held)) {}
            path.used d=(area(|point| point.charged)) {}
        }
        (legend(&[("used", STATES[0].2.into()), ("kept", STATES[1].2.into())]))
    }
}

const STATES: [(SpanState, &str, &str); 3] = [
    (SpanState::InUse, "used", "in slabs and blocks"),
    (SpanState::Retained, "kept", "free and resident"),
    (SpanState::Released, "released", "free without pages"),
];
const COLUMNS: usize = 400;

/// The share of each state in each of [`COLUMNS`] equal parts of a map, however many spans it has.
fn columns(spans: &[Span]) -> Vec<[f64; 3]> {
    let width = spans.iter().map(|span| span.size).sum::<usize>().div_ceil(COLUMNS).max(1);
    let mut columns = vec![[0.0; 3]; COLUMNS];
    let mut at = 0;
    for span in spans {
        let state = STATES.iter().position(|&(state, ..)| state == span.state).unwrap_or(0);
        let end = at + span.size;
        while at < end {
            let part = (width - at % width).min(end - at);
            columns[at / width][state] += part as f64 / width as f64;
            at += part;
        }
    }
    columns
}

fn map(map: &NodeMap) -> Markup {
    let columns = columns(&map.spans);
    let outline = |state: usize| {
        let bars = columns.iter().enumerate().filter(|(_, shares)| shares[state] > 0.0);
        let bars = bars.map(|(x, shares)| {
            let bottom = 1.0 - shares[..state].iter().sum::<f64>();
            format!("M{x},{bottom:.2}h1v-{:.2}h-1Z", shares[state])
        });
        bars.collect::<String>()
    };
    let entries = STATES.map(|(state, class, text)| {
        let spans = map.spans.iter().filter(|span| span.state == state);
        (class, format!("{} {text}", Bytes(spans.map(|span| span.size).sum())))
    });
    html! {
        h3 { (node_name(map.node)) }
        svg.map viewBox={ "0 0 " (COLUMNS) " 1" } preserveAspectRatio="none" shape-rendering="crispEdges" {
            @for (state, (_, class, _)) in STATES.iter().enumerate() { path.(class) d=(outline(state)) {} }
        }
        (legend(&entries))
    }
}

pub(super) fn maps(maps: &[NodeMap]) -> Markup {
    html! {
        @for each in maps { (map(each)) }
        @if maps.is_empty() { p.quiet { "Only the back end bfc keeps a memory map." } }
    }
}
