//! Placement on a kernel with several nodes. `scripts/test-numa` runs each module in the guest
//! of that name; every figure comes from `move_pages`.

mod four;
mod guest;
mod moving;
mod odd;
#[path = "../environment/seccomp.rs"]
mod seccomp;
#[allow(dead_code)]
#[path = "../heap/support.rs"]
mod support;
mod table;
mod two;

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();
