//! What the process can find out about itself, and leave behind for its children.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr;
use core::sync::atomic::{AtomicPtr, Ordering};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::sys::CodeMapping;

// The unwinder that the standard library links for panics.
unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetIPInfo(frame: *mut c_void, was_interrupted: &mut c_int) -> usize;

    static mut environ: *mut *const c_char;
}

/// Fills `calls` with an address inside each call in progress, innermost first.
pub(crate) fn walk_stack(calls: &mut [usize]) -> &[usize] {
    const GO_ON: c_int = 0;
    const STOP: c_int = 5;
    type Unfilled<'a> = core::slice::IterMut<'a, usize>;

    unsafe extern "C" fn visit(frame: *mut c_void, unfilled: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a live frame, and the state that it was given below.
        let (back, unfilled) = unsafe { (_Unwind_GetIP(frame), &mut *unfilled.cast::<Unfilled>()) };
        // A return address belongs to the line after the call.
        let Some(call) = back.checked_sub(1) else { return STOP };
        let Some(slot) = unfilled.next() else { return STOP };
        *slot = call;
        GO_ON
    }

    let mut unfilled: Unfilled = calls.iter_mut();
    // SAFETY: the state points at an `Unfilled`, as `visit` assumes, which outlives the walk.
    unsafe { _Unwind_Backtrace(visit, ptr::from_mut(&mut unfilled).cast()) };
    let left = unfilled.len();
    &calls[..calls.len() - left]
}

/// Whether a signal handler is among the calls in progress.
pub(crate) fn is_in_signal_handler() -> bool {
    unsafe extern "C" fn visit(frame: *mut c_void, found: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a live frame, and the flag that it was given below.
        unsafe {
            _Unwind_GetIPInfo(frame, &mut *found.cast());
            // Anything but 0 ends the walk.
            *found.cast()
        }
    }
    let mut found: c_int = 0;
    // SAFETY: the state points at a `c_int`, as `visit` assumes, which outlives the walk.
    unsafe { _Unwind_Backtrace(visit, (&raw mut found).cast()) };
    found != 0
}

/// The code in this process: the executable's first, and then the rest. It allocates.
pub(crate) fn code_mappings() -> Vec<CodeMapping> {
    let executable = std::env::current_exe().unwrap_or_default();
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| usize::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        text().filter(|access| access.contains('x'))?;
        let file_offset = hex(text()?)?;
        let path = PathBuf::from(OsStr::from_bytes(fields.nth(2)?.trim_ascii_start()));
        let contents = if path == executable { "/proc/self/exe".into() } else { path.clone() };
        let mapping =
            CodeMapping { addresses: hex(start)?..hex(end)?, file_offset, path, contents };
        mapping.path.is_absolute().then_some(mapping)
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let mut all: Vec<_> = maps.split(|&byte| byte == b'\n').filter_map(parse).collect();
    let first = all.iter().position(|mapping| mapping.path == executable);
    first.inspect(|&first| all[..=first].rotate_right(1));
    all
}

/// The kernel's number for this thread.
pub(crate) fn thread_id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// The name of a running thread of this process. It allocates.
pub(crate) fn thread_name(id: u32) -> Option<String> {
    let name = std::fs::read(format!("/proc/self/task/{id}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
}

/// A number that all libraries in a process share, and that `exec` changes. It is the remainder
/// of a stack address, which it does not give away.
pub(crate) fn image_id() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::getauxval(libc::AT_RANDOM) as usize % 65_521 }
}

/// Runs `handler`, the only one, when the process exits normally.
///
/// It is run by a destructor. `atexit` would hang here when the allocation that we are in comes
/// from another `atexit`, since glibc allocates under the lock of its list.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    static HANDLER: OnceLock<extern "C" fn()> = OnceLock::new();
    #[used]
    #[unsafe(link_section = ".fini_array")]
    static DESTRUCTOR: extern "C" fn() = {
        extern "C" fn run() {
            HANDLER.get().inspect(|handler| handler());
        }
        run
    };
    HANDLER.get_or_init(|| handler);
}

/// Runs `work`, which may make any C call, and leaves `errno` as it was.
#[inline]
pub(crate) fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the call has no preconditions.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: the location is this thread's own.
    let before = unsafe { errno.read() };
    let result = work();
    // SAFETY: the location is this thread's own, and lasts as long as the thread.
    unsafe { errno.write(before) };
    result
}

/// Gives an environment variable a value that is made from its old one. It allocates.
///
/// `setenv` takes a lock that the allocator's caller may hold, and frees the list under other
/// threads that read it. This publishes a new list instead, and leaves the old one intact.
pub(crate) fn swap_variable(name: &str, value: impl FnOnce(Option<&[u8]>) -> Vec<u8>) {
    // SAFETY: `environ` is an aligned pointer that lives as long as the process.
    let list = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let prefix = format!("{name}=").into_bytes();
    let (mut entries, mut old) = (Vec::new(), None);
    let mut next = list.load(Ordering::Acquire);
    // SAFETY: the list is null, or ends with a null entry.
    while let Some(&entry) = unsafe { next.as_ref() }.filter(|entry| !entry.is_null()) {
        // SAFETY: entries are C strings.
        match unsafe { CStr::from_ptr(entry) }.to_bytes().strip_prefix(&*prefix) {
            Some(value) => old = Some(value),
            None => entries.push(entry),
        }
        next = next.wrapping_add(1);
    }
    let entry = [prefix, value(old), vec![0]].concat().leak();
    entries.extend([entry.as_ptr().cast(), ptr::null()]);
    list.store(entries.leak().as_mut_ptr(), Ordering::Release);
}
