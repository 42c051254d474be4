//! `libnodalloc.so`: the `malloc` family and C++'s operators, for `LD_PRELOAD` or for linking.

allocator::__export_malloc!();
