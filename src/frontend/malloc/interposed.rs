//! Functions of the C library that we stand in front of.

use core::ffi::c_int;

use super::start_heap;
use crate::runtime::{fork, threads};
pub use crate::sys::c::{ForkHandler, ThreadBody};
use crate::sys::{self, c};
use crate::thread_cache::{self, with_reentry_guard};

/// Starts the heap first, so that its fork handlers are the oldest. Those run closest to the fork,
/// and so other handlers may allocate, or wait for a thread that does.
pub unsafe fn register_atfork(handlers: [ForkHandler; 3], object: *mut u8) -> c_int {
    start_heap();
    // SAFETY: these are the arguments of a call to that function.
    fork::between_forks(|| unsafe { c::next_register_atfork(handlers, object) })
}

/// Where the program can start a thread, so can we. The new one is counted until it exits, whether
/// or not it ever allocates.
pub unsafe fn create_thread(
    thread: *mut u8,
    attributes: *mut u8,
    body: ThreadBody,
    argument: *mut u8,
) -> c_int {
    type Launch = (ThreadBody, *mut u8);
    /// `pthread_exit` unwinds through this, so nothing here has a destructor by then.
    unsafe extern "C-unwind" fn run(launch: *mut u8) -> *mut u8 {
        with_reentry_guard(threads::watch_exit);
        // SAFETY: `create_thread` passes a block with a launch in it, for this thread to free.
        unsafe {
            let (body, argument) = launch.cast::<Launch>().read();
            super::free(launch);
            body(argument)
        }
    }

    // SAFETY: these are the caller's arguments, or `run` and what it takes.
    let create =
        |body, argument| unsafe { c::next_create_thread(thread, attributes, body, argument) };
    // Our own threads, and those that a callback starts from inside the allocator, pass through.
    let is_inside = sys::is_spawning() || thread_cache::ReentryGuard::enter().is_none();
    let launch = if is_inside { core::ptr::null_mut() } else { super::malloc(size_of::<Launch>()) };
    if launch.is_null() {
        return create(body, argument);
    }
    // SAFETY: the block is new, and fits a launch.
    unsafe { launch.cast::<Launch>().write((body, argument)) };
    thread_cache::threads::note_start();
    let error = create(run, launch);
    if error == 0 {
        with_reentry_guard(threads::start_ours);
    } else {
        thread_cache::threads::note_exit();
        // SAFETY: no thread has seen the block.
        unsafe { super::free(launch) };
    }
    error
}
