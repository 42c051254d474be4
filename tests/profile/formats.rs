//! Each format, read back by the tools that people use, with hostile names in it.

use std::process::Command;

use nodalloc::report::{self, Format};

use crate::sampling::large_blocks;
use crate::support::{MIB, isolated};
use crate::{blocks, output_of};

const HOSTILE: &str = "</title></script><img src=x onerror=alert(1)>\"';]]>\n\x1b[2J 7";

#[inline(never)]
#[unsafe(export_name = "</text></svg><img/src=y>;&amp' 12")]
fn hostile_function() -> Vec<Vec<u8>> {
    blocks(32 * MIB, 4 * MIB)
}

/// Checks the file of a report in which hostile names hold 32 MiB, and `large_blocks` 64 MiB.
fn with_report(format: Format, check: impl FnOnce(&std::path::Path)) {
    isolated(&[], || {
        nodalloc::profile::start_with_interval(1);
        let hostile = nodalloc::scope(HOSTILE).with_operation(HOSTILE).with_step(41);
        let _held = (hostile.run(hostile_function), large_blocks(64 * MIB));
        nodalloc::profile::stop();
        let file = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
        report::write(&file, format).unwrap();
        check(file.path());
    });
}

#[test]
fn text_has_no_control_characters() {
    with_report(Format::Text, |file| {
        let text = std::fs::read_to_string(file).unwrap();
        assert!(text.contains("]]>\\n\\u{1b}[2J 7") && text.contains("<img/src=y>"), "{text}");
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    });
}

#[test]
fn errors_of_the_writer_come_back() {
    let error = report::write(&mut [0; 10][..], Format::Text).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::WriteZero);
}

#[cfg(feature = "json")]
#[test]
fn json_has_the_advice_and_the_snapshot() {
    with_report(Format::Json, |file| {
        let json: serde_json::Value =
            serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        let top = &json["advice"]["by_bytes"]["scopes"]["ranked"][0];
        assert_eq!((top["name"].as_str(), &json["scopes"][0]["step"]), (Some(HOSTILE), &41.into()));
        assert_eq!(top["amount"].as_u64().unwrap() >> 20, 32);
        assert_eq!(json["heap"]["total"]["memory"]["in_use"].as_u64().unwrap() >> 20, 96);
        assert_eq!(json["heap"]["nodes"][0]["backend"], "bfc");
    });
}

#[cfg(feature = "pprof")]
#[test]
#[ignore = "needs Go"]
fn pprof_reads_the_stacks_and_their_labels() {
    with_report(Format::Pprof, |file| {
        let top = |options: &[&str]| {
            let mut pprof = Command::new("go");
            output_of(pprof.args(["tool", "pprof", "-top", "-unit=MB"]).args(options).arg(file))
        };
        let has =
            |top: &str, size, name| top.lines().any(|it| it.contains(size) && it.contains(name));
        let all = top(&[]);
        assert!(all.contains("Type: inuse_space") && has(&all, " 64MB", "large_blocks"), "{all}");
        let mut pprof = Command::new("go");
        let raw = output_of(pprof.args(["tool", "pprof", "-raw"]).arg(file));
        let first = raw.split_once("Mappings\n").unwrap().1.lines().next().unwrap();
        assert!(first.contains(std::env::current_exe().unwrap().to_str().unwrap()), "{first}");
        let scoped = top(&["-sample_index=alloc_space", "-tagfocus=operation=onerror"]);
        assert!(
            has(&scoped, " 32MB", "<img/src=y>") && !scoped.contains("large_blocks"),
            "{scoped}"
        );
    });
}

#[cfg(feature = "html")]
#[test]
#[ignore = "needs Chromium"]
fn a_browser_shows_names_as_text() {
    fn rendered(page: &std::path::Path) -> String {
        let home = tempfile::tempdir().unwrap();
        let mut chromium = Command::new("chromium");
        chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
        chromium.args(["--disable-background-networking", "--disable-component-update"]);
        // SAFETY: the call has no preconditions.
        chromium.args((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
        chromium.arg(format!("--user-data-dir={}", home.path().display()));
        output_of(chromium.args(["--disable-sync", "--dump-dom"]).arg(page))
    }
    with_report(Format::Html, |file| {
        let page = rendered(file);
        assert!(!page.contains("<img") && !page.contains("<script"), "{page}");
        let (before, graph) = page.split_once("class=\"flame\"").unwrap();
        assert!(before.contains("&lt;img src=x onerror") && before.contains("&lt;img/src=y&gt;"));
        let headings =
            ["Who holds", "Memory over time", "Memory maps", "Flame graph", "Decision log"];
        assert!(headings.map(|heading| page.find(heading).unwrap()).is_sorted());
        assert!(graph.contains("large_blocks <small>64 MiB"), "{graph}");
        assert!(graph.contains("&lt;img/src=y&gt;;&amp;amp' 12 <small>32 MiB"), "{graph}");
    });
}

#[test]
#[ignore = "needs Debian's python3-prometheus-client"]
fn prometheus_parses_the_metrics() {
    const PARSE: &str = "import sys
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
for family in parse(sys.argv[1]):
    for sample in family.samples: print(sample.name, *sample.labels.values(), int(sample.value))";
    isolated(&[("NODALLOC_LIMIT", "1G")], || {
        let _held = nodalloc::scope("\"q\n").run(|| std::hint::black_box(vec![0u8; 8 * MIB]));
        let mut stats = nodalloc::stats();
        stats.soft_limit = Some(MIB);
        stats.nodes[0].backend = "a\"b\\c\n".into();
        let mut python = Command::new("/usr/bin/python3");
        let parsed = output_of(python.args(["-c", PARSE, &stats.open_metrics().to_string()]));
        let (node, memory) = (stats.nodes[0].node.unwrap(), stats.nodes[0].memory);
        for line in [
            "nodalloc_limit_bytes 1073741824".to_owned(),
            format!("nodalloc_fetched_blocks_total {}", stats.total.memory.allocations),
            format!("nodalloc_charged_bytes {}", stats.total.charged),
            "nodalloc_pressure 1".to_owned(),
            "nodalloc_scope_live_bytes \"q\\n 8388608".to_owned(),
            format!("nodalloc_node_in_use_bytes {node} a\"b\\c\\n {}", memory.in_use),
        ] {
            assert!(parsed.lines().any(|parsed| parsed == line), "no {line} in {parsed}");
        }
    });
}

#[test]
fn diagnostics_work_when_the_heap_is_full() {
    isolated(&[("NODALLOC_PROFILE", "1")], || {
        #[cfg(feature = "perfetto")]
        let timeline = nodalloc::trace::Timeline::start().unwrap();
        crate::with_a_full_heap(|| {
            let last = nodalloc::debug::events().pop().unwrap();
            assert!(matches!(last.event, nodalloc::debug::Event::Failed { .. }));
            assert!(nodalloc::stats().open_metrics().to_string().ends_with("# EOF\n"));
            let snapshot = nodalloc::report::Snapshot::take();
            assert!(!nodalloc::memory_map(snapshot.maps[0].node).is_empty());
            assert!(!snapshot.advice().findings.is_empty());
            assert!(snapshot.to_string().contains("Near a limit"));
            let mut file = Vec::new();
            nodalloc::report::write(&mut file, Format::Text).unwrap();
            assert!(file.starts_with(b"Memory of"));
            #[cfg(feature = "perfetto")]
            {
                timeline.write(&mut file).unwrap();
                assert!(file.ends_with(b"]}\n"));
            }
        });
    });
}

#[test]
fn every_format_shows_arenas() {
    isolated(&[("NODALLOC_PROFILE", "1")], || {
        let arena = || nodalloc::Bfc::builder().name("<rows>").limit(64 * MIB).build().unwrap();
        let arenas = [arena(), arena()];
        let _held = arenas.each_ref().map(|arena| {
            nodalloc::allocator_api2::vec::Vec::<u8, _>::with_capacity_in(3 * MIB, arena)
        });
        let written = |format| {
            let mut file = Vec::new();
            report::write(&mut file, format).unwrap();
            file
        };
        let text = |format| String::from_utf8(written(format)).unwrap();
        let is_row =
            |line: &&str| line.trim().starts_with("3 MiB") && line.contains("<rows> (arena");
        assert_eq!(text(Format::Text).lines().filter(is_row).count(), 2);
        let metrics = nodalloc::stats().open_metrics().to_string();
        let series = "nodalloc_arena_in_use_bytes{arena=\"<rows>\",";
        let values = metrics.lines().filter_map(|it| it.strip_prefix(series)?.rsplit(' ').next());
        assert_eq!(values.collect::<Vec<_>>(), ["6291456"], "{metrics}");
        #[cfg(feature = "html")]
        assert!(text(Format::Html).contains("&lt;rows&gt; (arena"));
        #[cfg(feature = "json")]
        {
            let saved = report::Saved::read(&*written(Format::Json)).unwrap();
            let arena = &saved.heap.arenas[1];
            assert_eq!((&*arena.name, arena.memory.in_use), ("<rows>", 3 * MIB));
        }
        #[cfg(feature = "pprof")]
        {
            let mut plain = flate2::write::GzDecoder::new(Vec::new());
            std::io::Write::write_all(&mut plain, &written(Format::Pprof)).unwrap();
            assert!(String::from_utf8_lossy(&plain.finish().unwrap()).contains("): 3 MiB in use"));
        }
    });
}
