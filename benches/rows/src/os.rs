//! What the workloads ask of Linux. Reading a size or a counter never calls the allocator, which
//! might take that as its cue to release memory.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::Duration;
use std::{mem, ptr};

use crate::sizes::MIB;

pub fn resident_mib() -> f64 {
    status_mib("VmRSS:")
}

pub fn anonymous_mib() -> f64 {
    status_mib("RssAnon:")
}

pub fn peak_mib() -> f64 {
    status_mib("VmHWM:")
}

/// What the process's cgroup is charged, if it is a version 2 cgroup with no other process.
pub fn charged_mib() -> Option<f64> {
    own_cgroup_mib("memory.current")
}

/// The most that such a cgroup has been charged.
pub fn peak_charged_mib() -> Option<f64> {
    own_cgroup_mib("memory.peak")
}

fn own_cgroup_mib(counter: &str) -> Option<f64> {
    let mut buffer = [0; 4096];
    let cgroups = read("/proc/self/cgroup", &mut buffer)?;
    let cgroup = cgroups.lines().find_map(|line| line.strip_prefix("0::"))?;
    let number = |file: &str| {
        let mut path = io::Cursor::new([0; 256]);
        write!(path, "/sys/fs/cgroup{cgroup}/{file}").ok()?;
        let path = str::from_utf8(&path.get_ref()[..path.position() as usize]).ok()?;
        read(path, &mut [0; 64])?.trim().parse::<u64>().ok()
    };
    // A list of several processes is not a number.
    let is_alone = number("cgroup.procs")? == process::id().into();
    Some(number(counter).filter(|_| is_alone)? as f64 / MIB as f64)
}

fn status_mib(field: &str) -> f64 {
    let kib = read("/proc/self/status", &mut [0; 8192])
        .and_then(|status| status.split_once(field)?.1.split_whitespace().next())
        .and_then(|number| number.parse::<f64>().ok());
    kib.expect("/proc/self/status gives the resident sizes") / 1024.0
}

/// The start of a file that the kernel generates.
fn read<'a>(path: &str, buffer: &'a mut [u8]) -> Option<&'a str> {
    let length = File::open(path).ok()?.read(buffer).ok()?;
    str::from_utf8(&buffer[..length]).ok()
}

fn check(call: &str, result: impl Into<i64>) {
    assert!(result.into() >= 0, "{call}: {}", io::Error::last_os_error());
}

fn usage(who: libc::c_int) -> libc::rusage {
    // SAFETY: `rusage` is plain integers, and the call writes only to it.
    unsafe {
        let mut usage = mem::zeroed();
        check("getrusage", libc::getrusage(who, &mut usage));
        usage
    }
}

/// Page faults of the whole process so far.
pub fn faults() -> u64 {
    usage(libc::RUSAGE_SELF).ru_minflt as u64
}

/// CPU time of the whole process so far.
pub fn cpu_time() -> Duration {
    let usage = usage(libc::RUSAGE_SELF);
    let micros = |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec) as u64;
    Duration::from_micros(micros(usage.ru_utime) + micros(usage.ru_stime))
}

/// The peak resident size of the largest descendant that has been waited for.
pub fn peak_of_children_mib() -> f64 {
    usage(libc::RUSAGE_CHILDREN).ru_maxrss as f64 / 1024.0
}

/// Has the kernel kill the program when the thread that started it ends, so that a hung program
/// does not outlive its row.
pub fn end_with_this_thread(command: &mut Command) {
    // SAFETY: the closure makes one system call, with no pointers, which is safe after a fork.
    unsafe {
        command.pre_exec(|| match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as usize) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        })
    };
}

/// From now on one fault is one base page.
pub fn disable_huge_pages() {
    // SAFETY: this option takes no pointers.
    let result = unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize) };
    check("prctl", result);
}

/// The CPUs that the calling thread may run on.
pub fn allowed_cpus() -> Vec<usize> {
    // SAFETY: a zeroed set is valid, the call is given its size, and each index is below its limit.
    unsafe {
        let mut set = mem::zeroed();
        let result = libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        check("sched_getaffinity", result);
        let cpus = 0..libc::CPU_SETSIZE as usize;
        cpus.filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

/// Confines the calling thread to `cpu` and returns that CPU's node.
pub fn pin_to(cpu: usize) -> i32 {
    let mut node = 0;
    // SAFETY: a zeroed set is valid and the call is given its size; `getcpu` writes only to `node`.
    unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        let result = libc::sched_setaffinity(0, size_of_val(&set), &set);
        check("sched_setaffinity", result);
        let unused = ptr::null_mut::<u32>();
        let result = libc::syscall(libc::SYS_getcpu, unused, &raw mut node, unused);
        check("getcpu", result);
    }
    node
}

/// The node that holds each address.
pub fn nodes_of(addresses: &[*const u64]) -> Vec<i32> {
    let mut nodes = vec![0; addresses.len()];
    // SAFETY: both arrays have the length given, and with no target nodes nothing is moved.
    let result = unsafe {
        libc::syscall(
            libc::SYS_move_pages,
            0usize,
            addresses.len(),
            addresses.as_ptr(),
            ptr::null::<i32>(),
            nodes.as_mut_ptr(),
            0usize,
        )
    };
    check("move_pages", result);
    nodes
}
