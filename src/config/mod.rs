//! Settings and their parsing.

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
