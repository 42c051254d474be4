//! CPython keeps small objects in arenas that it maps itself. This has it take them from our heap.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr;
use std::sync::OnceLock;

use crate::frontend::malloc;
use crate::process::ProcessState;
use crate::{heap, sys};

/// CPython cuts an arena into pools of at most this size, and skips to the first that is aligned.
const POOL_SIZE: usize = 16 << 10;

type Free = unsafe extern "C" fn(context: *mut c_void, arena: *mut u8, size: usize);

/// `PyObjectArenaAllocator`, which is the same since CPython 3.4.
#[repr(C)]
struct ArenaAllocator {
    context: *mut c_void,
    allocate: unsafe extern "C" fn(context: *mut c_void, size: usize) -> *mut u8,
    free: Free,
}

/// Frees the arenas that CPython made before ours was in force.
static EARLIER_FREE: OnceLock<Free> = OnceLock::new();

/// Arenas are whole pages. An embedded CPython that is initialised again forgets its allocator and
/// unmaps them, which then costs only their addresses.
extern "C" fn allocate(_: *mut c_void, size: usize) -> *mut u8 {
    let align = POOL_SIZE.max(sys::page_size());
    malloc::memalign(align, size.checked_next_multiple_of(align).unwrap_or(usize::MAX))
}

unsafe extern "C" fn free(context: *mut c_void, arena: *mut u8, size: usize) {
    match EARLIER_FREE.get().filter(|_| heap::find(arena.addr()).is_none()) {
        // SAFETY: the arena is not in our heap, so the earlier allocator made it, with this context.
        Some(earlier_free) => unsafe { earlier_free(context, arena, size) },
        // SAFETY: the arena is from `allocate`, and CPython is done with it.
        None => unsafe { malloc::free(arena) },
    }
}

/// Runs at load, so before `main` starts the interpreter.
pub extern "C" fn adopt_python_arenas() {
    let Some([get, set]) = sys::c::python_arena_accessors().filter(|_| sys::c::is_the_allocator())
    else {
        return;
    };
    malloc::start_heap();
    if !ProcessState::global().config().python_arenas {
        return;
    }
    let mut earlier = MaybeUninit::<ArenaAllocator>::uninit();
    // SAFETY: CPython allows the call before it is initialised, and fills in every field.
    let earlier = unsafe {
        get(earlier.as_mut_ptr().cast());
        earlier.assume_init()
    };
    if EARLIER_FREE.set(earlier.free).is_ok() {
        // SAFETY: CPython copies the value, and `free` takes the earlier allocator's arenas too.
        unsafe { set(ptr::from_mut(&mut ArenaAllocator { allocate, free, ..earlier }).cast()) };
    }
}
