//! Declares the global allocator that the enabled feature names; with none, the system's is used.
//! Enable one at a time.

#[cfg(feature = "count-locks")]
pub mod locks;

/// Goes in the final crate, where programs put these lines.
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

        #[cfg(feature = "stoolap")]
        #[global_allocator]
        static ALLOC: stoolap_jemalloc::Jemalloc = stoolap_jemalloc::Jemalloc::new();
    };
}

/// Runs the row that the command line names.
pub fn main(rows: &[rows::Row]) -> std::process::ExitCode {
    let status = rows::serve(rows);
    #[cfg(feature = "count-locks")]
    locks::report();
    status
}
