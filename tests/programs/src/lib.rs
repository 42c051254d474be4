//! Small programs that must work on nodalloc as they do on glibc.
//!
//! Each is written once, over Rust's global allocator, and runs in each [`Way`]. It fails by
//! panicking, dying or hanging, or by printing a [`Figure`] that is too far above glibc's.

mod case;
mod cases;
mod figure;
mod heap;
mod os;
mod shapes;
mod threads;

use std::ffi::{CStr, c_char, c_int};
use std::{panic, process};

pub use case::{Case, Way};
pub use cases::GROUPS;
pub use figure::Figure;
pub use os::is_in_guest;
pub use shapes::Shape;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The smallest page of any machine, and so a stride that touches every page.
const PAGE: usize = 4 * KIB;

/// Runs the case that the first argument names, or the shape whose seed it is. Nothing is allocated
/// before the program starts.
///
/// # Safety
/// `arguments` is a null-terminated list of one or more C strings.
pub unsafe fn run(arguments: *const *const c_char, trim: fn()) -> c_int {
    // SAFETY: the list has a second entry, which is null or a C string.
    let name = unsafe { arguments.add(1).read().as_ref().map(|name| CStr::from_ptr(name)) };
    let name = name.and_then(|name| name.to_str().ok()).expect("name a case or a seed");
    heap::TRIM.get_or_init(|| trim);
    os::set_limit(libc::RLIMIT_CORE, 0);
    // Unwinding into `main` would print a backtrace, which hangs on a heap that has run out.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(101);
    }));
    if let Ok(seed) = name.parse() {
        Shape::from_seed(seed).run();
    } else {
        let mut cases = GROUPS.iter().flat_map(|(_, cases)| *cases);
        (cases.find(|case| case.name == name).expect("no such case").program)();
    }
    0
}
