//! What a program can ask of the running heap.

use crate::base::settings::Limit;
use crate::reclaim;
use crate::runtime::start::{self, Caller};
use crate::runtime::threads;
use crate::thread_cache::with_reentry_guard;

/// Runs every [reclaim pass](crate::reclaim), and returns the bytes given back to the kernel.
///
/// Pages that were handed out and never written count too.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
/// drop(std::hint::black_box(vec![1u8; 64 << 20]));
/// println!("released {}", nodalloc::Bytes(nodalloc::trim()));
/// assert!(nodalloc::stats().total.memory.resident < 8 << 20);
/// ```
pub fn trim() -> usize {
    start::ensure(Caller::DEFAULT);
    reclaim::trim()
}

/// Sets or removes the limit past which allocations fail, as `NODALLOC_LIMIT` does.
///
/// # Panics
/// If a percentage is not above 0 and at most 100.
pub fn set_limit(limit: Option<Limit>) {
    start::ensure(Caller::DEFAULT);
    reclaim::set_limit(limit);
}

/// Sets or removes the soft limit, which never fails an allocation. The
/// [reclaim passes](crate::reclaim) start at 90% of it and aim for 80%. Above it,
/// [`pressure`](crate::pressure) is true.
///
/// A size is compared with what the heap and the arenas hold. A percentage also counts whatever
/// else the cgroup is charged for and cannot reclaim, such as stacks and other libraries' mappings.
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
/// nodalloc::set_soft_limit(Some(nodalloc::Limit::Bytes(32 << 20)));
/// let buffer = std::hint::black_box(vec![0u8; 48 << 20]);
/// assert!(nodalloc::pressure());
/// drop(buffer);
/// assert!(!nodalloc::pressure());
/// ```
///
/// # Panics
/// As [`set_limit`].
pub fn set_soft_limit(limit: Option<Limit>) {
    start::ensure(Caller::DEFAULT);
    // Where only arenas use us, no allocation has shown that the program has a living thread.
    with_reentry_guard(threads::count_this);
    reclaim::set_soft_limit(limit);
}
