//! Factories of back ends, by name and priority.

mod context;
mod factory;
mod fork_gate;
mod linked;
mod list;
mod owned;
mod visitors;

pub(crate) use context::Circumstances;
pub use context::Context;
pub use factory::{Answer, Factory};
pub use linked::{LINKED_FACTORIES, LINKED_VISITORS};
pub use list::{Registry, RegistryError};
pub use owned::OwnedBackend;
pub use visitors::Visitors;
