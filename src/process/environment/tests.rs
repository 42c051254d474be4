use core::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::base::debug::Level;
use crate::base::settings::{HugePages, NumaMode, ProfileMode};
use crate::base::units::NodeId;

fn try_set(mut config: Config, name: &str, value: &str) -> Result<Config, String> {
    let entry = format!("NODALLOC_{name}={value}");
    config.apply(entry.as_bytes()).map(|()| config).map_err(|complaint| complaint.to_string())
}

#[track_caller]
fn set(name: &str, value: &str) -> Config {
    try_set(Config::new(), name, value).unwrap()
}

#[test]
fn sizes_are_read_as_typed() {
    let forms = "512M|512m|512 MiB|512mb|512Mi| 512M\r|\"512M\"|'512 M'|0.5g|.5G|524288k|+512M|\
                 512\u{a0}MiB|536870912|536_870_912|536,870,912|536 870 912 bytes|5.36870912e8";
    for form in forms.split('|') {
        assert_eq!(set("LIMIT", form).limit, Some(Limit::Bytes(512 << 20)), "{form:?}");
    }
    assert_eq!(set("LIMIT", "512B").limit, Some(Limit::Bytes(512)));
    assert_eq!(set("NODE_LIMIT", "1.5g").node_limit, Some(Limit::Bytes(3 << 29)));
    assert_eq!(set("SOFT_LIMIT", " 62.5 % ").soft_limit, Some(Limit::Percent(62.5)));
}

#[test]
fn a_variable_can_lift_a_limit() {
    for form in ["0", "none", "OFF", "max", "unlimited", "-1"] {
        let config = try_set(Config::new().limit(Limit::Bytes(1)), "LIMIT", form).unwrap();
        assert_eq!(config.limit, None, "{form:?}");
    }
}

#[test]
fn doubtful_sizes_are_refused() {
    for form in
        "512|65536|1,5g|1,500M|0.8|-5M|M|12Q|5 12M|1e30|99999P|101%|0%|%|nan|1.2.3G|5é".split('|')
    {
        let line = try_set(Config::new(), "LIMIT", form).unwrap_err();
        assert!(
            line.starts_with(&format!("ignoring NODALLOC_LIMIT={form}: expected a size")),
            "{line}"
        );
    }
}

#[test]
fn times_are_read_as_typed() {
    for form in ["90", "90s", "90 Seconds", "1.5min", "1m30s", "1m 30s", "90000ms", "0.025h"] {
        let time = set("RELEASE_AFTER", form).release_after;
        assert_eq!(time, Some(Duration::from_secs(90)), "{form:?}");
    }
    assert_eq!(set("RELEASE_AFTER", "0").release_after, Some(Duration::ZERO));
    assert_eq!(set("RELEASE_AFTER", "Never").release_after, None);
    assert_eq!(set("PROFILE_INTERVAL", " 64 KiB").profile_interval, Some(64 << 10));
    assert_eq!(set("REPORT_EVERY", "250ms").report_every, Some(Duration::from_millis(250)));
    assert_eq!(set("REPORT_EVERY", "0").report_every, None);
    for form in ["soon", "-2s", "5 parsecs", "1m30", "s", "1e400"] {
        assert!(try_set(Config::new(), "RELEASE_AFTER", form).is_err(), "{form:?}");
    }
}

#[test]
fn words_are_read_as_typed() {
    assert_eq!(set("LOG", "true").log, Level::Startup);
    assert_eq!(set("LOG", " 3 ").log, Level::Maps);
    assert!(!set("USE_BFC", "False").use_bfc);
    assert_eq!(set("HUGE_PAGES", "ALWAYS").huge_pages, HugePages::Always);
    assert_eq!(set("HUGEPAGES", "0").huge_pages, HugePages::Never);
    assert_eq!(set("NUMA", "First_Touch").numa, NumaMode::FirstTouch);
    assert_eq!(set("NUMA", "off").numa, NumaMode::Off);
    assert!(set("CONTROL", " Yes").control && !Config::new().control);
    assert!(!set("PYTHON_ARENAS", "0").python_arenas && Config::new().python_arenas);
    assert_eq!(set("PROFILE", "1").profile, ProfileMode::Sample);
    assert_eq!(set("PROFILE", "track").profile, ProfileMode::Track);
}

#[test]
fn back_ends_are_named_for_all_nodes_or_for_some() {
    let names = |value| {
        let choice = set("BACKEND", value).backend;
        [0, 1, 2].map(|node| choice.name_for(NodeId::new(node)).unwrap_or("-")).join(" ")
    };
    assert_eq!(names(" pool "), "pool pool pool");
    assert_eq!(names("AUTO"), "- - -");
    assert_eq!(names("0=bfc, 1 = pool,"), "bfc pool -");
    assert_eq!(names("1-2=pool;base;2=auto"), "base pool -");
    for form in ["bfc,pool", "x=bfc", "0=", "2-1=bfc", "0=bfc 1=pool", "4096=bfc"] {
        assert!(try_set(Config::new(), "BACKEND", form).is_err(), "{form:?}");
    }
}

#[test]
fn the_report_path_is_a_copy_and_need_not_be_utf8() {
    let mut entry = b"NODALLOC_REPORT=/tmp/\xff heap.txt".to_vec();
    let mut config = Config::new();
    config.apply(&entry).unwrap();
    entry.fill(0);
    let path = config.report.unwrap().as_path();
    assert_eq!(path.as_os_str().as_encoded_bytes(), b"/tmp/\xff heap.txt");
}

#[test]
fn an_empty_or_bad_value_leaves_the_setting_alone() {
    let mut config = Config::new().numa(NumaMode::Interleave);
    config.apply(b"NODALLOC_NUMA= ").unwrap();
    config.apply(b"OTHER=1").unwrap();
    let line = config.apply(b"NODALLOC_NUMA=far\naway").unwrap_err().to_string();
    let accepted = "expected local, first-touch, interleave or off";
    assert_eq!(line, format!("ignoring NODALLOC_NUMA=far\\naway: {accepted}"));
    assert_eq!(config.numa, NumaMode::Interleave);
}

#[test]
fn an_unknown_name_is_told_the_known_ones() {
    let line = try_set(Config::new(), "LIMT", "1G").unwrap_err();
    assert!(line.contains("NODALLOC_LIMT") && line.contains("NODALLOC_LIMIT"), "{line}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(4),
        cases: 2000,
        ..Default::default()
    })]

    #[test]
    fn any_value_is_taken_or_gets_one_line(
        variable in 0..VARIABLES.len(),
        value in "[-0-9.,_ %=:;'\"ekmsiµ\u{a0}\n]{0,10}|.{0,80}",
    ) {
        if let Err(line) = try_set(Config::new(), VARIABLES[variable].0, &value) {
            prop_assert!(line.contains("expected") && !line.contains('\n'), "{}", line);
        }
    }
}
