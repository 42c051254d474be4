//! Filters that kill. `tests/numa` has what they do to placement on several nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, ptr, thread};

use nodalloc::source::{Mapped, Source};
use nodalloc::{NodeId, Topology, debug};

use crate::seccomp::*;
use crate::support::{MIB, Random, isolated, single_threaded};

fn home() -> NodeId {
    Topology::current().home_node()
}

fn binds() -> bool {
    Mapped::bound_to(home()).acquire(MIB, 1).is_ok()
}

fn finds_pages() -> bool {
    nodalloc::nodes_of(&[1u8]).is_ok()
}

fn on_a_thread(work: impl FnOnce() + Send) {
    thread::scope(|scope| _ = scope.spawn(work));
}

/// Blocks of every kind come and go on two threads.
fn use_the_heap() {
    let blocks = Random(1).blocks(64 * MIB, 4, 23);
    on_a_thread(|| drop((blocks, Random(2).blocks(16 * MIB, 4, 20))));
    let mut growing = vec![0u8; 40 * MIB];
    growing.resize(100 * MIB, 1);
    drop(growing);
    nodalloc::trim();
    assert!(nodalloc::stats().total.memory.in_use < 16 * MIB);
}

/// The page faults of all children that have been waited for. Any child has some.
fn faults_of_children() -> i64 {
    // SAFETY: zeroes are a valid `rusage`, and it is writable.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage.ru_minflt
    }
}

#[test]
fn a_forbidden_call_is_an_error_or_a_logged_fallback() {
    isolated(&[], || {
        kill_for(&RESOURCES);
        assert!(!binds());
        assert_eq!(nodalloc::nodes_of(&[1u8]).unwrap_err().raw_os_error(), Some(libc::EPERM));
        assert!(Mapped::preferring(home()).acquire(MIB, 1).is_ok());
        assert!(debug::events().iter().any(|it| it.event.to_string().contains("forbids mbind")));
    });
}

#[test]
fn each_call_is_judged_alone_and_again_after_each_new_filter() {
    isolated(&[], || {
        kill_for(&[libc::SYS_mincore]);
        assert!(binds() && finds_pages());
        kill_for(&[libc::SYS_move_pages]);
        assert!(binds() && !finds_pages());
        filter(&[libc::SYS_mbind], libc::SECCOMP_RET_TRAP, ALLOW);
        assert!(!binds());
    });
}

#[test]
fn a_filter_counts_only_for_its_own_thread() {
    isolated(&[], || {
        for (call, is_bound) in [(libc::SYS_mincore, true), (libc::SYS_mbind, false)].repeat(2) {
            on_a_thread(|| (kill_for(&[call]), assert_eq!(binds(), is_bound)).1);
            assert!(binds());
        }
    });
}

#[test]
fn an_inherited_filter_is_tried_once_for_all_threads() {
    if std::env::var_os("IS_FILTERED").is_none() {
        kill_for(&[libc::SYS_move_pages]);
    }
    isolated(&[("IS_FILTERED", "1")], || {
        assert!(binds() && !finds_pages());
        let faults = faults_of_children();
        assert!(faults > 0);
        (0..4).for_each(|_| on_a_thread(|| assert!(binds() && !finds_pages())));
        assert_eq!(faults_of_children(), faults);
    });
}

#[test]
fn trying_a_call_leaves_no_trace_in_the_program() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn on_fork() {
        CALLS.fetch_add(1, Relaxed);
    }
    extern "C" fn on_signal(_: i32) {
        CALLS.fetch_add(1, Relaxed);
    }
    single_threaded(&[], || {
        let folder = tempfile::tempdir().unwrap();
        std::env::set_current_dir(&folder).unwrap();
        let mut cores = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `cores` is writable, and the handlers only count.
        unsafe {
            libc::getrlimit(libc::RLIMIT_CORE, &mut cores);
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: cores.rlim_max, ..cores });
            libc::pthread_atfork(Some(on_fork), Some(on_fork), None);
            libc::signal(libc::SIGCHLD, on_signal as *const () as usize);
        }
        kill_for(&RESOURCES);
        assert!(!binds() && faults_of_children() > 0);
        // SAFETY: no status is asked for.
        let child = unsafe { libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG | libc::__WALL) };
        assert_eq!((child, CALLS.load(Relaxed)), (-1, 0));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    });
}

#[test]
fn the_defaults_survive_and_start_no_child_on_one_node() {
    single_threaded(&[], || {
        crate::threads::pin();
        kill_for(&[&RESOURCES[..], &[libc::SYS_mincore]].concat());
        use_the_heap();
        assert!(Topology::current().is_numa() || faults_of_children() == 0);
    });
}

/// The calls in those rows of the manual's table for which `is_wanted` holds.
fn listed(is_wanted: impl Fn(&str) -> bool) -> BTreeSet<&'static str> {
    let manual = include_str!("../../docs/platforms.md");
    let (_, section) = manual.split_once("## System calls").unwrap();
    let rows = section.lines().skip_while(|it| !it.starts_with('|'));
    let rows = rows.take_while(|it| it.starts_with('|')).filter(|row| is_wanted(row));
    rows.flat_map(|row| row.split('|').nth(2).unwrap().split('`').skip(1).step_by(2)).collect()
}

fn output_of(command: &[&str]) -> String {
    let output = Command::new(command[0]).args(&command[1..]).stdin(Stdio::null()).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn the_manual_lists_every_call_of_a_workload() {
    let macros = output_of(&["cc", "-dM", "-E", "-include", "sys/syscall.h", "-"]);
    let numbers = macros.lines().filter_map(|line| {
        let (name, number) = line.strip_prefix("#define __NR_")?.split_once(' ')?;
        listed(|_| true).contains(name).then(|| number.parse().ok())?
    });
    let numbers: Vec<_> = numbers.collect();
    single_threaded(&[("NODALLOC_LOG", "3"), ("NODALLOC_LIMIT", "90%")], || {
        filter(&numbers, ALLOW, KILL);
        use_the_heap();
        assert!(binds() && finds_pages());
        Topology::current().confine_thread(home()).unwrap();
    });
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_allows_every_call_that_is_not_tried_first() {
    fn members<'a>(sets: &BTreeMap<&str, Vec<&'a str>>, name: &'a str) -> BTreeSet<&'a str> {
        let Some(set) = sets.get(name) else { return [name].into() };
        set.iter().flat_map(|member| members(sets, member)).collect()
    }
    let text = output_of(&["systemd-analyze", "syscall-filter"]);
    let sets = text.split("\n\n").filter_map(|set| {
        let mut names = set.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        Some((names.next()?, names.collect()))
    });
    let sets = sets.collect();
    let (service, resources) = (members(&sets, "@system-service"), members(&sets, "@resources"));
    let outside = &listed(|_| true) - &(&service - &resources);
    assert_eq!(outside, listed(|row| row.starts_with("| Restricted")));
    assert_eq!(outside.len(), 4);
}
