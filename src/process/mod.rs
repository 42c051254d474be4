//! The settings of the process, and the allocator that each node gets.

mod builtin;
mod choice;
mod config;
mod environment;
mod node_allocator;
pub(crate) mod registry;
mod shared;
mod slot;
mod state;

pub use config::Config;
pub use node_allocator::{LookupError, NodeAllocator};
pub(crate) use shared::{existing, offer_start, on_fork, owns, start};
pub use state::ProcessState;
