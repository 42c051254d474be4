//! What the programs ask of the kernel.

use std::ffi::{c_int, c_long};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{env, mem};

use memmap2::{Advice, MmapMut};

use crate::{KIB, PAGE};

/// Panics with `errno` unless a call returned zero.
#[track_caller]
pub fn check(result: impl Into<c_long>) {
    assert!(result.into() == 0, "{}", io::Error::last_os_error());
}

/// The number after `key` in a file. It allocates nothing, since that could release memory.
fn number_after(key: &str, path: &str) -> usize {
    let mut text = [0; 4 * KIB];
    let len = File::open(path).unwrap().read(&mut text).unwrap();
    let (_, rest) = str::from_utf8(&text[..len]).unwrap().split_once(key).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

/// With the page tables, for which a cgroup is charged too.
pub fn resident() -> usize {
    ["VmRSS:", "VmPTE:"].map(|key| number_after(key, "/proc/self/status") * KIB).iter().sum()
}

pub fn lazily_freed() -> usize {
    number_after("LazyFree:", "/proc/self/smaps_rollup") * KIB
}

pub fn peak() -> usize {
    number_after("VmHWM:", "/proc/self/status") * KIB
}

pub fn thread_count() -> usize {
    number_after("Threads:", "/proc/self/status")
}

pub fn memory_and_swap() -> usize {
    ["MemTotal:", "SwapTotal:"].map(|key| number_after(key, "/proc/meminfo") * KIB).iter().sum()
}

pub fn commit_limit() -> usize {
    number_after("CommitLimit:", "/proc/meminfo") * KIB
}

/// Whether this is the guest of scripts/numa-vm, whose kernel the tests may change.
pub fn is_in_guest() -> bool {
    env::var_os("NUMA_VM_LAYOUT").is_some()
}

/// In the guest, the harness starts a program in its cgroup's directory.
pub fn cgroup_number(file: &str) -> usize {
    number_after("", file)
}

pub fn set_in_cgroup(file: &str, value: &str) {
    assert!(is_in_guest());
    fs::write(file, value).unwrap();
}

/// Resident memory that is not the allocator's.
pub fn fill_outside_heap(size: usize) -> MmapMut {
    let mut pages = MmapMut::map_anon(size).unwrap();
    // Huge pages fill quickly, so no timer of the allocator's comes to the rescue in a slow guest.
    pages.advise(Advice::HugePage).unwrap();
    pages.iter_mut().step_by(PAGE).for_each(|byte| *byte = 1);
    pages
}

fn usage() -> libc::rusage {
    // SAFETY: zero is valid for every field, and the kernel writes one `rusage`.
    unsafe {
        let mut usage = mem::zeroed();
        check(libc::getrusage(libc::RUSAGE_SELF, &mut usage));
        usage
    }
}

pub fn page_faults() -> usize {
    usage().ru_minflt as usize
}

/// How often a thread of this process has gone to sleep.
pub fn sleeps() -> usize {
    usage().ru_nvcsw as usize
}

pub fn set_limit(resource: libc::__rlimit_resource_t, value: usize) {
    let limit = libc::rlimit { rlim_cur: value as u64, rlim_max: value as u64 };
    // SAFETY: the kernel only reads `limit`.
    check(unsafe { libc::setrlimit(resource, &limit) });
}

/// The CPUs that a thread may run on. Zero stands for the caller.
pub fn allowed_cpus(thread: libc::pid_t) -> Vec<usize> {
    // SAFETY: a zeroed set is empty, the kernel writes within it, and each CPU asked for is in range.
    unsafe {
        let mut set = mem::zeroed();
        check(libc::sched_getaffinity(thread, size_of_val(&set), &mut set));
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

pub fn pin_to(cpu: usize) {
    // SAFETY: a zeroed set is empty, and the kernel only reads it.
    unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        check(libc::sched_setaffinity(0, size_of_val(&set), &set));
    }
}

/// Forks, runs `work` in the child, and waits for that.
pub fn in_child(work: impl FnOnce()) -> ExitStatus {
    wait_for(fork().unwrap_or_else(|| {
        work();
        // SAFETY: the call has no preconditions.
        unsafe { libc::_exit(0) }
    }))
}

/// The child's id, or `None` in the child.
pub fn fork() -> Option<libc::pid_t> {
    // SAFETY: the children only allocate and start threads, which glibc allows.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "fork: {}", io::Error::last_os_error());
    (child != 0).then_some(child)
}

pub fn wait_for(child: libc::pid_t) -> ExitStatus {
    let mut status: c_int = 0;
    // SAFETY: the kernel writes one int.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    ExitStatus::from_raw(status)
}

/// From now on, these system calls of this thread and its descendants meet a seccomp `action`.
pub fn filter_calls(calls: &[c_long], action: u32) {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 1));
        steps.push(step(libc::BPF_RET, action, 0));
    }
    steps.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the kernel only reads the filter, whose length is that of `steps`.
    unsafe {
        check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize));
        check(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &filter));
    }
}
