//! JSON reports read back, and compared.

use nodalloc::report::{self, Diff, Format, Saved};
use nodalloc::{profile, scope};

use crate::sampling::{large_blocks, medium_blocks};
use crate::support::{MIB, isolated};

/// The example `report`, with 400,000 rows, as commit 19f3874 wrote it. Folders were shortened.
const OLD: &str = include_str!("../data/report-without-version.json");

fn json() -> Vec<u8> {
    let mut json = Vec::new();
    report::write(&mut json, Format::Json).unwrap();
    json
}

fn read(json: impl AsRef<[u8]>) -> Saved {
    Saved::read(json.as_ref()).unwrap()
}

#[track_caller]
fn assert_refused(input: impl AsRef<[u8]>, cause: &str) {
    let message = Saved::read(input.as_ref()).map(drop).unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_report_without_a_version_opens_whole() {
    let (saved, raw) = (read(OLD), serde_json::from_str::<serde_json::Value>(OLD).unwrap());
    assert_eq!((saved.version, &*saved.program, saved.pressure()), (0, "report", false));
    assert_eq!(saved.heap.nodes[0].memory.in_use, 79_402_760);
    assert_eq!(saved.advice.findings[0].problem, "fragmentation");
    assert_eq!(saved.maps[0].spans.len(), raw["maps"][0]["spans"].as_array().unwrap().len());
    let again = serde_json::json!({
        "history": saved.history, "profile": saved.profile, "scopes": saved.scopes,
        "threads": saved.threads, "decisions": saved.decisions,
    });
    again.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(value, &raw[name]));
    let scope = &saved.largest_scopes()[0];
    assert_eq!((&*scope.name, scope.bytes), ("query/group", 44_760_813));
    assert_eq!(saved.largest_code()[0].name, "report::group");
}

#[test]
fn a_report_opens_as_editors_and_shells_save_it() {
    let value: serde_json::Value = serde_json::from_str(OLD).unwrap();
    let marked = format!("\u{feff}{value:#}\n").replace('\n', "\r\n");
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
    for file in [marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(read(&file).largest_code(), read(OLD).largest_code());
        assert_refused(&file[..file.len() / 4 * 2], "truncated");
    }
}

#[test]
fn other_files_get_a_message_that_names_the_cause() {
    let new = String::from_utf8(json()).unwrap();
    for whole in [OLD, &new] {
        for length in (1..300).chain((300..whole.len()).step_by(997)) {
            assert_refused(&whole.as_bytes()[..length], "the report is truncated");
        }
    }
    assert_refused(" \n", "empty");
    assert_refused(r#"{"format":"nodalloc","version":2,"heap":7}"#, "upgrade to read version 2");
    for foreign in [r#"{"name":"left-pad","version":9}"#, "[1, 2, 3]", "[]"] {
        assert_refused(foreign, "JSON of another kind");
    }
    assert_refused(report::Snapshot::take().to_string(), "a text report");
    assert_refused(b"\x1f\x8b\x08", "pprof");
    assert_refused(format!("// Monday\n{OLD}"), "other text before it");
    assert_refused("a,b\n1,2\n", "not JSON");
    assert_refused(OLD.replace("\"stack\":[0,", "\"stack\":[99999,"), "frame that is missing");
    assert_refused(OLD.replace("\"program\"", "\"name\""), "missing field `program`");
}

#[test]
fn a_diff_ranks_what_grew_between_two_runs() {
    let run = |mebibytes: &str| {
        let stderr = isolated(&[("LEAKED", mebibytes)], || {
            profile::start_with_interval(1);
            let leaked: usize = std::env::var("LEAKED").unwrap().parse().unwrap();
            let _steady = scope("steady").run(|| medium_blocks(16 * MIB));
            let _leak = scope("<b>leak\x1b").run(|| large_blocks(leaked * MIB));
            eprint!("{}", String::from_utf8(json()).unwrap());
        });
        stderr.map(read)
    };
    let (Some(old), Some(new)) = (run("8"), run("48")) else { return };
    let diff = Diff::between(&old, &new);
    let (scope, code) = (&diff.scopes[0], &diff.code[0]);
    assert_eq!((&*scope.name, scope.before / MIB, scope.after / MIB), ("<b>leak\x1b", 8, 48));
    let place = code.place.as_deref().unwrap();
    assert_eq!(code.growth() >> 20, 40, "{diff}");
    assert!(
        code.name.ends_with("large_blocks") || code.via.as_ref().unwrap().ends_with("large_blocks")
    );
    assert!(diff.code[1..].iter().all(|change| change.growth().abs() < 1 << 20), "{diff}");
    let text = diff.to_string();
    assert!(text.contains("+40 MiB") && text.contains(place) && !text.contains('\x1b'), "{text}");
    assert_eq!(Diff::between(&new, &old).code.last().unwrap().growth(), -code.growth());
    #[cfg(feature = "html")]
    {
        let mut page = Vec::new();
        diff.write(&mut page, Format::Html).unwrap();
        assert!(String::from_utf8(page).unwrap().contains("&lt;b&gt;leak"));
    }
}

#[test]
fn a_diff_says_which_report_lacks_stacks() {
    let Some(plain) = isolated(&[], || eprint!("{}", String::from_utf8(json()).unwrap())) else {
        return;
    };
    let diff = Diff::between(&read(plain), &read(OLD));
    assert!(diff.code.is_empty() && diff.scopes[0].name == "query/group");
    assert!(diff.to_string().contains("The old report has no stacks"), "{diff}");
}
