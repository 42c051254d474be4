//! Feature `override-malloc`: C code shares the heap and the settings of the global allocator.

use nodalloc::{Config, Limit, NumaAlloc};

const MIB: usize = 1 << 20;

#[global_allocator]
static ALLOC: NumaAlloc =
    NumaAlloc::with(Config::new().limit(Limit::Bytes(64 * MIB)).backend("base"));

#[test]
fn the_c_library_shares_the_heap_and_its_limit() {
    let text = std::ffi::CString::new(vec![b'x'; 24 * MIB]).unwrap();
    let before = nodalloc::stats().total.memory.in_use;
    // SAFETY: `text` is a C string. The allocation is made inside the C library.
    let copy = || std::hint::black_box(unsafe { libc::strdup(text.as_ptr()) });
    let first = copy();
    assert!(nodalloc::stats().total.memory.in_use >= before + 24 * MIB);
    assert!(copy().is_null());
    assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOMEM));
    assert!(Vec::<u8>::new().try_reserve(24 * MIB).is_err());
    // SAFETY: the block came from `malloc`.
    unsafe { libc::free(first.cast()) };
    assert!(Vec::<u8>::new().try_reserve(24 * MIB).is_ok());
}

#[test]
fn base_declines() {
    assert_eq!(nodalloc::stats().nodes[0].backend.to_string(), "bfc");
}
