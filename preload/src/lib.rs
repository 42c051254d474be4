//! `libnodalloc.so`: the `malloc` family and C++'s operators, for `LD_PRELOAD` or for linking.

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
allocator::__export_malloc!();
