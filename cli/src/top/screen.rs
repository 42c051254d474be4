//! The lines that `top` shows.

use nodalloc::Bytes;

use super::history::{History, Holder, Order};
use super::view::View;
use crate::discovery::Process;
use crate::status::{Arena, Node, Status};

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Title,
    Heading,
    Alarm,
}

pub type Line = (Tone, String);

/// A list whose length depends on the room.
struct Section {
    heading: String,
    rows: Vec<String>,
}

fn size(bytes: usize) -> String {
    Bytes(bytes).to_string()
}

fn row(figures: &[&str], name: &str) -> String {
    figures.iter().map(|figure| format!("{figure:>11} ")).collect::<String>() + " " + name
}

fn node_row(node: &Node) -> String {
    let limit = node.limit.map_or("-".to_owned(), size);
    let name = node.node.map_or("all".to_owned(), |number| format!("{number} ({})", node.backend));
    row(
        &[&size(node.in_use), &size(node.peak), &size(node.resident), &size(node.cached), &limit],
        &name,
    )
}

fn arena_row(arena: &Arena) -> String {
    let limit = arena.limit.map_or("-".to_owned(), size);
    let node = arena.node.map_or(String::new(), |node| format!(" (node {node})"));
    row(&[&size(arena.in_use), &size(arena.reserved), &limit], &format!("{}{node}", arena.name))
}

fn holder_row(holder: &Holder) -> String {
    let growth = match holder.growth.map(f64::round) {
        Some(rate @ 1.0..) => format!("+{}", size(rate as usize)),
        Some(rate @ ..=-1.0) => format!("-{}", size(-rate as usize)),
        Some(_) => "0".to_owned(),
        None => "-".to_owned(),
    };
    row(&[&size(holder.bytes), &growth], &holder.name)
}

fn limits(status: &Status) -> Line {
    let charged = status.total.charged;
    let against = |used: usize, limit: Option<usize>| match limit {
        Some(limit) => format!("{} ({:.0}%)", size(limit), 100.0 * used as f64 / limit as f64),
        None => "none".to_owned(),
    };
    let soft = against(status.soft_usage.unwrap_or(charged), status.soft_limit);
    let hard = against(charged, status.total.limit);
    let (tone, pressure) = if status.pressure { (Tone::Alarm, "YES") } else { (Tone::Plain, "no") };
    (tone, format!("heap {}  pressure {pressure}  soft limit {soft}  limit {hard}", size(charged)))
}

fn sections(View { status, scopes, code, .. }: &View) -> Vec<Section> {
    let nodes = status.nodes.iter().chain((status.nodes.len() != 1).then_some(&status.total));
    let holders = |title, history: &History, order| Section {
        heading: row(&["LIVE", "PER SECOND"], title),
        rows: history.ranked(order).iter().map(holder_row).collect(),
    };
    let mut arenas: Vec<_> = status.arenas.iter().collect();
    arenas.sort_by_key(|arena| std::cmp::Reverse(arena.reserved));
    let mut sections = vec![
        Section {
            heading: row(&["IN USE", "PEAK", "RESIDENT", "CACHED", "LIMIT"], "NODE"),
            rows: nodes.map(node_row).collect(),
        },
        Section {
            heading: row(&["IN USE", "RESERVED", "LIMIT"], "ARENA"),
            rows: arenas.into_iter().map(arena_row).collect(),
        },
        holders("LARGEST SCOPES", scopes, Order::Size),
        holders("FASTEST-GROWING SCOPES", scopes, Order::Growth),
        holders("LARGEST CODE", code, Order::Size),
        holders("FASTEST-GROWING CODE", code, Order::Growth),
    ];
    sections.retain(|section| !section.rows.is_empty());
    sections
}

/// Everything, in at most `height` lines if each list can have one. Short lists leave their room to
/// long ones.
pub fn lines(view: &View, height: usize) -> Vec<Line> {
    let View { process, status, .. } = view;
    let Process { id, name, resident, .. } = process;
    let sampling = status.sampling.map_or("off".to_owned(), |it| format!("every {}", size(it)));
    let title = format!("{name} ({id})  process resident {}  sampling {sampling}", size(*resident));
    let mut lines = vec![(Tone::Title, title), limits(status)];
    let sections = sections(view);
    let needed = |most: usize| sections.iter().map(|it| 2 + it.rows.len().min(most)).sum::<usize>();
    let most = (1..height).take_while(|&most| lines.len() + needed(most) <= height).last();
    for Section { heading, rows } in sections {
        lines.extend(most.map(|_| (Tone::Plain, String::new())));
        lines.push((Tone::Heading, heading));
        lines.extend(rows.into_iter().take(most.unwrap_or(1)).map(|row| (Tone::Plain, row)));
    }
    lines
}
