//! `NODALLOC_REPORT`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, process};

use crate::output_of;
use crate::sampling::{forked, large_blocks};
use crate::support::{MIB, eventually, isolated};

/// The test's directory, which is the same inside its isolated process.
struct Directory(PathBuf, Option<tempfile::TempDir>);

impl Directory {
    const VARIABLE: &str = "PROFILE_TEST_DIRECTORY";

    fn new() -> Self {
        let own = env::var_os(Self::VARIABLE).is_none().then(|| tempfile::tempdir().unwrap());
        let inherited = || env::var_os(Self::VARIABLE).unwrap().into();
        Self(own.as_ref().map_or_else(inherited, |own| own.path().to_owned()), own)
    }

    /// As [`isolated`], with a report of this name.
    fn run(&self, name: &str, more: &[(&str, &str)], body: impl FnOnce()) -> Option<String> {
        let report = self.0.join(name);
        let own = [("NODALLOC_REPORT", &report), (Self::VARIABLE, &self.0)];
        isolated(&[&own.map(|(name, path)| (name, path.to_str().unwrap())), more].concat(), body)
    }

    fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.0.join(name)).unwrap_or_default()
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }
}

#[test]
fn the_report_at_exit_shows_the_peak() {
    let directory = Directory::new();
    let stderr = directory.run("Heap.TXT", &[], || drop(large_blocks(64 * MIB)));
    let Some(stderr) = stderr else { return };
    let report = directory.read("Heap.TXT");
    assert!(report.contains("at its peak") && report.contains("large_blocks"), "{report}");
    assert_eq!((&*stderr, directory.files()), ("", 1));
}

#[test]
fn periodic_reports_are_always_whole() {
    let directory = Directory::new();
    directory.run("heap.txt", &[("NODALLOC_REPORT_EVERY", "10ms")], || {
        for name in ["first phase", "second phase", "third phase"] {
            let _held = nodalloc::scope(name).run(|| large_blocks(8 * MIB));
            eventually("a new report", || {
                let report = fs::read_to_string(directory.0.join("heap.txt"));
                report.is_ok_and(|report| {
                    assert!(report.contains("== Decision log") && report.ends_with('\n'));
                    report.contains(name)
                })
            });
        }
        forked(|| {
            let _held = large_blocks(8 * MIB);
            let own = format!("heap.{}.txt", process::id());
            eventually("the child's report", || !directory.read(&own).is_empty());
        });
    });
}

#[test]
fn children_write_beside_the_report_and_never_over_it() {
    let directory = Directory::new();
    let stderr = directory.run("heap.txt", &[], || {
        let forked = forked(|| {});
        assert!(
            directory.read(format!("heap.{forked}.txt")).contains(&format!("process {forked}"))
        );
        output_of(Command::new(env::current_exe().unwrap()).arg("--list"));
        assert_eq!((directory.files(), &*directory.read("heap.txt")), (2, ""));
        // This one starts only when its input closes, after our report has been written.
        let mut late = Command::new("sh");
        late.args(["-c", "read _; exec \"$0\" --list"]).arg(env::current_exe().unwrap());
        std::mem::forget(late.stdin(process::Stdio::piped()).spawn().unwrap());
        eprintln!("process {}", process::id());
    });
    let Some(parent) = stderr else { return };
    assert!(directory.read("heap.txt").contains(&parent));
    assert_eq!(directory.files(), 4);
}

#[test]
fn a_launcher_hands_the_report_on_to_the_program_that_it_becomes() {
    use std::os::unix::process::CommandExt;
    let directory = Directory::new();
    let stderr = directory.run("heap.txt", &[], || {
        if env::var_os("LAUNCHED").is_none() {
            let mut again = Command::new(env::current_exe().unwrap());
            panic!("{}", again.args(env::args().skip(1)).env("LAUNCHED", "1").exec());
        }
    });
    assert!(stderr.is_none() || directory.files() == 1 && !directory.read("heap.txt").is_empty());
}

#[test]
fn a_report_that_cannot_be_written_gets_one_line_and_the_program_succeeds() {
    let directory = Directory::new();
    let mut cases = vec![
        ("missing/heap.txt", "No such file or directory"),
        ("heap.xls", ".txt, .json, .pb.gz or .html"),
        ("new\nline/heap.txt", "new\\nline"),
    ];
    cases.extend(cfg!(not(feature = "html")).then_some(("heap.html", "feature `html`")));
    cases.extend(cfg!(not(feature = "json")).then_some(("heap.json", "feature `json`")));
    cases.extend(cfg!(not(feature = "pprof")).then_some(("heap.pb.gz", "feature `pprof`")));
    for (name, cause) in cases {
        let pause = || std::thread::sleep(std::time::Duration::from_millis(50));
        let Some(stderr) = directory.run(name, &[("NODALLOC_REPORT_EVERY", "10ms")], pause) else {
            continue;
        };
        assert!(stderr.contains(cause) && stderr.lines().count() == 1, "{stderr}");
        assert_eq!(directory.files(), 0);
    }
}

#[test]
fn a_failed_request_is_explained_and_reported_at_once() {
    let directory = Directory::new();
    let stderr =
        directory.run("heap.txt", &[("NODALLOC_LIMIT", "64M"), ("NODALLOC_LOG", "1")], || {
            let _held = large_blocks(60 * MIB);
            Vec::<u8>::new().try_reserve(8 * MIB).unwrap_err();
            let report = directory.read("heap.txt");
            for part in ["Near a limit", "large_blocks", "cannot allocate 8 MiB"] {
                assert!(report.contains(part), "{report}");
            }
        });
    assert!(stderr.is_none_or(|stderr| stderr.contains("the process limit is reached")));
}

#[test]
fn a_later_failure_is_reported_if_the_heap_has_grown() {
    let directory = Directory::new();
    directory.run("heap.txt", &[("NODALLOC_LIMIT", "64M")], || {
        let fail = |size| std::hint::black_box(Vec::<u8>::new()).try_reserve(size).unwrap_err();
        fail(1024 * MIB);
        let _held = large_blocks(60 * MIB);
        let began = std::time::Instant::now();
        fail(8 * MIB);
        assert!(directory.read("heap.txt").contains("large_blocks"));
        fail(9 * MIB);
        let is_rewritten = directory.read("heap.txt").contains("allocate 9 MiB");
        assert!(!is_rewritten || began.elapsed().as_secs() >= 10);
    });
}

#[test]
fn a_link_is_followed_and_a_stream_is_written_to() {
    let directory = Directory::new();
    if directory.1.is_some() {
        fs::write(directory.0.join("real"), "old").unwrap();
        std::os::unix::fs::symlink("real", directory.0.join("link.txt")).unwrap();
    }
    let linked = directory.run("link.txt", &[], || {});
    assert!(linked.is_none() || directory.read("real").starts_with("Memory of"));
    let stderr = directory.run("/dev/stderr", &[], || {});
    assert!(stderr.is_none_or(|stderr| stderr.starts_with("Memory of")));
}

#[test]
fn a_dangling_link_is_written_through_and_a_loop_gets_one_line() {
    let directory = Directory::new();
    if directory.1.is_some() {
        for (link, target) in [("link.txt", "next"), ("next", "real"), ("loop.txt", "loop.txt")] {
            std::os::unix::fs::symlink(target, directory.0.join(link)).unwrap();
        }
    }
    let linked = directory.run("link.txt", &[], || {});
    assert!(linked.is_none() || directory.read("real").starts_with("Memory of"));
    assert_one_line(directory.run("loop.txt", &[], || {}), "links form a loop");
}

#[track_caller]
fn assert_one_line(stderr: Option<String>, cause: &str) {
    stderr.inspect(|text| assert!(text.contains(cause) && text.lines().count() == 1, "{text}"));
}

#[test]
fn a_pipe_without_a_reader_gets_one_line() {
    let directory = Directory::new();
    let stderr = directory.run("heap.txt", &[], || {
        output_of(Command::new("mkfifo").arg(directory.0.join("heap.txt")));
        // SAFETY: the call has no preconditions. It keeps a failure from hanging the tests.
        unsafe { libc::alarm(60) };
    });
    assert_one_line(stderr, "the pipe has no reader");
}

#[test]
fn a_limit_on_file_sizes_gets_one_line_and_leaves_no_draft() {
    let directory = Directory::new();
    let stderr = directory.run("heap.txt", &[], || {
        let limit = libc::rlimit { rlim_cur: 100, rlim_max: 100 };
        // SAFETY: `limit` is readable.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
    });
    assert_one_line(stderr, "too large");
    assert_eq!(directory.files(), 0);
}

#[test]
fn a_report_takes_little_memory() {
    let directory = Directory::new();
    directory.run("heap.txt", &[], || {
        let _held = large_blocks(8 * MIB);
        let peak = || {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let kibibytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next();
            kibibytes.unwrap().parse::<usize>().unwrap() << 10
        };
        let (before, metadata) = (peak(), nodalloc::stats().total.memory.metadata);
        std::hint::black_box(Vec::<u8>::new()).try_reserve(usize::MAX / 4).unwrap_err();
        assert!(directory.read("heap.txt").contains("large_blocks"));
        assert!(peak() - before < 24 * MIB, "{before} became {}", peak());
        assert!(nodalloc::stats().total.memory.metadata < metadata + 8 * MIB);
    });
}
