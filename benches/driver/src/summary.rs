//! Geometric means over a section's timed rows. A row that either side failed is left out of a mean.

use crate::contender::Allocator;
use crate::measure::{Line, PEAK, TIME};
use crate::plan::Section;
use crate::table::{Markdown, times};

fn geometric_mean(lines: &[&Line], ratio: impl Fn(&Line) -> Option<f64>) -> Option<f64> {
    let ratios = lines.iter().filter_map(|line| ratio(line));
    let logarithms: Vec<_> = ratios.map(f64::ln).collect();
    (!logarithms.is_empty())
        .then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

/// Each group, then the unions of groups that add something.
fn sets(lines: &[Line]) -> Vec<(&str, Vec<&Line>)> {
    let groups = lines.chunk_by(|a, b| a.row.group == b.row.group);
    let mut sets: Vec<(_, Vec<_>)> =
        groups.map(|group| (group[0].row.group.as_str(), group.iter().collect())).collect();
    let synthetic = ["hot", "cold", "unshared", "big", "handover", "threads"];
    let real = ["libraries", "libraries-10x", "applications"];
    for (name, groups) in [("allocator-bound", &synthetic[..]), ("real Rust code", &real)] {
        let included = |line: &&Line| groups.contains(&line.row.group.as_str());
        let union: Vec<_> = lines.iter().filter(included).collect();
        let is_same =
            |set: &[&Line]| set.iter().map(|l| &l.row.name).eq(union.iter().map(|l| &l.row.name));
        if !union.is_empty() && !sets.iter().any(|(_, set)| is_same(set)) {
            sets.push((name, union));
        }
    }
    sets
}

pub fn print(section: &Section, lines: &[Line]) {
    if let Some(ours) = section.column(Allocator::Nodalloc)
        && section.contenders.len() > 1
    {
        print_means(section, lines, ours);
    }
    print_scaling(section, lines);
}

fn print_means(section: &Section, lines: &[Line], ours: usize) {
    println!("\nnodalloc's speed over each other column; geometric means.\n");
    let others = || (0..section.contenders.len()).filter(|&column| column != ours);
    let ours = Some(ours);
    let mimalloc = section.column(Allocator::Mimalloc);
    let has_peers = section.contenders.iter().any(|c| c.is_peer());
    let over_best = |line: &Line| line.ratio(TIME, line.best_peer(section, TIME), ours);

    let mut header = vec!["rows".to_owned()];
    header.extend(others().map(|column| section.contenders[column].label()));
    if has_peers {
        header.extend(
            ["best peer", "worst row", "peak / best's", "peak / mimalloc's"].map(String::from),
        );
    }
    let table = Markdown::start(21, 8, &header);
    for (name, set) in sets(lines) {
        let speed = |column| geometric_mean(&set, |line| line.ratio(TIME, Some(column), ours));
        let mut cells = vec![format!("{name} ({})", set.len())];
        cells.extend(others().map(speed).map(times));
        if has_peers {
            let best = geometric_mean(&set, over_best);
            let worst = set.iter().filter_map(|l| over_best(l)).reduce(f64::min);
            let peak = geometric_mean(&set, |line| line.ratio(PEAK, ours, mimalloc));
            let over_best_peak =
                |line: &Line| line.ratio(PEAK, ours, line.best_peer(section, TIME));
            cells.extend([best, worst, geometric_mean(&set, over_best_peak), peak].map(times));
        }
        table.print(&cells);
    }
}

fn print_scaling(section: &Section, lines: &[Line]) {
    let find = |name| lines.iter().find(|line| line.row.name == name);
    let (Some(few), Some(many)) = (find("threads-2"), find("threads-64")) else {
        return;
    };
    let describe = |column: usize| {
        let both = few.cells[column].median(TIME).zip(many.cells[column].median(TIME));
        let ratio = times(both.map(|(few, many)| few / many));
        format!("{} {ratio}", section.contenders[column].label())
    };
    let each: Vec<_> = (0..section.contenders.len()).map(describe).collect();
    println!("\nThroughput of 64 threads over 2: {}.", each.join(", "));
}
