//! Linux, with glibc or musl.

mod affinity;
#[cfg(any(feature = "preload", feature = "override-malloc"))]
pub(crate) mod c;
mod checker;
mod filter;
mod host;
mod introspect;
mod memory;
mod numa;
mod output;
mod process;
mod procfs;
#[cfg(not(nodalloc_loom))]
pub(crate) mod socket;
mod spawn;
mod thread;

pub(crate) use affinity::*;
pub(crate) use checker::*;
pub(crate) use host::*;
pub(crate) use introspect::*;
pub(crate) use memory::*;
pub(crate) use numa::*;
pub(crate) use output::*;
pub(crate) use process::*;
pub(crate) use procfs::*;
pub(crate) use spawn::*;
pub(crate) use thread::*;

use super::Errno;

/// Makes a C call that returns -1 on failure, and leaves `errno` as it was: `free` must not change it.
fn checked<T: PartialEq + From<i8>>(call: impl FnOnce() -> T) -> Result<T, Errno> {
    // SAFETY: the call has no preconditions.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: the location is this thread's own.
    let before = unsafe { errno.read() };
    let result = call();
    // SAFETY: the location is still this thread's own.
    let after = unsafe { errno.replace(before) };
    if result == T::from(-1) { Err(Errno(after)) } else { Ok(result) }
}
