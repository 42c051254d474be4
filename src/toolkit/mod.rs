//! Arenas, pools and their parts. They work whatever the global allocator is.

pub(crate) mod arena;
pub(crate) mod arenas;
pub(crate) mod backend;
pub mod bfc;
pub(crate) mod checked_source;
pub(crate) mod chunks;
pub mod device;
pub(crate) mod error;
mod hooks;
pub(crate) mod huge_pages;
pub(crate) mod inventory;
pub mod pool;
pub mod rounder;
pub mod source;
pub(crate) mod threads;
pub mod tracking;

/// What the crate's root exports.
pub(crate) mod api {
    pub use super::arena::{Arena, Lease, Shared, Within};
    pub use super::backend::{Backend, Block, Span, SpanState};
    pub use super::bfc::Bfc;
    pub use super::checked_source::Location;
    pub use super::error::{AllocError, Cause, Misuse};
    pub use super::inventory::{Bin, Inventory, Piece};
    pub use super::pool::Pool;
    pub use super::rounder::Rounder;
    pub use super::source::Source;
    pub use super::tracking::Tracking;
    pub use super::{bfc, device, pool, rounder, source, tracking};
}
