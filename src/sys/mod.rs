//! Everything that depends on the operating system. Nothing here allocates or unwinds.

pub(crate) mod biased;
mod counting;
mod hot_slot;
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(any(nodalloc_portable, miri))))]
mod linux;
core::cfg_select! {
    all(
        target_os = "linux",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(any(nodalloc_portable, nodalloc_loom, miri))
    ) => {
        mod large_stack;
        pub(crate) use large_stack::on_large_stack;
    }
    _ => {
        pub(crate) fn on_large_stack<R>(work: impl FnOnce() -> R) -> Option<R> {
            Some(work())
        }
    }
}
mod lock;
#[cfg(nodalloc_loom)]
pub(crate) mod model;
pub(crate) mod nodes;
mod pages;
#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    not(any(nodalloc_portable, miri))
)))]
mod portable;
mod scratch;
#[cfg(not(nodalloc_loom))]
#[cfg_attr(
    all(
        feature = "preload",
        target_os = "linux",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64")
    ),
    path = "static_slot.rs"
)]
mod slot;
mod streams;
#[cfg(not(nodalloc_loom))]
pub(crate) mod sync;

use core::fmt;
use std::path::PathBuf;

pub(crate) use counting::count_shared_write;
#[cfg(feature = "count-locks")]
pub use counting::{lock_acquisitions, shared_accesses};
pub(crate) use hot_slot::hot_slot;
#[cfg(all(
    target_os = "linux",
    target_pointer_width = "64",
    not(any(nodalloc_portable, miri))
))]
pub(crate) use linux::*;
pub use lock::ForkPhase;
pub(crate) use lock::{Lock, RawLock};
#[cfg(nodalloc_loom)]
pub(crate) use model::{
    os::{
        ExitHook, advise_huge, all_allowed_cpus, allowed_nodes, at_fork, at_load, bind, coarse_now,
        current_cpu, discard, huge_page_size, inherits_policy, map, now, read_fields, slot, spawn,
        thread_slot, thread_token, trusted_environment, unmap,
    },
    sync,
};
pub(crate) use pages::Pages;
#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    not(any(nodalloc_portable, miri))
)))]
pub(crate) use portable::*;
pub(crate) use scratch::Scratch;
#[cfg(not(nodalloc_loom))]
pub(crate) use slot::thread_slot;
pub(crate) use streams::lock_streams;

use crate::sys::nodes::{NodeId, NodeSet};

/// Where the kernel takes a range's pages from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum MemoryPolicy {
    /// Wherever the thread that touches a page first would get it.
    #[default]
    Inherit,
    /// From this node while it has room, then from the nearest that has.
    Preferred(NodeId),
    /// From this node only.
    Bind(NodeId),
    /// From these nodes in turn.
    Interleave(NodeSet),
}

/// Part of a file that is mapped as code.
pub(crate) struct CodeMapping {
    pub addresses: core::ops::Range<usize>,
    pub file_offset: usize,
    /// The file, as people know it.
    pub path: PathBuf,
    /// Where to read it. The executable stays readable after a deployment replaces it.
    pub contents: PathBuf,
}

/// Why the kernel refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub i32);

/// Asks the processor for the cache line at `address`, which need not be mapped.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn prefetch_for_write(address: usize) {
    // SAFETY: the instruction is only a hint.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
}

/// Writes one line to stderr in one call, so that threads' lines do not mix. Long lines are cut.
#[inline(never)]
pub(crate) fn print_line(text: fmt::Arguments<'_>) {
    struct Line([u8; 1024], usize);
    impl fmt::Write for Line {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let fits = text.floor_char_boundary(self.0.len() - 1 - self.1);
            self.0[self.1..][..fits].copy_from_slice(&text.as_bytes()[..fits]);
            self.1 += fits;
            Ok(())
        }
    }
    let mut line = Line([b'\n'; 1024], 0);
    let _ = fmt::write(&mut line, format_args!("nodalloc: {text}"));
    write_stderr(&line.0[..=line.1]);
}

/// Stops the process with a message.
#[cold]
pub(crate) fn die(text: fmt::Arguments<'_>) -> ! {
    print_line(text);
    std::process::abort()
}

/// Runs a user's callback where unwinding would damage the heap.
#[inline]
pub(crate) fn abort_on_panic<R>(callback: impl FnOnce() -> R) -> R {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            die(format_args!("a callback panicked inside the allocator"));
        }
    }
    let bomb = Bomb;
    let result = callback();
    core::mem::forget(bomb);
    result
}
