//! System call filters for the calling thread, and the threads and processes that it starts.

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter, sock_fprog};
pub use libc::{SECCOMP_RET_ALLOW as ALLOW, SECCOMP_RET_KILL_PROCESS as KILL};

/// The calls of systemd's `@resources` that have to do with placing memory or threads.
pub const RESOURCES: [c_long; 8] = [
    libc::SYS_mbind,
    libc::SYS_migrate_pages,
    libc::SYS_move_pages,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
    libc::SYS_set_mempolicy,
];

/// Adds a filter that answers `calls` with `action`, and all others with `otherwise`.
pub fn filter(calls: &[c_long], action: u32, otherwise: u32) {
    let step = |code: u32, jf, k: u32| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &call in calls {
        steps.extend([step(BPF_JMP | BPF_JEQ, 1, call as u32), step(BPF_RET, 0, action)]);
    }
    steps.push(step(BPF_RET, 0, otherwise));
    let program = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let mode = libc::SECCOMP_MODE_FILTER as usize;
    // SAFETY: the kernel copies the program.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &program), 0);
    }
}

/// Adds a filter that kills the process for `calls`.
pub fn kill_for(calls: &[c_long]) {
    filter(calls, KILL, ALLOW);
}
