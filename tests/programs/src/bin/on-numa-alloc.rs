//! The programs with `NumaAlloc` as the global allocator.

// Rust's own start-up allocates, and a program has to be able to make the first call.
#![no_main]

use std::ffi::{c_char, c_int};

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

#[unsafe(no_mangle)]
unsafe extern "C" fn main(_count: c_int, arguments: *const *const c_char) -> c_int {
    // SAFETY: the C library passes the process's arguments.
    unsafe { programs::run(arguments, || _ = nodalloc::trim()) }
}
