//! Memory that a device uses behind the host.
//!
//! The host queues work and runs ahead, so a block that it frees may still be in use. A [`Stream`]
//! is a queue whose work runs in order, and its [`Timeline`] counts how far the device has come. A
//! block is freed on a stream, at a point of that count. The same stream may reuse it at once, since
//! its later work runs later. Others get it when the point has passed.
//!
//! ```
//! use nodalloc::device::{StreamArena, Timeline};
//! use nodalloc::{Bfc, rounder::Exact};
//!
//! /// Stands for a timeline semaphore. This device has finished nothing yet.
//! struct Semaphore;
//!
//! impl Timeline for Semaphore {
//!     fn reached(&self) -> u64 {
//!         0
//!     }
//!     fn wait(&self, _point: u64) {}
//! }
//!
//! let arena = StreamArena::new(Bfc::builder().rounder(Exact).build()?)?;
//! let (compute, copy) = (arena.stream(Semaphore), arena.stream(Semaphore));
//!
//! let tensor = compute.alloc(1 << 20, 256)?;
//! let address = tensor.address();
//! compute.free(tensor, 1)?; // Its last use is the stream's first submission.
//!
//! assert_ne!(copy.alloc(1 << 20, 256)?.address(), address);
//! assert_eq!(compute.alloc(1 << 20, 256)?.address(), address);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arena;
mod bins;
mod extents;
mod loans;
mod progress;
mod runs;
mod stream;

pub use arena::StreamArena;
pub use progress::Timeline;
pub use stream::{Stream, StreamBlock};
