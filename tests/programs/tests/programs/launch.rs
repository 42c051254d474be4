//! Running one program in one way.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use parking_lot::RwLock;
use programs::{Case, Figure, Way};

use crate::guest::Conditions;

/// It only keeps a failure from hanging, so it is generous enough for a busy machine.
const TIMEOUT: Duration = Duration::from_secs(90);

/// A program's figures, or why it has none.
pub type Outcome = Result<Vec<Figure>, String>;

pub fn launch(argument: &str, case: &Case, way: Way) -> Outcome {
    static MACHINE: RwLock<()> = RwLock::new(());
    let _alone = case.is_alone.then(|| MACHINE.write());
    let _shared = (!case.is_alone).then(|| MACHINE.read());

    let mut command = command(case, way)?;
    let _conditions = case.needs_guest.then(|| Conditions::set(case, &mut command)).transpose()?;
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.arg(argument).stdin(Stdio::null()).process_group(0);
    command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let status = finish(command.spawn().map_err(|error| format!("{command:?}: {error}"))?);
    let [stdout, stderr] = [stdout, stderr].map(contents);
    match status {
        Some(status) if status.success() => {}
        Some(status) => return Err(format!("{status}\n{stderr}")),
        None => return Err(format!("still running after {TIMEOUT:?}\n{stderr}")),
    }
    let parse = |line| Figure::parse(line).ok_or_else(|| format!("not a figure: {line}"));
    let calls = case.spare_system_calls.map(|spare| system_calls(&stderr, spare));
    stdout.lines().map(parse).chain(calls).collect()
}

fn library() -> Result<PathBuf, String> {
    let built = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/release/libnodalloc.so");
    let path = PathBuf::from(env::var_os("PROGRAMS_LIBRARY").unwrap_or(built.into()));
    // The loader would only warn, and the program would pass on glibc.
    path.canonicalize().map_err(|error| format!("{}: {error}", path.display()))
}

fn command(case: &Case, way: Way) -> Result<Command, String> {
    let program = match way {
        Way::Glibc | Way::Preloaded => env!("CARGO_BIN_EXE_on-malloc"),
        Way::Global => env!("CARGO_BIN_EXE_on-numa-alloc"),
    };
    let preload = if way == Way::Preloaded { library()? } else { PathBuf::new() };
    let mut command;
    if case.spare_system_calls.is_some() {
        command = Command::new("strace");
        // Tracing makes threads wait for each other, so their waits do not count.
        command.args(["-f", "-c", "-U", "calls", "-e", "trace=!futex,sched_yield", "-E"]);
        command.arg(format!("LD_PRELOAD={}", preload.display())).arg(program);
    } else {
        command = Command::new(program);
        command.env("LD_PRELOAD", preload);
    }
    // Cargo's search path would add system calls, and the user's settings are not the defaults.
    let is_foreign = |name: &str| name == "LD_LIBRARY_PATH" || name.starts_with("NODALLOC_");
    for (name, _) in env::vars_os().filter(|(name, _)| is_foreign(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.env(Way::VARIABLE, way.name()).envs(case.variables.iter().copied());
    Ok(command)
}

/// Reads the last line of strace's summary.
fn system_calls(summary: &str, spare: usize) -> Result<Figure, String> {
    let total = summary.lines().last().and_then(|line| line.trim().strip_suffix(" total"));
    let total = total.and_then(|total| total.parse().ok());
    Ok(Figure::count("system calls", total.ok_or(format!("no total in {summary}"))?, spare))
}

/// Waits for the child. If that takes too long, kills it with its descendants and returns `None`.
fn finish(mut child: Child) -> Option<ExitStatus> {
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait().unwrap() {
            return Some(status);
        }
        thread::sleep(Duration::from_millis(40));
    }
    // SAFETY: the call touches no memory. The child leads this group, and has not been reaped.
    unsafe { libc::killpg(child.id() as libc::pid_t, libc::SIGKILL) };
    child.wait().unwrap();
    None
}

fn contents(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}
