//! What programs call: the global allocator, placements and the C functions.

pub(crate) mod control;
#[cfg(any(feature = "preload", feature = "override-malloc"))]
#[cfg(all(target_os = "linux", target_pointer_width = "64", not(any(nodalloc_portable, miri))))]
pub mod malloc;
pub(crate) mod moving;
pub(crate) mod numa_alloc;
pub(crate) mod per_node;
pub(crate) mod placed;
pub(crate) mod placement;
