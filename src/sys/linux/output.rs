//! Writing files for a program that must neither hang nor die of it.

use core::ffi::c_int;
use core::{mem, ptr};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use super::checked;

/// Opens a terminal, a pipe or the like for appending. It does not wait for a pipe's reader to come.
pub(crate) fn open_stream(path: &Path) -> io::Result<File> {
    let is_pipe = || fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo());
    let opened = File::options().append(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = opened.map_err(|error| match error.raw_os_error() {
        Some(libc::ENXIO) if is_pipe() => io::Error::other("the pipe has no reader"),
        _ => error,
    })?;
    // SAFETY: the descriptor is ours. Writes do wait, so that a slow reader gets everything.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_APPEND) };
    Ok(file)
}

/// Runs `work`, whose writes to a closed pipe or past the limit on file sizes only return errors.
pub(crate) fn without_write_signals(work: impl FnOnce()) {
    // SAFETY: these are plain C data, for which zero is valid. It is the empty set.
    let (mut signals, mut before) = unsafe { mem::zeroed() };
    // SAFETY: every pointer is to a local.
    unsafe {
        libc::sigaddset(&mut signals, libc::SIGPIPE);
        libc::sigaddset(&mut signals, libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, &mut before);
    }
    work();
    // Both signals go to the thread that writes, so they are pending here.
    // SAFETY: every pointer is to a local, or is null where the call allows that.
    unsafe {
        let at_once = libc::timespec::default();
        while checked(|| libc::sigtimedwait(&signals, ptr::null_mut(), &at_once)).is_ok() {}
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
}

/// Runs `work` so that `pthread_cancel` does not take effect in it. Opening, reading and writing
/// are cancellation points, and the unwinding that starts there aborts when it reaches `malloc`.
pub(crate) fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    const DISABLE: c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
    }
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            pthread_setcancelstate(self.0, &mut 0);
        }
    }
    let mut before = Restore(DISABLE);
    pthread_setcancelstate(DISABLE, &mut before.0);
    work()
}
