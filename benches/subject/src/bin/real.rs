//! The real-library rows.

fn main() -> std::process::ExitCode {
    subject::main(libraries::ROWS)
}
