//! Every platform but 64-bit Linux: one node, over the system allocator and the standard library.
//!
//! Unlike their Linux twins, some of these calls allocate. They are made outside the allocator's
//! locks, and behind its re-entry guard when the allocator makes them.

mod host;
mod memory;
mod numa;
mod output;
mod thread;

pub(crate) use host::*;
pub(crate) use memory::*;
pub(crate) use numa::*;
pub(crate) use output::*;
pub(crate) use thread::*;

use super::Errno;

/// The answer to every call that needs Linux.
#[cfg(unix)]
const UNSUPPORTED: Errno = Errno(libc::ENOSYS);
/// On Windows this is `ERROR_NOT_SUPPORTED`.
#[cfg(not(unix))]
const UNSUPPORTED: Errno = Errno(50);

/// Whether there is a clock, an environment and a way to sleep. Without, asking for them panics.
const HAS_HOST: bool = !cfg!(all(target_family = "wasm", target_os = "unknown"));
