//! Finding the control sockets of a process, which may be in a container.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// A process, as our own `/proc` shows it.
#[derive(Clone, Debug)]
pub struct Process {
    pub id: u32,
    pub name: String,
    /// Its id in its own namespace, which is in the names of its sockets.
    own_id: u32,
    /// What the kernel says is resident, in bytes.
    pub resident: usize,
    pub is_stopped: bool,
}

fn read_lossy(path: String) -> io::Result<String> {
    fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

impl Process {
    /// A thread's id stands for its process.
    pub fn find(id: u32) -> Result<Self> {
        let status = match read_lossy(format!("/proc/{id}/status")) {
            Err(error) if error.kind() == ErrorKind::NotFound => bail!("there is no process {id}"),
            status => status.with_context(|| format!("cannot look at process {id}"))?,
        };
        let field = |name: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            value.unwrap_or_default().trim()
        };
        let numbers = |name| field(name).split_whitespace().flat_map(str::parse::<u32>);
        if field("State").starts_with('Z') && field("Threads") == "1" {
            bail!("process {id} has ended");
        }
        let id = numbers("Tgid").next().unwrap_or(id);
        Ok(Self {
            id,
            name: field("Name").to_owned(),
            own_id: numbers("NStgid").next_back().unwrap_or(id),
            resident: field("VmRSS").trim_end_matches(" kB").parse().unwrap_or(0) << 10,
            is_stopped: field("State").starts_with(['T', 't']),
        })
    }

    /// The path of a file of one of its threads. The first thread's go when that thread ends.
    fn live_file(&self, name: &str) -> io::Result<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id))?.flatten();
        let mut paths = threads.map(|thread| format!("{}/{name}", thread.path().display()));
        let is_there = |path: &String| !fs::exists(path).is_ok_and(|exists| !exists);
        paths.find(is_there).ok_or(ErrorKind::NotFound.into())
    }

    /// The abstract names that claim to be its sockets. Anyone can make such a name.
    pub fn socket_names(&self) -> Result<Vec<String>> {
        let table = self.live_file("net/unix").and_then(read_lossy);
        let table =
            table.with_context(|| format!("cannot list the sockets of process {}", self.id))?;
        let prefix = format!("nodalloc/{}/", self.own_id);
        let names = table.lines().filter_map(|line| line.rsplit_once(" @")).map(|(_, name)| name);
        let mut names: Vec<_> =
            names.filter(|it| it.starts_with(&prefix)).map(String::from).collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Joins its network namespace, where its abstract names are. This command needs no other.
    pub fn join_network(&self) -> Result<()> {
        let identity = |path: &str| fs::metadata(path).map(|file| file.ino()).ok();
        // Each namespace has its own such file. `ns/net` is hidden once a process changes its user.
        let network = self.live_file("net/unix")?;
        if identity(&network) == identity("/proc/self/net/unix") {
            return Ok(());
        }
        let join = |name, kind| -> io::Result<()> {
            let namespace = File::open(self.live_file(name)?)?;
            Ok(move_into_link_name_space(namespace.as_fd(), Some(kind))?)
        };
        let join_network = || join("ns/net", LinkNameSpaceType::Network);
        // The owner of a rootless container has the right to join only from inside it.
        join_network()
            .or_else(|_| join("ns/user", LinkNameSpaceType::User).and_then(|()| join_network()))
            .ok()
            .with_context(|| {
                let id = self.id;
                format!("process {id} is in another network namespace; run this as root, or inside its container")
            })
    }
}
