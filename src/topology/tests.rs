//! What only the crate can ask: the live cgroup, and the stack that slow paths spend here.

use std::hint::black_box;
use std::{fs, thread};

use super::*;
use crate::sys;

/// The bytes of stack that `work` writes to.
#[inline(never)]
fn stack_taken(work: fn()) -> usize {
    const DEPTH: usize = 16 << 10;
    const PAINT: u8 = 0xa5;
    #[inline(never)]
    fn paint() -> usize {
        black_box(&mut [PAINT; DEPTH]).as_ptr().expose_provenance()
    }
    // The kernel reads the dead frames for us, which Rust may not.
    let (memory, mut after) = (fs::File::open("/proc/self/mem").unwrap(), vec![0; DEPTH]);
    let bottom = paint();
    black_box(work)();
    std::os::unix::fs::FileExt::read_exact_at(&memory, &mut after, bottom as u64).unwrap();
    after.iter().skip_while(|&&byte| byte == PAINT).count()
}

/// Moves the process into a new group with this `memory.high`.
fn join_group(name: &str, high: usize) -> impl Fn(&str, usize) {
    assert!(std::env::var_os("NUMA_VM_LAYOUT").is_some(), "this changes the machine");
    let group = format!("/sys/fs/cgroup/{name}");
    fs::create_dir(&group).unwrap();
    let set = move |file: &str, value: usize| {
        fs::write(format!("{group}/{file}"), value.to_string()).unwrap();
    };
    set("memory.high", high);
    set("cgroup.procs", 0);
    set
}

#[test]
#[ignore = "needs scripts/test-numa"]
fn guest_the_limit_is_followed_and_lazily_freed_pages_are_not_charged() {
    const MIB: usize = 1 << 20;
    let set = join_group("followed", 300 * MIB);
    assert_eq!(memory_limit(), Some(300 * MIB));
    set("memory.max", 200 * MIB);
    assert_eq!(memory_limit(), Some(200 * MIB));
    let start = sys::map(0, 64 * MIB).unwrap().as_ptr();
    // SAFETY: the mapping is ours.
    unsafe { start.write_bytes(1, 64 * MIB) };
    assert!((64 * MIB..72 * MIB).contains(&memory_charged().unwrap()));
    // SAFETY: its contents are not read again.
    unsafe { libc::madvise(start.cast(), 48 * MIB, libc::MADV_FREE) };
    assert!((16 * MIB..28 * MIB).contains(&memory_charged().unwrap()));
}

#[test]
#[ignore = "needs scripts/test-numa"]
fn guest_questions_from_slow_paths_take_little_stack() {
    let _ = join_group("shallow", 1 << 30);
    // Start-up has read the topology before any slow path asks.
    Topology::current();
    let questions: [(&str, fn()); 4] = [
        ("limit", || assert!(memory_limit().is_some())),
        ("charged", || assert!(memory_charged().is_some())),
        ("group", || _ = black_box(Topology::current().cpu_group(1))),
        ("confined", || _ = black_box(Topology::current().thread_is_confined_to(0.into()))),
    ];
    for (name, question) in questions {
        let taken = thread::spawn(move || stack_taken(question)).join().unwrap();
        eprintln!("{name}: {taken} bytes of stack");
        assert!(taken < 1536);
    }
}
