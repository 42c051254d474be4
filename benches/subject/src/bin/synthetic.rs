//! The synthetic rows. They are apart from the real libraries so that linking with LTO is quick.

subject::global_allocator!();

fn main() -> std::process::ExitCode {
    subject::main(rows::ROWS)
}
