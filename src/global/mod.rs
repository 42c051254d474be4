//! The global allocator and the placement handles: the paths that join the other layers.

mod control;
mod direct;
mod fast;
mod fork;
mod hardened;
mod heap_stats;
#[cfg(any(feature = "preload", feature = "override-malloc"))]
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(nodalloc_portable)))]
pub mod malloc;
mod numa_alloc;
mod placed;
mod placement;
mod resize;
mod route;
mod slow;
mod snapshot;
mod start;
mod watched;

pub use control::{set_limit, set_soft_limit, trim};
pub use heap_stats::{memory_map, reset_peaks, stats};
pub use numa_alloc::NumaAlloc;
pub use placed::Placed;
pub use placement::{Placement, PlacementError};
