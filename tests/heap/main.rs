//! The global allocator, as a program sees it.

mod arenas;
mod calls;
mod channel;
mod footprint;
#[cfg(feature = "hardened")]
mod hardened;
mod limits;
mod model;
mod release;
mod scarce;
mod shares;
mod soak;
mod soft_limit;
mod support;
mod threads;

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
