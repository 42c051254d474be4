//! The process that runs one row on one contender.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::build::{Builder, Program, benches};
use crate::contender::Contender;
use crate::options::Via;
use crate::plan::Row;

/// Lets `dlopen` take the peers at their defaults, whose initial-exec TLS may not fit otherwise.
const ROOM_FOR_TLS: &str = ":glibc.rtld.optional_static_tls=65536";
/// For the guest's shell: runs its arguments in a new cgroup, with an empty environment.
const IN_NEW_CGROUP: &str =
    r#"cd /sys/fs/cgroup && mkdir row && echo $$ >row/cgroup.procs && exec env -i "$@""#;

#[derive(Clone)]
pub struct Launch {
    program: PathBuf,
    arguments: Vec<OsString>,
    variables: BTreeMap<String, OsString>,
    in_guest: bool,
}

impl Launch {
    /// Builds and installs what the launch needs.
    pub fn new(via: Via, contender: &Contender, row: &Row, builder: &mut Builder) -> Result<Self> {
        let feature = contender.allocator.feature().filter(|_| via != Via::C);
        let checkout = contender.checkout().filter(|_| via != Via::C);
        let fixed = contender.allocator.variables().iter().copied();
        let chosen = contender.settings.0.iter().map(|(n, v)| (n.as_str(), v.as_str()));
        let mut variables: BTreeMap<String, OsString> =
            fixed.chain(chosen).map(|(name, value)| (name.into(), value.into())).collect();
        let is_unmodified = row.program == Program::Unmodified;
        if feature.is_none()
            && let Some(library) = builder.preload(contender)?
        {
            // `programs` preloads it only into the program that it starts.
            let name = if is_unmodified { "PRELOAD" } else { "LD_PRELOAD" };
            variables.insert(name.into(), library.into());
        }
        if is_unmodified {
            builder.install("benches/programs/install", &[])?;
        }
        if via == Via::Guest {
            builder.install("scripts/numa-vm", &["--setup"])?;
        }
        let mut arguments = vec![OsString::from(&row.name)];
        let program = match via {
            Via::Exe | Via::Guest => builder.program(row.program, feature, false, checkout)?,
            // With LTO the system allocator's wrappers vanish, and the rows call `malloc` directly.
            Via::Lto | Via::C => builder.program(row.program, feature, !is_unmodified, checkout)?,
            Via::Handles => builder.program(Program::Handles, feature, false, checkout)?,
            Via::Locks => builder.program(row.program, Some("count-locks"), false, checkout)?,
            Via::Cdylib => {
                let plugin = builder.program(Program::Plugin, feature, false, checkout)?;
                arguments.insert(0, plugin.into());
                variables.entry("GLIBC_TUNABLES".into()).or_default().push(ROOM_FOR_TLS);
                builder.program(Program::Host, None, false, None)?
            }
        };
        Ok(Self { program, arguments, variables, in_guest: via == Via::Guest })
    }

    /// The same row, with a copy of it on each of `threads` threads.
    pub fn on_threads(&self, threads: usize) -> Self {
        let mut launch = self.clone();
        launch.arguments.push(threads.to_string().into());
        launch
    }

    /// The command, and how long to wait for it.
    pub fn command(&self, timeout: Duration) -> (Command, Duration) {
        if self.in_guest {
            // Emulation is slow. The script must give up first, since it has an emulator to stop.
            return (self.guest_command(5 * timeout), 6 * timeout);
        }
        let mut command = Command::new(&self.program);
        // An empty environment keeps every allocator at its defaults.
        command.env_clear().envs(&self.variables).args(&self.arguments);
        (command, timeout)
    }

    fn guest_command(&self, timeout: Duration) -> Command {
        let mut command = Command::new(benches().join("../scripts/numa-vm"));
        command.args(["--timeout", &timeout.as_secs().to_string(), "--file"]).arg(&self.program);
        if let Some(library) = self.variables.get("LD_PRELOAD") {
            command.arg("--file").arg(library);
        }
        command.args(["--", "sh", "-c", IN_NEW_CGROUP, "sh"]);
        for (name, value) in &self.variables {
            command.arg(format!("{name}={}", value.display()));
        }
        command.arg(&self.program).args(&self.arguments);
        command
    }
}
