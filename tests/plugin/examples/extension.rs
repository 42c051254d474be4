//! A shared library that links the plugin, as a Python extension might.

use nodalloc_test_plugin as _;

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

#[unsafe(no_mangle)]
extern "C" fn runs_on_the_plugin() -> bool {
    nodalloc::stats().nodes.iter().all(|node| node.backend == *"plugin")
}
