//! What a pass is.

/// A way for the program to free memory on request: drop a cache, spill to disk. It may lock,
/// allocate and free, and may run on several threads at once. A closure is one.
pub trait Pass: Send + Sync + 'static {
    /// Frees about `goal` bytes, or what it can, and returns how many it freed.
    fn run(&self, goal: usize) -> usize;

    /// The reason to skip the pass, if there is nothing to work on.
    fn skip(&self) -> Option<&'static str> {
        None
    }
}

impl<F: Fn(usize) -> usize + Send + Sync + 'static> Pass for F {
    fn run(&self, goal: usize) -> usize {
        self(goal)
    }
}

/// When a pass runs. Within a phase the highest priority goes first, and the built-in passes have
/// 200 and 100.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Phase {
    /// The program drops what it can do without. There is no built-in pass here.
    Program,
    /// Cached blocks return to their slabs, and empty slabs to the back ends.
    Caches,
    /// Free pages and pooled buffers return to the kernel.
    Pages,
    /// Empty regions are unmapped.
    Regions,
}

/// Why passes run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trigger {
    Idle,
    Trim,
    SoftLimit,
    Failure,
}

/// What a pass freed, or why it had nothing to do.
pub(super) type Outcome = Result<usize, &'static str>;
