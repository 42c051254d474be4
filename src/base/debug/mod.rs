//! The debug channel: every decision of the allocator, as a typed event.
//!
//! It is silent unless `NODALLOC_LOG` or [`set_level`] says otherwise, and [`events`] reads it back.

mod channel;
mod event;
mod events;
mod name;
#[cfg(feature = "tracing")]
pub(crate) mod news;

pub use channel::{Record, events, events_since, set_level};
pub(crate) use channel::{emit, emit_as, on_fork, prints};
pub use event::{Event, Level};
pub use events::{Events, IntoRecords};
pub use name::Name;
pub(crate) use name::OneLine;
