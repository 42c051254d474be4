//! One value for each group of CPUs, made when the group first needs it.

use core::alloc::Layout;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::*;

use allocator_api2::alloc::Allocator;

use crate::sys::sync::{AtomicPtr, AtomicUsize};
use crate::sys::{self, ForkPhase, Lock, Pages};
use crate::thread_cache::threads;
use crate::topology::{CpuGroup, Topology};

/// The group of the CPU that this thread is on. A lone thread stays with the first wherever it runs.
#[inline]
pub(super) fn own_group() -> CpuGroup {
    match threads::are_several() {
        true => Topology::current().cpu_group(sys::current_cpu()),
        false => CpuGroup::FIRST,
    }
}

/// Values are never freed, and each has pages of its own. All zeroes is an empty table.
pub(super) struct PerGroup<T, const N: usize = { CpuGroup::MOST }> {
    values: [AtomicPtr<T>; N],
    /// No value lies at this index or above.
    len: AtomicUsize,
    adding: Lock<()>,
}

impl<T, const N: usize> PerGroup<T, N> {
    pub(super) const fn new() -> Self {
        Self {
            values: [const { AtomicPtr::new(ptr::null_mut()) }; N],
            len: AtomicUsize::new(0),
            adding: Lock::new(()),
        }
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        // SAFETY: a value is published once it is whole, and is never freed.
        unsafe { self.values.get(index)?.load(Acquire).as_ref() }
    }

    /// Adds the value at `index`, unless another thread just has. `init` is shown zeroed memory.
    ///
    /// # Safety
    /// That memory holds a valid `T` once `init` has succeeded.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn add(
        &self,
        index: usize,
        init: impl FnOnce(NonNull<T>) -> Option<()>,
    ) -> Option<&T> {
        let _adding = self.adding.lock();
        if self.get(index).is_none() {
            let value = Pages.allocate_zeroed(Layout::new::<T>()).ok()?.cast();
            if init(value).is_none() {
                // SAFETY: the pages were allocated just now, and nobody has seen them.
                unsafe { Pages.deallocate(value.cast(), Layout::new::<T>()) };
                return None;
            }
            self.values[index].store(value.as_ptr(), Release);
            self.len.store(self.len.load(Relaxed).max(index + 1), Release);
        }
        self.get(index)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len.load(Acquire)).filter_map(|index| self.get(index))
    }

    /// Shows `each` the same values before a fork as after it.
    ///
    /// # Safety
    /// As [`ForkPhase::apply`].
    pub(super) unsafe fn on_fork(&self, phase: ForkPhase, each: impl FnMut(&T)) {
        // SAFETY: the caller pairs the phases.
        unsafe { phase.around(&self.adding, || self.iter().for_each(each)) }
    }
}
