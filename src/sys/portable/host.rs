//! The environment, files, the clock and the life of the process. There are no stack traces.

use core::fmt;
use core::time::Duration;
use std::ffi::OsStr;
use std::io::Write;
use std::sync::OnceLock;
use std::time::Instant;

use super::{Errno, HAS_HOST, UNSUPPORTED};
use crate::sys::CodeMapping;

pub(crate) const LONGEST_TEXT: usize = 2048;

pub(crate) fn trusted_environment(mut visit: impl FnMut(&[u8])) {
    // SAFETY: the calls have no preconditions.
    #[cfg(unix)]
    if unsafe { (libc::getuid(), libc::getgid()) != (libc::geteuid(), libc::getegid()) } {
        return;
    }
    for (name, value) in HAS_HOST.then(std::env::vars_os).into_iter().flatten() {
        visit(&[name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat());
    }
}

/// A path that is not Unicode becomes an empty one, which no file has.
pub(crate) fn os_str(bytes: &[u8]) -> &OsStr {
    str::from_utf8(bytes).unwrap_or_default().as_ref()
}

/// Changing the environment beside other threads is not safe here, so the value is only made.
pub(crate) fn swap_variable(name: &str, value: impl FnOnce(Option<&[u8]>) -> Vec<u8>) {
    value(std::env::var_os(name).as_deref().map(OsStr::as_encoded_bytes));
}

#[cfg(unix)]
pub(crate) fn physical_memory() -> usize {
    // SAFETY: the calls have no preconditions.
    let [pages, page] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    (pages as usize).saturating_mul(page as usize)
}

#[cfg(windows)]
pub(crate) fn physical_memory() -> usize {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        safe fn GlobalMemoryStatusEx(status: &mut [u64; 8]) -> i32;
    }
    // `MEMORYSTATUSEX` starts with its own size, and its second word is the total.
    let mut status = [64, u64::MAX, 0, 0, 0, 0, 0, 0];
    GlobalMemoryStatusEx(&mut status);
    status[1].try_into().unwrap_or(usize::MAX)
}

#[cfg(not(any(unix, windows)))]
pub(crate) fn physical_memory() -> usize {
    usize::MAX
}

pub(crate) fn heap_checker() -> Option<&'static str> {
    cfg!(miri).then_some("Miri checks only the system allocator")
}

pub(crate) fn read_fields(
    path: fmt::Arguments<'_>,
    separator: u8,
    visit: impl FnMut(&str),
) -> Result<(), Errno> {
    let text = std::fs::read(path.to_string());
    let text = text.map_err(|error| error.raw_os_error().map_or(UNSUPPORTED, Errno))?;
    let first_line = text.split(|&byte| byte == b'\n' && byte != separator).next();
    let fields = first_line.unwrap_or_default().split(|&byte| byte == separator);
    let fitting = fields.filter(|field| (1..LONGEST_TEXT).contains(&field.len()));
    fitting.filter_map(|field| str::from_utf8(field).ok()).for_each(visit);
    Ok(())
}

pub(crate) fn now() -> Duration {
    static START: OnceLock<Instant> = OnceLock::new();
    if HAS_HOST { START.get_or_init(Instant::now).elapsed() } else { Duration::ZERO }
}

pub(crate) use now as coarse_now;

pub(crate) fn write_stderr(bytes: &[u8]) {
    let _ = std::io::stderr().write_all(bytes);
}

#[cfg_attr(not(unix), allow(unused_variables))]
pub(crate) fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions.
    #[cfg(unix)]
    let _ = unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// Nothing runs at load here.
macro_rules! at_load {
    ($function:path) => {
        const _: extern "C" fn() = $function;
    };
}

pub(crate) use at_load;

/// Without a C library, nothing runs at exit.
#[cfg_attr(not(any(unix, windows, target_os = "wasi")), allow(unused_variables))]
pub(crate) fn at_exit(handler: extern "C" fn()) {
    #[cfg(any(unix, windows, target_os = "wasi"))]
    {
        unsafe extern "C" {
            safe fn atexit(handler: extern "C" fn()) -> core::ffi::c_int;
        }
        atexit(handler);
    }
}

/// Only C's callers rely on `errno`, and there are none here.
pub(crate) fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub(crate) fn image_id() -> u64 {
    0
}

pub(crate) fn walk_stack(_calls: &mut [usize]) -> &[usize] {
    &[]
}

pub(crate) fn code_mappings() -> Vec<CodeMapping> {
    Vec::new()
}
