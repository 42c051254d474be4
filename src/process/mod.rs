//! The settings of the process, and the allocator that each node gets.

mod config;
mod environment;

pub use config::Config;
