//! [`HeapStats`] in the OpenMetrics text format.

use core::fmt;

use super::grouping::Groups;
use super::{capture, holders};
use crate::base::debug::OneLine;
use crate::base::stats::{ArenaStats, HeapStats, NodeStats, Stats};
use crate::base::units::NodeId;
use crate::thread_cache::with_reentry_guard;

/// Each scope is a series of its own, and their names have no bound.
const MOST_SCOPES: usize = 20;

/// A name, its help, and how to read it. Those that end in `_total` are counters.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

fn known(bytes: usize) -> Option<u64> {
    Some(bytes as u64)
}

/// For the heap, each node and each arena.
const MEMORY: [Metric<Stats>; 6] = [
    ("in_use_bytes", "Live blocks", |it| known(it.in_use)),
    ("reserved_bytes", "Address space taken from the system", |it| known(it.reserved)),
    ("resident_bytes", "Reserved memory that may have pages", |it| known(it.resident)),
    ("cached_bytes", "Free memory that is resident", |it| known(it.cached)),
    ("metadata_bytes", "The allocator's own tables", |it| known(it.metadata)),
    ("limit_bytes", "The size at which allocations fail", |it| known(it.limit?)),
];

/// For the heap and each node.
const HEAP: [Metric<NodeStats>; 7] = [
    ("charged_bytes", "What limits are compared with", |it| known(it.charged)),
    ("peak_in_use_bytes", "The most that was charged", |it| known(it.memory.peak_in_use)),
    ("slab_slack_bytes", "Free memory inside part-used slabs", |it| known(it.slab_slack)),
    (
        "fetched_blocks_total",
        "Blocks that threads took from the shared heap, without those reused from their caches",
        |it| Some(it.memory.allocations),
    ),
    ("returned_blocks_total", "Blocks that threads gave back to the shared heap", |it| {
        Some(it.frees)
    }),
    ("remote_frees_total", "Blocks freed by a thread of another node", |it| Some(it.remote_frees)),
    ("spills_total", "Slabs and large blocks that landed on another node, estimated", |it| {
        Some(it.spills)
    }),
];

impl HeapStats {
    /// These figures as an OpenMetrics exposition, which Prometheus reads. Totals are named
    /// `nodalloc_*`, and each node's figures `nodalloc_node_*`, with labels `node` and `backend`.
    /// Arenas are `nodalloc_arena_*`. The 20 scopes that hold the most at the time of formatting
    /// are `nodalloc_scope_live_bytes`.
    ///
    /// ```
    /// let body = nodalloc::stats().open_metrics().to_string();
    /// assert!(body.contains("\nnodalloc_in_use_bytes ") && body.ends_with("# EOF\n"));
    /// ```
    pub fn open_metrics(&self) -> impl fmt::Display {
        fmt::from_fn(|out| with_reentry_guard(|| exposition(out, self)))
    }
}

/// Samples with the same labels, such as two arenas of one name, are added up.
fn family(
    out: &mut fmt::Formatter<'_>,
    name: &str,
    help: &str,
    samples: &[(&str, Option<u64>)],
) -> fmt::Result {
    let (family, kind) = name.strip_suffix("_total").map_or((name, "gauge"), |it| (it, "counter"));
    writeln!(out, "# TYPE nodalloc_{family} {kind}")?;
    if name.ends_with("_bytes") {
        writeln!(out, "# UNIT nodalloc_{family} bytes")?;
    }
    writeln!(out, "# HELP nodalloc_{family} {help}.")?;
    for same in Groups::of(samples, |(labels, _)| *labels) {
        let sum =
            same.iter().try_fold(0, |sum, (_, value)| Some(value.as_ref()?.saturating_add(sum)));
        sum.map_or(Ok(()), |sum| writeln!(out, "nodalloc_{name}{} {sum}", same[0].0))?;
    }
    Ok(())
}

/// Each metric, with a sample for each of `all`.
fn families<T>(
    out: &mut fmt::Formatter<'_>,
    prefix: &str,
    metrics: &[Metric<T>],
    all: &[(&str, &T)],
) -> fmt::Result {
    metrics.iter().try_for_each(|(name, help, figure)| {
        let samples: Vec<_> = all.iter().map(|&(labels, it)| (labels, figure(it))).collect();
        family(out, &format!("{prefix}{name}"), help, &samples)
    })
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", OneLine(text).to_string().replace('\\', "\\\\").replace('"', "\\\""))
}

fn node_label(node: Option<NodeId>) -> String {
    node.map_or("node=\"any\"".to_owned(), |node| format!("node=\"{node}\""))
}

fn of_nodes(out: &mut fmt::Formatter<'_>, prefix: &str, all: &[(&str, &NodeStats)]) -> fmt::Result {
    let memory: Vec<_> = all.iter().map(|&(labels, node)| (labels, &node.memory)).collect();
    families(out, prefix, &MEMORY, &memory)?;
    families(out, prefix, &HEAP, all)
}

fn exposition(out: &mut fmt::Formatter<'_>, heap: &HeapStats) -> fmt::Result {
    let HeapStats { total, nodes, soft_limit, soft_usage, arenas, .. } = heap;
    of_nodes(out, "", &[("", total)])?;
    let help = "The size at which reclaiming starts";
    family(out, "soft_limit_bytes", help, &[("", soft_limit.and_then(known))])?;
    let help = "What the soft limit is compared with";
    family(out, "soft_usage_bytes", help, &[("", soft_limit.and(known(*soft_usage)))])?;
    let pressure = soft_limit.is_some_and(|limit| *soft_usage > limit);
    family(out, "pressure", "1 while over the soft limit", &[("", Some(pressure.into()))])?;

    let label = |it: &NodeStats| {
        format!("{{{},backend={}}}", node_label(it.node), quoted(it.backend.as_str()))
    };
    let labels: Vec<_> = nodes.iter().map(label).collect();
    of_nodes(out, "node_", &labels.iter().map(String::as_str).zip(nodes).collect::<Vec<_>>())?;

    let label =
        |it: &ArenaStats| format!("{{arena={},{}}}", quoted(it.name.as_str()), node_label(it.node));
    let labels: Vec<_> = arenas.iter().map(label).collect();
    let each = labels.iter().zip(arenas).map(|(labels, arena)| (&**labels, &arena.memory));
    families(out, "arena_", &MEMORY, &each.collect::<Vec<_>>())?;

    let mut scopes = holders::largest(holders::scopes(&capture::scopes()));
    scopes.truncate(MOST_SCOPES);
    let labels: Vec<_> =
        scopes.iter().map(|it| format!("{{scope={}}}", quoted(&it.name))).collect();
    let each = labels.iter().zip(&scopes).map(|(labels, scope)| (&**labels, known(scope.bytes)));
    let help = "What the largest scopes hold without their inner scopes, estimated";
    family(out, "scope_live_bytes", help, &each.collect::<Vec<_>>())?;
    writeln!(out, "# EOF")
}
