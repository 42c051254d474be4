//! Who wants to see single calls. Watching shuts the bins' gates, so the fast paths never ask.

use core::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use super::class::SizeClass;

static WATCHERS: AtomicU8 = AtomicU8::new(0);

/// A reason to leave the fast path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Watcher {
    /// Sees every allocation, to count bytes.
    Sampling = 1,
    /// Sees every allocation and every free.
    EveryCall = 2,
    /// Wants an allocation now and then, to release idle memory from.
    ReleaseTick = 4,
}

#[derive(Clone, Copy)]
pub(crate) struct Watchers(u8);

impl Watchers {
    #[inline(always)]
    pub(crate) fn now() -> Self {
        Self(WATCHERS.load(Ordering::Relaxed))
    }

    /// Returns whether that changed anything.
    pub(super) fn set(watcher: Watcher, on: bool) -> bool {
        let before = match on {
            true => WATCHERS.fetch_or(watcher as u8, Ordering::SeqCst),
            false => WATCHERS.fetch_and(!(watcher as u8), Ordering::SeqCst),
        };
        Self(before).has(watcher) != on
    }

    #[inline(always)]
    pub(crate) fn any(self) -> bool {
        self.0 != 0
    }

    #[inline(always)]
    pub(crate) fn has(self, watcher: Watcher) -> bool {
        self.0 & watcher as u8 != 0
    }
}

/// For each class, whether its frees are watched.
static FREES: [AtomicBool; SizeClass::COUNT] = [const { AtomicBool::new(false) }; _];

#[inline]
pub(super) fn frees_are_watched(class: SizeClass) -> bool {
    FREES[class.index()].load(Ordering::Relaxed)
}

/// Returns whether that changed anything.
pub(super) fn set_frees_watched(class: SizeClass, on: bool) -> bool {
    FREES[class.index()].swap(on, Ordering::SeqCst) != on
}
