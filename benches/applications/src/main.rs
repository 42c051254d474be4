//! The application rows, on the allocator that a feature picks.

rows::global_allocator!();

fn main() -> std::process::ExitCode {
    rows::serve(jobs::ROWS)
}
