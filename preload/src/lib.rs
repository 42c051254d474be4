//! `libnodalloc.so`: the `malloc` family and C++'s operators, for `LD_PRELOAD` or for linking.

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
allocator::__export_malloc!();

// An unwinder of our own, for stack traces. Loading `libgcc_s.so` would cost a short process a sixth
// of its time, and some containers lack it. The program's exceptions pass through our frames with the
// program's unwinder, so those frames must have nothing to clean up.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
