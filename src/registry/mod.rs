//! Factories of back ends, by name and priority.

mod context;
mod factory;
mod linked;
mod list;
mod owned;

pub(crate) use context::Circumstances;
pub use context::Context;
pub use factory::{Answer, Factory};
pub use linked::LINKED_FACTORIES;
pub(crate) use list::Entries;
pub use list::{Registry, RegistryError};
pub use owned::OwnedBackend;
