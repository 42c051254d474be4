//! The global allocator, as a program sees it.

mod calls;
mod channel;
mod footprint;
#[cfg(feature = "hardened")]
mod hardened;
mod limits;
mod model;
mod release;
mod scarce;
mod soak;
mod support;
mod threads;

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
