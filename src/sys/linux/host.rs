//! What the host says about itself: the environment, and the kernel's small text files.

use core::ffi::{CStr, c_char};
use core::fmt;
use std::io::Write;

use super::{Errno, checked};
use crate::sys::Scratch;

/// Whether heaps can be built from mappings here.
pub(crate) const MAPS_PAGES: bool = true;

/// Whether linking this crate replaces `malloc`.
pub(crate) const OVERRIDES_MALLOC: bool = cfg!(feature = "override-malloc");

/// Shows `visit` every `NAME=value`. A setuid program's come from a less trusted user: it sees none.
pub(crate) fn trusted_environment(mut visit: impl FnMut(&[u8])) {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    // SAFETY: the call has no preconditions.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return;
    }
    // SAFETY: whoever changes the environment promises that no other thread reads it.
    let entries = unsafe { environ };
    #[cfg(all(feature = "preload", target_env = "gnu"))]
    let entries = if entries.is_null() { super::c::initial_environment() } else { entries };
    if entries.is_null() {
        return;
    }
    // SAFETY: the list ends with a null pointer.
    let entries = (0..).map(|at| unsafe { entries.add(at).read() });
    for entry in entries.take_while(|entry| !entry.is_null()) {
        // SAFETY: each entry is a C string.
        visit(unsafe { CStr::from_ptr(entry) }.to_bytes());
    }
}

/// The machine's memory in bytes.
pub(crate) fn physical_memory() -> usize {
    // SAFETY: the call has no preconditions.
    let pages = checked(|| unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) });
    pages.map_or(usize::MAX, |pages| (pages as usize).saturating_mul(super::page_size()))
}

/// The longest path and the longest field that [`read_fields`] handles.
pub(crate) const LONGEST_TEXT: usize = 2048;

/// Plain system calls, because the C library's are points where a thread can be cancelled.
struct File(libc::c_long);

impl File {
    #[inline(never)]
    fn open(path: fmt::Arguments<'_>, text: &mut [u8]) -> Result<Self, Errno> {
        write!(&mut *text, "{path}\0").map_err(|_| Errno(libc::ENAMETOOLONG))?;
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: `text` ends with a zero.
        checked(|| unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, text.as_ptr(), flags) })
            .map(Self)
    }

    fn read(&self, buffer: &mut [u8]) -> Result<usize, Errno> {
        let (start, size) = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the kernel writes at most `size` bytes.
        checked(|| unsafe { libc::syscall(libc::SYS_read, self.0, start, size) })
            .map(|n| n as usize)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = checked(|| unsafe { libc::syscall(libc::SYS_close, self.0) });
    }
}

/// Shows `visit` the pieces of a file's first line between `separator`s, or all its lines if that
/// is a newline. Pieces that are empty, not UTF-8 or longer than [`LONGEST_TEXT`] are skipped.
pub(crate) fn read_fields(
    path: fmt::Arguments<'_>,
    separator: u8,
    mut visit: impl FnMut(&str),
) -> Result<(), Errno> {
    split_file(path, separator, &mut visit)
}

#[inline(never)]
fn split_file(
    path: fmt::Arguments<'_>,
    separator: u8,
    visit: &mut dyn FnMut(&str),
) -> Result<(), Errno> {
    // SAFETY: zeroes are bytes.
    static BUFFER: Scratch<[u8; LONGEST_TEXT]> = unsafe { Scratch::zeroed() };
    BUFFER.with(|buffer| split(&File::open(path, buffer)?, buffer, separator, visit))?
}

fn split(
    file: &File,
    buffer: &mut [u8],
    separator: u8,
    visit: &mut dyn FnMut(&str),
) -> Result<(), Errno> {
    let (mut kept, mut overlong) = (0, false);
    loop {
        let read = file.read(&mut buffer[kept..])?;
        let end = kept + read.max(1);
        if read == 0 {
            buffer[kept] = b'\n';
        }
        let mut start = 0;
        while let Some(len) = buffer[start..end].iter().position(|&b| b == separator || b == b'\n')
        {
            let whole = !core::mem::take(&mut overlong) && len > 0;
            if whole && let Ok(field) = str::from_utf8(&buffer[start..][..len]) {
                visit(field);
            }
            if read == 0 || buffer[start + len] != separator {
                return Ok(());
            }
            start += len + 1;
        }
        buffer.copy_within(start..end, 0);
        kept = end - start;
        if kept == buffer.len() {
            (kept, overlong) = (0, true);
        }
    }
}

/// Part of an entry of [`trusted_environment`], as a path.
pub(crate) fn os_str(bytes: &[u8]) -> &std::ffi::OsStr {
    std::os::unix::ffi::OsStrExt::from_bytes(bytes)
}
