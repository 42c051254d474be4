//! Requests to the control socket of a process.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use serde::de::DeserializeOwned;

use crate::discovery::Process;
use crate::output::note;
use crate::status::{Holders, Status};

/// A process that has just started, forked or become another program opens its socket within this.
const OPENING_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Reading the symbols of a large program takes long.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_HEADER: u64 = 32;
const LONGEST_REPLY: u64 = 1 << 30;

/// The process to talk to.
#[derive(Clone, Copy, clap::Args)]
pub struct Target {
    /// The process id
    pid: u32,
    /// Which heap, counted from 1, where several copies of nodalloc are loaded [default: the largest]
    #[arg(long, value_name = "N")]
    heap: Option<usize>,
}

/// One copy of nodalloc in a process.
pub struct Heap {
    pub process: Process,
    socket_name: String,
}

impl Target {
    fn heaps(&self) -> Result<Vec<Heap>> {
        let deadline = Instant::now() + OPENING_TIMEOUT;
        loop {
            let process = Process::find(self.pid)?;
            let names = process.socket_names()?;
            if !names.is_empty() {
                process.join_network()?;
            }
            let heaps =
                names.into_iter().map(|name| Heap { process: process.clone(), socket_name: name });
            let heaps: Vec<_> = heaps.filter(|heap| heap.connect().is_ok()).collect();
            if !heaps.is_empty() {
                return Ok(heaps);
            }
            let Process { id, name, .. } = process;
            ensure!(
                Instant::now() < deadline,
                "process {id} ({name}) has no control socket; start it with `nodalloc run`, or with \
                 NODALLOC_CONTROL=1 if it is built with nodalloc"
            );
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// The heap, and what to tell the user if we had to choose it.
    pub fn choose(&self) -> Result<(Heap, Option<String>)> {
        let mut heaps = self.heaps()?;
        let (id, count) = (heaps[0].process.id, heaps.len());
        if let Some(number) = self.heap.or((count == 1).then_some(1)) {
            ensure!(
                (1..=count).contains(&number),
                "process {id} has no heap {number}; it has {count}"
            );
            return Ok((heaps.swap_remove(number - 1), None));
        }
        let sizes = heaps.iter().map(|heap| Ok(heap.status()?.total.in_use));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        let number = (1..=count).max_by_key(|number| sizes[number - 1]).unwrap_or(1);
        let notice =
            format!("process {id} has {count} heaps; this is the largest, --heap {number}");
        Ok((heaps.swap_remove(number - 1), Some(notice)))
    }

    pub fn find(&self) -> Result<Heap> {
        let (heap, notice) = self.choose()?;
        notice.into_iter().for_each(note);
        Ok(heap)
    }
}

impl Heap {
    /// Connects, and has the kernel confirm that the other end is the process.
    fn connect(&self) -> Result<UnixStream> {
        let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(CONNECT_TIMEOUT))?;
        sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(REPLY_TIMEOUT))?;
        let address = SocketAddrUnix::new_abstract_name(self.socket_name.as_bytes())?;
        rustix::net::connect(&socket, &address)?;
        ensure!(peer_process(&socket)? == self.process.id, "its socket belongs to another process");
        Ok(socket.into())
    }

    fn exchange(&self, request: &str) -> Result<Vec<u8>> {
        ensure!(!Process::find(self.process.id)?.is_stopped, "it is stopped, and cannot answer");
        let mut stream = self.connect()?;
        // A process that turns us away closes at once. Its reason is there to read all the same.
        drop(stream.write_all(format!("{}\n", request.replace('\n', " ")).as_bytes()));
        let explain = |error: io::Error| match error.kind() {
            ErrorKind::WouldBlock => anyhow!("no answer in {} s", REPLY_TIMEOUT.as_secs()),
            _ => error.into(),
        };
        let (mut reader, mut header, mut body) =
            (BufReader::new(stream), String::new(), Vec::new());
        reader.by_ref().take(LONGEST_HEADER).read_line(&mut header).map_err(explain)?;
        let (word, length) = header.trim().split_once(' ').context("it hung up")?;
        let length = length.parse().ok().filter(|&length| length <= LONGEST_REPLY);
        let length = length.context("its reply is not nodalloc's, or is over 1 GiB")?;
        reader.take(length).read_to_end(&mut body).map_err(explain)?;
        ensure!(body.len() as u64 == length, "it hung up in the middle of its reply");
        if word != "ok" {
            bail!("{}", String::from_utf8_lossy(&body));
        }
        Ok(body)
    }

    pub fn request(&self, request: &str) -> Result<Vec<u8>> {
        self.exchange(request).with_context(|| format!("process {}", self.process.id))
    }

    fn ask<T: DeserializeOwned>(&self, request: &str) -> Result<T> {
        serde_json::from_slice(&self.request(request)?).with_context(|| {
            format!("process {} runs another version of nodalloc", self.process.id)
        })
    }

    pub fn status(&self) -> Result<Status> {
        self.ask("status")
    }

    pub fn code(&self) -> Result<Holders> {
        self.ask("code")
    }

    pub fn sampling_hint(&self) -> String {
        let id = self.process.id;
        format!(
            "sampling is off; `nodalloc sample start {id}` records the code that allocates from then on"
        )
    }
}

/// The id of the process that listens, in our namespace. It is 0 if we cannot see that process.
fn peer_process(socket: &impl std::os::fd::AsRawFd) -> io::Result<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (place, mut size) = ((&raw mut peer).cast(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `size` bytes to `peer`.
    match unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size)
    } {
        0 => Ok(peer.pid as u32),
        _ => Err(io::Error::last_os_error()),
    }
}
