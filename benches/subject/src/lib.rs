//! What the workload programs share. Enable one allocator's feature at a time.

#[cfg(feature = "count-locks")]
pub mod locks;

pub use rows::global_allocator;

/// Runs the row that the command line names.
pub fn main(rows: &[rows::Row]) -> std::process::ExitCode {
    let status = rows::serve(rows);
    #[cfg(feature = "count-locks")]
    locks::report();
    status
}
