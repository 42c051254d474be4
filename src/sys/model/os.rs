//! What stands in for those calls of `sys` that depend on the machine, the thread or the time.

use core::ffi::{CStr, c_void};
use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use super::{atomic, threads, world};
use crate::sys::nodes::{NodeId, NodeSet};
use crate::sys::{Errno, MemoryPolicy, linux};

pub(crate) fn map(hint: usize, size: usize) -> Result<NonNull<u8>, Errno> {
    let start = linux::map(hint, size)?;
    world(|world| world.mappings.push(start.addr().get()..start.addr().get() + size));
    Ok(start)
}

/// The range stays until the run ends, so that no two atomics of a run have one address.
pub(crate) unsafe fn unmap(start: usize, size: usize) {
    if world(|world| world.mappings.iter().any(|mapping| mapping.contains(&start))) {
        // SAFETY: the caller gives up the range, so its contents are not needed.
        unsafe { discard(start, size) };
    } else {
        // SAFETY: the range is the caller's mapping, which it gives up.
        unsafe { linux::unmap(start, size) };
    }
}

pub(crate) unsafe fn discard(start: usize, size: usize) -> bool {
    atomic::at(world(|world| (&raw const world.pages).addr())).swap(0, Relaxed);
    // SAFETY: the range is the caller's, and its contents are not needed.
    unsafe { linux::discard(start, size) }
}

pub(crate) fn advise_huge(_start: usize, _size: usize, _huge: bool) {}

pub(crate) fn huge_page_size() -> Option<usize> {
    None
}

pub(crate) fn now() -> Duration {
    world(|world| world.clock)
}

pub(crate) use now as coarse_now;

pub(crate) fn at_fork(_before: extern "C" fn(), _parent: extern "C" fn(), _child: extern "C" fn()) {
}

pub(crate) fn spawn(_name: &'static CStr, body: extern "C" fn()) -> bool {
    threads::spawn_on(0, move || body());
    true
}

pub(crate) fn thread_token() -> usize {
    threads::current() + 1
}

pub(crate) struct ExitHook(extern "C" fn(*mut c_void));

impl ExitHook {
    pub(crate) fn new(on_exit: extern "C" fn(*mut c_void)) -> Option<Self> {
        Some(Self(on_exit))
    }

    pub(crate) fn arm(&self) -> bool {
        world(|world| world.threads[threads::current()].on_exit.push(self.0));
        true
    }
}

/// This thread's word for the slot that `name` stands for.
pub(crate) fn slot<R>(name: &u8, first: usize, work: impl FnOnce(&mut usize) -> R) -> R {
    let key = (threads::current(), (&raw const *name).addr());
    world(|world| work(world.slots.entry(key).or_insert(first)))
}

macro_rules! thread_slot {
    ($(#[$doc:meta])* $visibility:vis $name:ident $(= $initial:path)?) => {
        $visibility struct $name;

        impl $name {
            fn with<R>(work: impl FnOnce(&mut usize) -> R) -> R {
                static NAME: u8 = 0;
                $crate::sys::slot(&NAME, 0 $(+ (&raw const $initial) as usize)?, work)
            }

            pub(crate) fn get() -> usize {
                Self::with(|word| *word)
            }

            pub(crate) fn set(value: usize) {
                Self::with(|word| *word = value);
            }
        }
    };
}

pub(crate) use thread_slot;

/// Each run starts at its first call, since there is no model at load.
macro_rules! at_load {
    ($function:path) => {
        const _: extern "C" fn() = $function;
    };
}

pub(crate) use at_load;

pub(crate) fn current_cpu() -> usize {
    world(|world| world.threads[threads::current()].cpu)
}

pub(crate) fn all_allowed_cpus(mut test: impl FnMut(usize) -> bool) -> bool {
    test(current_cpu())
}

pub(crate) fn allowed_nodes() -> Result<NodeSet, Errno> {
    Ok((0..world(|world| world.machine.nodes) as u16).map(NodeId::new).collect())
}

pub(crate) fn inherits_policy() -> bool {
    false
}

pub(crate) fn bind(_start: usize, _size: usize, _policy: &MemoryPolicy) -> Result<(), Errno> {
    Ok(())
}

pub(crate) fn trusted_environment(_visit: impl FnMut(&[u8])) {}

/// The only files are the list of nodes and each node's list of CPUs.
pub(crate) fn read_fields(
    path: fmt::Arguments<'_>,
    _separator: u8,
    mut visit: impl FnMut(&str),
) -> Result<(), Errno> {
    let path = path.to_string();
    match path.strip_suffix("/cpulist").and_then(|folder| folder.rsplit_once("node")) {
        Some((_, node)) => {
            let count = world(|world| world.machine.cpus_per_node);
            let first = node.parse::<usize>().map_err(|_| Errno(libc::ENOENT))? * count;
            visit(&format!("{first}-{}", first + count - 1));
        }
        None if path.ends_with("/online") => visit(&allowed_nodes()?.to_string()),
        None => return Err(Errno(libc::ENOENT)),
    }
    Ok(())
}
