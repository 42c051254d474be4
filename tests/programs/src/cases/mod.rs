//! The programs that were written by hand, by subject.

mod container;
mod fork;
mod mallopt;
mod memory;
mod our_threads;
mod process;
mod protections;
mod release;
mod stack;
mod work;

use std::env;
use std::process::Command;

use crate::Case;

pub const GROUPS: &[(&str, &[Case])] = &[
    ("release", release::CASES),
    ("container", container::CASES),
    ("our_threads", our_threads::CASES),
    ("mallopt", mallopt::CASES),
    ("memory", memory::CASES),
    ("work", work::CASES),
    ("fork", fork::CASES),
    ("process", process::CASES),
    ("protections", protections::CASES),
    ("stack", stack::CASES),
];

const RERUN: &str = "PROGRAMS_RERUN";

/// A command that starts the running case again, or `None` in a process that was started so.
fn rerun() -> Option<Command> {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(env::args_os().skip(1)).env(RERUN, "1");
    env::var_os(RERUN).is_none().then_some(command)
}
