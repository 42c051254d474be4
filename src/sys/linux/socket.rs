//! System calls for the control socket. Unlike the rest of `sys`, these functions may allocate.

use core::mem;
use core::time::Duration;
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::{fs, io};

fn succeeded(result: libc::c_long) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Gives this thread a table of descriptors of its own, which is empty.
///
/// # Safety
/// From now on the thread uses no descriptor that it has not opened itself, and starts no thread.
unsafe fn leave_descriptor_table() -> io::Result<()> {
    // SAFETY: the kernel copies the table first, so the program's descriptors stay open.
    let closed =
        unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
    if closed == 0 {
        return Ok(());
    }
    // Before Linux 5.9 it takes two steps.
    let names = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
    // SAFETY: the call touches no memory.
    succeeded(unsafe { libc::unshare(libc::CLONE_FILES) }.into())?;
    let open: Vec<RawFd> = fs::read_dir("/proc/thread-self/fd")?.filter_map(names).collect();
    for descriptor in open {
        // SAFETY: this closes the thread's own copy, which nothing refers to.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Listens under an abstract name, which goes when the socket does. Neither the socket nor anything
/// else that this thread opens from now on is among the program's descriptors.
///
/// # Safety
/// As [`leave_descriptor_table`], even if this fails.
pub(crate) unsafe fn listen_privately(name: &str) -> io::Result<UnixListener> {
    // SAFETY: the caller keeps to its own descriptors from now on.
    unsafe { leave_descriptor_table() }?;
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    // The listener is descriptor 0. With 1 and 2 taken too, a stray message cannot reach a client.
    for standard in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        // SAFETY: the table is this thread's, and holds only the listener.
        succeeded(unsafe { libc::dup2(listener.as_raw_fd(), standard) }.into())?;
    }
    Ok(listener)
}

/// Whether the other end is root, or the user that this process now runs as.
pub(crate) fn is_trusted(stream: &UnixStream) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: 0 };
    let mut size = mem::size_of_val(&peer) as libc::socklen_t;
    let (socket, place) = (stream.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `size` bytes to `peer`, and `geteuid` has no preconditions.
    let (result, own) = unsafe {
        let result =
            libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size);
        (result, libc::geteuid())
    };
    result == 0 && (peer.uid == 0 || peer.uid == own) && !may_be_a_stranger(peer.uid)
}

/// Inside a user namespace, all users from outside it appear under one id, usually nobody's.
fn may_be_a_stranger(user: libc::uid_t) -> bool {
    let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid");
    let overflow = overflow.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(65534);
    let maps_everyone = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    user == overflow && !fs::read_to_string("/proc/self/uid_map").is_ok_and(maps_everyone)
}

/// What to wait for on a socket.
#[derive(Clone, Copy)]
pub(crate) enum Interest {
    Reading(RawFd),
    Writing(RawFd),
}

/// Waits until one of the sockets is ready, or for `timeout`.
pub(crate) fn wait(interests: impl Iterator<Item = Interest>, timeout: Duration) {
    let entry = |interest| match interest {
        Interest::Reading(fd) => libc::pollfd { fd, events: libc::POLLIN, revents: 0 },
        Interest::Writing(fd) => libc::pollfd { fd, events: libc::POLLOUT, revents: 0 },
    };
    let mut entries: Vec<_> = interests.map(entry).collect();
    let (start, count) = (entries.as_mut_ptr(), entries.len());
    // SAFETY: the kernel writes only to those `count` entries.
    let result = unsafe { libc::poll(start, count as _, timeout.as_millis() as _) };
    // It fails at once in a process that has forbidden itself descriptors.
    if result == -1 && io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
        std::thread::sleep(timeout);
    }
}

/// The kernel's number for a thread.
#[derive(Clone, Copy)]
pub(crate) struct KernelThread(libc::c_long);

impl KernelThread {
    pub(crate) fn current() -> Self {
        // SAFETY: the call has no preconditions.
        Self(unsafe { libc::syscall(libc::SYS_gettid) })
    }

    pub(crate) fn is_alive(self) -> bool {
        // SAFETY: signal 0 is never sent.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), self.0, 0) == 0 }
    }
}

/// Whether the first thread still runs, or another whose name does not start with `prefix`.
pub(crate) fn has_thread_not_named(prefix: &str) -> io::Result<bool> {
    for (position, thread) in fs::read_dir("/proc/self/task")?.enumerate() {
        // A thread that has just ended may have started another, which the list lacks.
        let Ok(stat) = fs::read(thread?.path().join("stat")) else { return Ok(true) };
        let stat = String::from_utf8_lossy(&stat);
        let fields = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(") "));
        let (name, state) = fields.ok_or(io::ErrorKind::InvalidData)?;
        // A first thread that has ended stays in the list, as a zombie.
        if !state.starts_with('Z') && (position == 0 || !name.starts_with(prefix)) {
            return Ok(true);
        }
    }
    Ok(false)
}
