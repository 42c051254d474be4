//! What `/proc` says about our own pages and threads.
//!
//! `mincore` would be simpler, but systemd's usual filter kills for it, and it counts pages that
//! were only read. The calls are raw, because a thread can be cancelled in the C library's.

use core::ffi::{CStr, c_long};

use super::{checked, page_size};
use crate::sys::scratch::Scratch;

struct File(c_long);

impl File {
    fn open(path: &CStr) -> Option<Self> {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: the kernel only reads the path.
        let open =
            || unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) };
        checked(open).ok().map(Self)
    }

    fn read_at<'a>(&self, offset: usize, buffer: &'a mut [u8]) -> &'a [u8] {
        let (start, size) = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the kernel writes at most `size` bytes.
        let read =
            checked(|| unsafe { libc::syscall(libc::SYS_pread64, self.0, start, size, offset) });
        &buffer[..read.unwrap_or(0) as usize]
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = checked(|| unsafe { libc::syscall(libc::SYS_close, self.0) });
    }
}

/// The number in one of the first fields of a file.
pub(super) fn read_number(path: &CStr, field: usize) -> Option<usize> {
    let mut buffer = [0; 64];
    let text = str::from_utf8(File::open(path)?.read_at(0, &mut buffer)).ok()?;
    text.split_ascii_whitespace().nth(field)?.parse().ok()
}

/// The process's resident size.
pub(crate) fn resident_size() -> Option<usize> {
    Some(read_number(c"/proc/thread-self/statm", 1)? * page_size())
}

/// Whether mapped memory counts against a limit even while it has no pages.
pub(crate) fn limits_commitment() -> bool {
    let is_limited = |resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: `limit` is writable.
        let _ = checked(|| unsafe { libc::getrlimit(resource, &mut limit) });
        limit.rlim_cur != libc::RLIM_INFINITY
    };
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().any(is_limited)
        || read_number(c"/proc/sys/vm/overcommit_memory", 0) == Some(2)
}

/// How many threads the process has.
pub(crate) fn thread_count() -> Option<usize> {
    // SAFETY: zeroes are a valid `stat`.
    let mut tasks: libc::stat = unsafe { core::mem::zeroed() };
    // SAFETY: `tasks` is writable.
    checked(|| unsafe { libc::stat(c"/proc/self/task".as_ptr(), &mut tasks) }).ok()?;
    // A directory has two links, and one for each directory in it.
    (tasks.st_nlink as usize).checked_sub(2).filter(|&count| count > 0)
}

/// Tells whether pages have been written, without touching them: their owner may have protected them.
pub(crate) struct PageProbe {
    map: File,
    contents: Option<File>,
}

impl PageProbe {
    /// `None` without `/proc`, or in a process that has changed its user.
    pub(crate) fn open() -> Option<Self> {
        Some(Self { map: File::open(c"/proc/thread-self/pagemap")?, contents: None })
    }

    /// Within a huge page only the contents can tell, so written zeroes go unseen there.
    pub(crate) fn is_written(&mut self, page: usize, may_be_huge: bool) -> bool {
        /// Present, and not the kernel's shared page of zeroes.
        const OWN_PAGE: u64 = 1 << 63 | 1 << 56;
        let mut entry = [0; 8];
        self.map.read_at(page / page_size() * entry.len(), &mut entry);
        u64::from_ne_bytes(entry) & OWN_PAGE == OWN_PAGE && (!may_be_huge || self.has_data(page))
    }

    #[inline(never)]
    fn has_data(&mut self, page: usize) -> bool {
        if self.contents.is_none() {
            self.contents = File::open(c"/proc/thread-self/mem");
        }
        let Some(contents) = &self.contents else { return false };
        // SAFETY: zeroes are bytes.
        static PIECE: Scratch<[u8; 4096]> = unsafe { Scratch::zeroed() };
        let has_data = |piece: &mut [u8; 4096]| {
            (page..page + page_size())
                .step_by(piece.len())
                .any(|at| contents.read_at(at, piece).iter().fold(0, |all, byte| all | byte) != 0)
        };
        PIECE.with(has_data).unwrap_or(false)
    }
}
