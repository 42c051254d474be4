//! `nodalloc run`: becomes the program, with the library preloaded.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fmt};

use crate::library;
use crate::output::note;
use crate::program::{self, Obstacle};
use crate::settings::Settings;

/// On under `run`, unless an option or the environment says otherwise.
const ON_BY_DEFAULT: &str = "NODALLOC_CONTROL";

#[derive(clap::Args)]
pub struct Options {
    /// Leave out the socket and its threads, for programs that must have one thread, such as unshare
    #[arg(long, conflicts_with = "CONTROL")]
    no_control: bool,
    #[command(flatten)]
    location: library::Location,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
    #[command(flatten)]
    settings: Settings,
}

/// The program could not be started.
#[derive(Debug)]
pub struct CannotRun(OsString, io::Error);

impl CannotRun {
    /// What a shell would exit with.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.1.kind() == ErrorKind::NotFound { 127 } else { 126 })
    }
}

impl fmt::Display for CannotRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot run {}: {}", self.0.display(), self.1)
    }
}

impl std::error::Error for CannotRun {}

/// Our library, then what is preloaded already. Another allocator is left out: the functions that
/// only it defines would hand out blocks that our `free` does not know.
fn preload_list(library: &Path) -> OsString {
    let mut list = library.as_os_str().to_owned();
    let existing = env::var_os("LD_PRELOAD").unwrap_or_default();
    for entry in existing.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes) {
        let name = Path::new(entry).file_name().unwrap_or_default().to_string_lossy();
        if name.contains("malloc") {
            note(format_args!(
                "leaving {} out of LD_PRELOAD: it is an allocator too",
                entry.display()
            ));
        } else if !entry.is_empty() && name != library::NAME {
            list.push(":");
            list.push(entry);
        }
    }
    list
}

/// Returns only if it fails.
pub fn become_program(options: Options) -> anyhow::Error {
    let (name, arguments) = options.command.split_first().expect("clap requires a program");
    let mut command = Command::new(name);
    command.args(arguments);
    if env::var_os(ON_BY_DEFAULT).is_none_or(|value| value.as_bytes().trim_ascii().is_empty()) {
        command.env(ON_BY_DEFAULT, "1");
    }
    command.envs(options.settings.0);
    if options.no_control {
        command.env("NODALLOC_CONTROL", "0");
    }
    let obstacle = program::obstacle(name);
    if let Some((path, obstacle)) = &obstacle {
        note(format_args!(
            "{} {obstacle}, so nodalloc cannot be preloaded into it",
            path.display()
        ));
    }
    // A static program's children can still be preloaded. A foreign loader would complain, or stop.
    if !matches!(obstacle, Some((_, Obstacle::Foreign))) {
        match options.location.unpack() {
            Ok(folder) => command.env("LD_PRELOAD", preload_list(&folder.join(library::NAME))),
            Err(error) => return error,
        };
    }
    CannotRun(name.clone(), command.exec()).into()
}
