//! The clock, stderr, and the life of the process.

use core::time::Duration;

use super::checked;

fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The time since an arbitrary start.
pub(crate) fn now() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// As [`now`], a few milliseconds behind and several times cheaper.
pub(crate) fn coarse_now() -> Duration {
    read_clock(libc::CLOCK_MONOTONIC_COARSE)
}

pub(crate) fn write_stderr(bytes: &[u8]) {
    // SAFETY: `bytes` is readable.
    let _ = checked(|| unsafe { libc::write(2, bytes.as_ptr().cast(), bytes.len()) });
}

/// Registers handlers that run around every `fork`.
pub(crate) fn at_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions, and `pin_code` keeps them mapped.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}

/// Runs an `extern "C" fn()` when this code is loaded.
macro_rules! at_load {
    ($function:path) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = $function;
    };
}

pub(crate) use at_load;

/// Keeps a shared library that holds this code loaded for good: thread-exit hooks and background
/// threads outlive `dlclose`. As a constructor it runs where the loader's lock is already held.
/// musl never unloads anything.
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
extern "C" fn pin_code() {
    at_load!(pin_code);

    let object_at = |address: usize| {
        let mut info = core::mem::MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` fills `info` when it succeeds.
        unsafe { (libc::dladdr(address as _, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
    };
    // SAFETY: the call has no preconditions.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as usize);
    if let (Some(ours), Some(program)) = (object_at((&raw const AT_LOAD).addr()), program)
        && ours.dli_fbase != program.dli_fbase
    {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the name is the loader's own, and nothing new is loaded.
        unsafe { libc::dlopen(ours.dli_fname, flags) };
    }
}
