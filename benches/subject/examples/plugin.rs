//! The synthetic rows and their allocator inside a cdylib, as in a Python extension.

use std::ffi::{CStr, c_char};

subject::global_allocator!();

/// Runs a row and returns whether there is one of that name.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn run_row(name: *const c_char) -> bool {
    // SAFETY: this function requires that `name` is a C string, and the row does not keep it.
    let name = unsafe { CStr::from_ptr(name) };
    rows::run(rows::ROWS, &name.to_string_lossy(), None)
}
