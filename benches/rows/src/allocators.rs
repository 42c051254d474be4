//! The allocators that a workload program can be linked with.

/// Declares the global allocator that the calling crate's one enabled feature names. With none, the
/// system's is used. It goes in the final crate, where programs put these lines.
#[macro_export]
macro_rules! global_allocator {
    () => {
        #[cfg(all(feature = "nodalloc", not(feature = "count-locks")))]
        #[global_allocator]
        static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

        #[cfg(feature = "mimalloc")]
        #[global_allocator]
        static ALLOC: mimalloc::MiMalloc = mimalloc::MiMalloc;

        #[cfg(feature = "jemalloc")]
        #[global_allocator]
        static ALLOC: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

        #[cfg(feature = "snmalloc")]
        #[global_allocator]
        static ALLOC: snmalloc_rs::SnMalloc = snmalloc_rs::SnMalloc;

        #[cfg(feature = "google")]
        #[global_allocator]
        static ALLOC: tcmalloc_better::TCMalloc = tcmalloc_better::TCMalloc;

        #[cfg(feature = "stoolap")]
        #[global_allocator]
        static ALLOC: stoolap_jemalloc::Jemalloc = stoolap_jemalloc::Jemalloc::new();
    };
}
