//! The real-library rows.

subject::global_allocator!();

fn main() -> std::process::ExitCode {
    subject::main(libraries::ROWS)
}
