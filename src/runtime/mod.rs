//! Start-up, forks and the slow paths, which join the other layers.

pub(crate) mod direct;
pub(crate) mod fast;
mod fork;
pub(crate) mod hardened;
#[cfg(nodalloc_loom)]
pub mod model;
pub(crate) mod resize;
pub(crate) mod route;
mod services;
pub(crate) mod slow;
pub(crate) mod start;
mod watched;
