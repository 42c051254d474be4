//! Settings mean the same in variables and in code, and a useless one gets a line.

use nodalloc::{Config, Limit, set_limit, set_soft_limit, stats};

use crate::support::{MIB, isolated};

#[test]
fn limits_in_code_follow_the_rules_of_the_variables() {
    isolated(&[], || {
        for text in ["0", "0M", "none", "unlimited"] {
            let none = text.parse().unwrap();
            for set in [set_limit, set_soft_limit] {
                set(Some(Limit::Bytes(MIB)));
                set(Some(none));
            }
            assert_eq!((stats().total.memory.limit, stats().soft_limit), (None, None));
            assert_eq!(format!("{:?}", Config::new().limit(none)), format!("{:?}", Config::new()));
        }
        for set in [set_limit, set_soft_limit] {
            for percent in [f64::NAN, 0.0, -1.0, 101.0] {
                std::panic::catch_unwind(|| set(Some(Limit::Percent(percent)))).unwrap_err();
            }
        }
    });
}

#[test]
fn a_period_without_a_report_gets_a_line() {
    let line = "nodalloc: ignoring NODALLOC_REPORT_EVERY: it needs NODALLOC_REPORT\n";
    for (report, expected) in [("", line), ("heap.txt", "")] {
        let variables = [("NODALLOC_REPORT_EVERY", "1s"), ("NODALLOC_REPORT", report)];
        let log = isolated(&variables, || _ = Config::new().with_environment());
        log.inspect(|log| assert_eq!(log, expected));
    }
}
