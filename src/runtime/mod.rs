//! Start-up, threads, forks and the slow paths, which join the other layers.

// Each imports only from those before it.
mod services;

pub(crate) mod threads;

pub(crate) mod fork;

pub(crate) mod start;

pub(crate) mod route;

mod watched;

mod slow;

mod resize;

pub(crate) mod direct;

pub(crate) mod hardened;

pub(crate) mod free_mark;

pub(crate) mod calls;

#[cfg(nodalloc_loom)]
pub mod model;
