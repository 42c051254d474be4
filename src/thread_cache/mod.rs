//! Per-thread caches of small and medium blocks. They know their heap only as a number.

mod bin;
mod class;
mod meta;
mod roster;
mod sizing;
mod steal;
mod thread;
mod thread_cache;
mod watch;

pub(crate) use class::{EXTENT_ALIGN, SMALL_MAX, SizeClass};
pub(crate) use meta::{MetadataArena, Slots};
#[cfg(nodalloc_loom)]
pub(crate) use roster::forget_spares;
pub(crate) use roster::{all, watch};
pub(crate) use sizing::{budget_for_cpus, full_bin};
pub(crate) use steal::{cached_bytes, close_all, on_fork, steal_closed};
pub(crate) use thread::{
    ReentryGuard, current, has_threads, is_deserted, look_for_threads, prepare_threads,
    with_reentry_guard,
};
pub(crate) use thread_cache::{HeapId, OwnedCache, Upstream};
pub(crate) use watch::{Watcher, Watchers};
