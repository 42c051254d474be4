//! The programs on `malloc`: glibc's, or that of a preloaded library.

// Rust's own start-up allocates, and a program has to be able to make the first call.
#![no_main]

use std::ffi::{c_char, c_int};

#[unsafe(no_mangle)]
unsafe extern "C" fn main(_count: c_int, arguments: *const *const c_char) -> c_int {
    // SAFETY: `malloc_trim` has no preconditions.
    let trim = || _ = unsafe { libc::malloc_trim(0) };
    // SAFETY: the C library passes the process's arguments.
    unsafe { programs::run(arguments, trim) }
}
