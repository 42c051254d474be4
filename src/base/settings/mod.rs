//! The values that settings take, and how they are read from text. Nothing here allocates.
//!
//! [`Config`](crate::Config) gathers them. It also names factories and visitors, so it lives in
//! `process`.

mod backends;
mod limit;
mod text;

use core::str::FromStr;

pub(crate) use backends::BackendChoice;
pub use limit::Limit;
pub(crate) use limit::size;
pub use text::ParseError;
pub(crate) use text::{clean, duration, keyword, optional, same_word, switch};

use crate::base::debug::Level;

/// When heaps ask the kernel for huge pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HugePages {
    /// Once a heap is large and dense.
    #[default]
    Auto,
    /// From the first byte.
    Always,
    /// Never, whatever the system's mode is.
    Never,
}

impl FromStr for HugePages {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let words = [("auto", Self::Auto), ("always", Self::Always), ("never", Self::Never)];
        keyword(text, &words, [Self::Never, Self::Always], "auto, always or never")
    }
}

/// Where the global allocator puts memory on a machine with several nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NumaMode {
    /// On the node of the thread that allocates it.
    #[default]
    Local,
    /// On the node of the thread that first writes it.
    FirstTouch,
    /// On all nodes in turn, page by page.
    Interleave,
    /// Wherever the kernel puts it, from one heap.
    Off,
}

impl FromStr for NumaMode {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let words = [
            ("local", Self::Local),
            ("first-touch", Self::FirstTouch),
            ("interleave", Self::Interleave),
            ("interleaved", Self::Interleave),
        ];
        keyword(text, &words, [Self::Off, Self::Local], "local, first-touch, interleave or off")
    }
}

/// What is recorded about allocations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProfileMode {
    /// Nothing.
    #[default]
    Off,
    /// The stacks of a sample.
    Sample,
    /// Also every allocation of the per-node allocators.
    Track,
}

impl FromStr for ProfileMode {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let words = [("sample", Self::Sample), ("track", Self::Track)];
        keyword(text, &words, [Self::Off, Self::Sample], "0, 1 or track")
    }
}

pub(crate) fn log_level(text: &str) -> Result<Level, ParseError> {
    let words = [
        ("2", Level::Decisions),
        ("3", Level::Maps),
        ("info", Level::Startup),
        ("debug", Level::Decisions),
        ("trace", Level::Maps),
    ];
    keyword(text, &words, [Level::Silent, Level::Startup], "0, 1, 2 or 3")
}
