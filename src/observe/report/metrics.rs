//! [`HeapStats`] in the OpenMetrics text format.

use core::fmt;

use crate::thread_cache::with_reentry_guard;
use crate::{HeapStats, NodeStats};

type Figure = fn(&NodeStats) -> Option<u64>;

fn known(bytes: usize) -> Option<u64> {
    Some(bytes as u64)
}

/// Those whose names end in `_bytes` are gauges, and the others counters.
const METRICS: [(&str, &str, Figure); 12] = [
    ("in_use_bytes", "Live blocks", |n| known(n.memory.in_use)),
    ("peak_in_use_bytes", "The most that was in use", |n| known(n.memory.peak_in_use)),
    ("reserved_bytes", "Address space taken from the system", |n| known(n.memory.reserved)),
    ("resident_bytes", "Reserved memory that may have pages", |n| known(n.memory.resident)),
    ("cached_bytes", "Free memory that is resident", |n| known(n.memory.cached)),
    ("metadata_bytes", "The allocator's own tables", |n| known(n.memory.metadata)),
    ("slab_slack_bytes", "Free memory inside part-used slabs", |n| known(n.slab_slack)),
    ("limit_bytes", "The size at which allocations fail", |n| known(n.memory.limit?)),
    ("allocations", "Blocks handed out", |n| Some(n.memory.allocations)),
    ("frees", "Blocks returned", |n| Some(n.frees)),
    ("remote_frees", "Blocks returned from another node", |n| Some(n.remote_frees)),
    ("spills", "Requests served by another node", |n| Some(n.spills)),
];

impl HeapStats {
    /// These figures as an OpenMetrics exposition, which Prometheus reads. Totals are named
    /// `nodalloc_*`, and each node's figures `nodalloc_node_*`, with labels `node` and `backend`.
    ///
    /// ```
    /// let body = nodalloc::stats().open_metrics().to_string();
    /// assert!(body.contains("\nnodalloc_in_use_bytes ") && body.ends_with("# EOF\n"));
    /// ```
    pub fn open_metrics(&self) -> impl fmt::Display {
        fmt::from_fn(|out| with_reentry_guard(|| exposition(out, self)))
    }
}

fn family(
    out: &mut fmt::Formatter<'_>,
    name: &str,
    help: &str,
    samples: &[(&str, Option<u64>)],
) -> fmt::Result {
    let is_gauge = name.ends_with("_bytes");
    let (kind, suffix) = if is_gauge { ("gauge", "") } else { ("counter", "_total") };
    writeln!(out, "# TYPE nodalloc_{name} {kind}")?;
    if is_gauge {
        writeln!(out, "# UNIT nodalloc_{name} bytes")?;
    }
    writeln!(out, "# HELP nodalloc_{name} {help}.")?;
    for (labels, value) in samples {
        let Some(value) = value else { continue };
        writeln!(out, "nodalloc_{name}{suffix}{labels} {value}")?;
    }
    Ok(())
}

fn labels(node: &NodeStats) -> String {
    let number = node.node.map_or("any".to_owned(), |node| node.to_string());
    let backend = node.backend.to_string().replace('\\', "\\\\").replace('"', "\\\"");
    format!("{{node=\"{number}\",backend=\"{backend}\"}}")
}

fn exposition(out: &mut fmt::Formatter<'_>, heap: &HeapStats) -> fmt::Result {
    let HeapStats { total, nodes, soft_limit, .. } = heap;
    let labels: Vec<_> = nodes.iter().map(labels).collect();
    for (name, help, figure) in METRICS {
        family(out, name, help, &[("", figure(total))])?;
        let each = labels.iter().map(String::as_str).zip(nodes.iter().map(figure));
        family(out, &format!("node_{name}"), help, &each.collect::<Vec<_>>())?;
    }
    let help = "The size at which reclaiming starts";
    family(out, "soft_limit_bytes", help, &[("", soft_limit.and_then(known))])?;
    writeln!(out, "# EOF")
}
