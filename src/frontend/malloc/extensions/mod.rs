//! The functions of `nodalloc.h`, which says what each asks of its caller.

mod python;

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::borrow::Cow;

pub use python::adopt_python_arenas;

pub use crate::observe::profile::Scope;
use crate::observe::profile::{self, Entered};
use crate::observe::report::{self, Format};
use crate::thread_cache::with_reentry_guard;
use crate::{heap, reclaim, sys};

const ALL_NODES: c_int = -1;

pub type Receiver = unsafe extern "C-unwind" fn(*mut c_void, *const u8, usize);

/// Null is empty, and bytes that are not UTF-8 are replaced.
///
/// # Safety
/// `text` is null, or a C string that outlives the result.
unsafe fn text_at<'a>(text: *const c_char) -> Cow<'a, str> {
    // SAFETY: it is not null here, so it is a C string.
    if text.is_null() { "".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
}

pub unsafe fn get_stats(node: c_int, place: *mut u8, size: usize) -> c_int {
    let heap = with_reentry_guard(heap::stats);
    let numbered =
        heap.nodes.iter().find(|it| it.node.is_some_and(|id| id.index() as c_int == node));
    let Some(stats) = numbered.or((node == ALL_NODES).then_some(&heap.total)) else {
        return libc::ENOENT;
    };
    // The fields of `nodalloc_stats`, in order.
    let fields = [
        stats.memory.in_use,
        stats.memory.peak_in_use,
        stats.memory.resident,
        stats.memory.reserved,
        stats.memory.cached,
        stats.memory.metadata,
        stats.charged,
        stats.memory.limit.unwrap_or(0),
        heap.soft_limit.unwrap_or(0),
        reclaim::pressure().into(),
    ];
    // SAFETY: `place` has room for `size` bytes. A newer header's further fields become zero.
    unsafe {
        place.write_bytes(0, size);
        place.copy_from_nonoverlapping(fields.as_ptr().cast(), size.min(size_of_val(&fields)));
    }
    0
}

pub unsafe fn report(format: *const c_char, receive: Receiver, context: *mut c_void) -> c_int {
    let (result, bytes) = with_reentry_guard(|| {
        // SAFETY: `format` is a C string for the length of the call.
        let Some(format) = Format::for_path(format!(".{}", unsafe { text_at(format) })) else {
            return (-1, b"the format must be txt, json, pprof or html".to_vec());
        };
        let mut bytes = Vec::new();
        match report::write(&mut bytes, format) {
            Ok(()) => (0, bytes),
            Err(problem) => (-1, problem.to_string().into_bytes()),
        }
    });
    // SAFETY: the bytes outlive the call, and `context` is what the caller wants passed.
    unsafe { receive(context, bytes.as_ptr(), bytes.len()) };
    result
}

pub fn start_sampling(interval: usize) {
    if interval == 0 { profile::start() } else { profile::start_with_interval(interval) }
}

pub unsafe fn scope_new(name: *const c_char) -> Box<Scope> {
    // SAFETY: `name` is a C string for the length of the call.
    with_reentry_guard(|| Box::new(profile::scope(unsafe { text_at(name) })))
}

/// `nodalloc_entry`. C cannot be kept from sending it to another thread, so it knows its own.
pub struct Entry {
    _entered: Entered,
    thread: usize,
}

sys::thread_slot!(ThreadSerial);

/// A number that no other thread has had. Thread pointers and kernel ids are reused.
fn thread_serial() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    if ThreadSerial::get() == 0 {
        ThreadSerial::set(NEXT.fetch_add(1, Relaxed));
    }
    ThreadSerial::get()
}

pub fn scope_enter(scope: &Scope) -> Box<Entry> {
    with_reentry_guard(|| Box::new(Entry { _entered: scope.enter(), thread: thread_serial() }))
}

pub fn scope_leave(entry: Option<Box<Entry>>) -> c_int {
    if entry.as_ref().is_some_and(|entry| entry.thread != thread_serial()) {
        let _still_the_callers = entry.map(Box::into_raw);
        return libc::EPERM;
    }
    0
}

/// Exports them.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_extensions {
    () => {
        const _: () = {
            use ::core::ffi::{c_char, c_int, c_void};
            use ::std::boxed::Box;
            use $crate::__private::malloc::extensions::*;

            $crate::__export! { "C"
                ["nodalloc_get_stats"] (node: c_int, place: *mut u8, size: usize) -> c_int =
                    get_stats(node, place, size);
                ["nodalloc_start_sampling"] (interval: usize) -> () = start_sampling(interval);
                ["nodalloc_stop_sampling"] () -> () = $crate::profile::stop();
                ["nodalloc_is_sampling"] () -> c_int = $crate::profile::is_running().into();
                ["nodalloc_trim"] () -> usize = $crate::trim();
                ["nodalloc_scope_new"] (name: *const c_char) -> Box<Scope> = scope_new(name);
                ["nodalloc_scope_free"] (scope: Option<Box<Scope>>) -> () = drop(scope);
                ["nodalloc_scope_enter"] (scope: &Scope) -> Box<Entry> = scope_enter(scope);
                ["nodalloc_scope_leave"] (entry: Option<Box<Entry>>) -> c_int = scope_leave(entry);
                ["nodalloc_scope_live_bytes"] (scope: &Scope) -> usize = scope.live_bytes();
                ["nodalloc_scope_peak_bytes"] (scope: &Scope) -> usize = scope.peak_bytes();
            }
            $crate::__export! { "C-unwind"
                ["nodalloc_report"] (format: *const c_char, receive: Receiver, context: *mut c_void)
                    -> c_int = report(format, receive, context);
            }

            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_LOAD: extern "C" fn() = adopt_python_arenas;
        };
    };
}
