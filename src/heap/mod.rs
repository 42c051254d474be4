//! The heaps under the thread caches: slabs and extents from each node's back end.

mod address_map;
mod depot;
mod node_heap;
pub(crate) mod reserve;
mod shelf;
mod slab;
mod spills;
mod stats;
mod store;
pub(crate) mod system;
pub(crate) mod table;
mod windows;

pub(crate) use crate::base::quota::{PROCESS, Quota};
pub(crate) use address_map::{Entry, LAST_ADDRESS, class_in, find, teach_leaf};
pub(crate) use node_heap::{Heap, Key, Role};
pub use stats::{memory_map, reset_peaks, stats};
pub(crate) use store::{AllocHint, Extent};
pub(crate) use windows::teach_window;
