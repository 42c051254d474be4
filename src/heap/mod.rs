//! What lies under the thread caches: for each heap, central free lists over a page heap, which
//! borrows segments from its node's back end.

mod activity;
mod central;
mod lookup;
pub(crate) mod moved;
mod node_heap;
pub(crate) mod origin;
mod page_heap;
mod page_map;
mod per_group;
pub(crate) mod reserve;
mod stats;
pub(crate) mod system;
pub(crate) mod table;
mod windows;

pub(crate) use activity::User;
pub(crate) use central::Groups;
pub(crate) use node_heap::{Heap, Key, Role};
pub(crate) use origin::Origin;
pub(crate) use page_heap::{
    AllocHint, Growth, HUGE_BLOCK, Shard, conditions, take_fresh_mark, take_stranded_mark, zeroing,
};
pub(crate) use page_map::{Entry, LAST_ADDRESS, class_in, find, set_lookup_hint};
pub(crate) use stats::{Footprint, retained};
pub use stats::{memory_map, reset_peaks, stats};
pub(crate) use windows::set_window_hint;
