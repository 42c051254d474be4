//! What a replacement for `malloc` needs from the C library, the C++ runtime and the loader.

use core::ffi::{CStr, c_int, c_void};
use core::mem::transmute;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

pub(crate) use libc::{EINVAL, ENOMEM};

/// An argument of `pthread_atfork`.
pub type ForkHandler = Option<unsafe extern "C" fn()>;
type NewHandler = unsafe extern "C-unwind" fn();

pub(crate) fn set_errno(error: c_int) {
    // SAFETY: the location is this thread's own.
    unsafe { libc::__errno_location().write(error) }
}

/// C++'s symbols as the loader has bound them: the program's own, where it replaces ours.
#[repr(C)]
#[allow(missing_docs)]
pub struct Operators {
    pub new: unsafe extern "C-unwind" fn(usize) -> *mut u8,
    pub new_aligned: unsafe extern "C-unwind" fn(usize, usize) -> *mut u8,
    pub delete: unsafe extern "C" fn(*mut u8),
    pub delete_array: unsafe extern "C" fn(*mut u8),
    pub delete_aligned: unsafe extern "C" fn(*mut u8, usize),
    pub delete_aligned_array: unsafe extern "C" fn(*mut u8, usize),
    new_array: usize,
    new_aligned_array: usize,
    get_new_handler: Option<NonNull<c_void>>,
    throw_bad_alloc: Option<NonNull<c_void>>,
}

/// The table that `__hook_into_libc` defines.
#[inline(always)]
pub fn operators() -> &'static Operators {
    unsafe extern "C" {
        static nodalloc_operators: Operators;
    }
    // SAFETY: the loader fills the table in before any of our code runs.
    unsafe { &nodalloc_operators }
}

/// Whether the program has replaced none of [`operators`].
pub(crate) fn operators_are_ours() -> bool {
    unsafe extern "C" {
        static __ehdr_start: u8;
    }
    let all = operators();
    // Our code lies between our own ELF header and our data.
    let ours = (&raw const __ehdr_start).addr()..ptr::from_ref(all).addr();
    let new = [all.new as usize, all.new_aligned as usize];
    let delete = [all.delete, all.delete_array].map(|it| it as usize);
    let aligned = [all.delete_aligned, all.delete_aligned_array].map(|it| it as usize);
    [new, [all.new_array, all.new_aligned_array], delete, aligned]
        .as_flattened()
        .iter()
        .all(|address| ours.contains(address))
}

/// What to call when `new` finds no room: the program's handler, or a function that throws
/// `std::bad_alloc`. `None` without a C++ runtime. It may allocate.
pub(crate) fn new_handler() -> Option<NewHandler> {
    // A runtime that came with a plug-in was not there when the table was filled in.
    let find = |linked: Option<NonNull<c_void>>, name: &CStr| {
        let in_runtime = |runtime: &CStr| {
            // SAFETY: nothing new is loaded, and the handle is never closed.
            unsafe {
                let runtime = libc::dlopen(runtime.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
                NonNull::new(libc::dlsym(NonNull::new(runtime)?.as_ptr(), name.as_ptr()))
            }
        };
        linked.or_else(|| [c"libstdc++.so.6", c"libc++.so.1"].into_iter().find_map(in_runtime))
    };
    let get = find(operators().get_new_handler, c"_ZSt15get_new_handlerv");
    // SAFETY: these are the types that C++ gives the two functions.
    unsafe {
        type Getter = extern "C" fn() -> Option<NewHandler>;
        get.and_then(|get| transmute::<NonNull<c_void>, Getter>(get)()).or_else(|| {
            let throw = find(operators().throw_bad_alloc, c"_ZSt17__throw_bad_allocv")?;
            Some(transmute::<NonNull<c_void>, NewHandler>(throw))
        })
    }
}

/// Calls the function behind glibc's `pthread_atfork`.
///
/// # Safety
/// The arguments are those of a call to it.
pub(crate) unsafe fn next_register_atfork(handlers: [ForkHandler; 3], object: *mut u8) -> c_int {
    type Register = unsafe extern "C" fn(ForkHandler, ForkHandler, ForkHandler, *mut u8) -> c_int;
    let [before, parent, child] = handlers;
    // SAFETY: this is the function's type; the rest is the caller's promise.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"__register_atfork".as_ptr());
        let next = transmute::<*mut c_void, Option<Register>>(next);
        next.map_or(ENOMEM, |next| next(before, parent, child, object))
    }
}

/// Calls the unwinder's search for the frame description of an address.
///
/// # Safety
/// The arguments are those of a call to `_Unwind_Find_FDE`.
pub(crate) unsafe fn next_find_frame(address: *mut u8, bases: *mut u8) -> *mut u8 {
    type Find = unsafe extern "C" fn(*mut u8, *mut u8) -> *mut u8;
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: this is the function's type; the rest is the caller's promise.
    unsafe {
        if NEXT.load(Relaxed).is_null() {
            NEXT.store(libc::dlsym(libc::RTLD_NEXT, c"_Unwind_Find_FDE".as_ptr()), Relaxed);
        }
        let next = transmute::<*mut c_void, Option<Find>>(NEXT.load(Relaxed));
        next.map_or(ptr::null_mut(), |next| next(address, bases))
    }
}

/// The environment on the first thread's stack, for calls that come before glibc sets `environ`.
#[cfg(all(feature = "preload", target_env = "gnu"))]
pub(super) fn initial_environment() -> *const *const core::ffi::c_char {
    unsafe extern "C" {
        static __libc_stack_end: *const usize;
    }
    // SAFETY: the loader points this at the count of arguments. The arguments follow, then a null.
    unsafe { __libc_stack_end.add(*__libc_stack_end + 2).cast() }
}

/// Defines the table of operators, runs `$start` at load, has `pthread_atfork` call `$register`, and
/// has the unwinder call `$find`.
#[doc(hidden)]
#[macro_export]
macro_rules! __hook_into_libc {
    ($start:ident, $register:ident, $find:ident) => {
        // The compiler would bind these names to our own functions.
        mod operator_table {
            ::core::arch::global_asm!(
                ".pushsection .data.rel.ro.nodalloc_operators, \"aw\"",
                ".balign 8",
                ".globl nodalloc_operators",
                ".hidden nodalloc_operators",
                ".weak _ZSt15get_new_handlerv, _ZSt17__throw_bad_allocv",
                "nodalloc_operators:",
                ".quad _Znwm, _ZnwmSt11align_val_t",
                ".quad _ZdlPv, _ZdaPv, _ZdlPvSt11align_val_t, _ZdaPvSt11align_val_t",
                ".quad _Znam, _ZnamSt11align_val_t",
                ".quad _ZSt15get_new_handlerv, _ZSt17__throw_bad_allocv",
                ".popsection",
            );
        }

        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = $start;

        type Handler = Option<unsafe extern "C" fn()>;
        #[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
        $crate::__export! { "C"
            ["__register_atfork"] (before: Handler, parent: Handler, child: Handler, object: *mut u8)
                -> ::core::ffi::c_int = $register([before, parent, child], object);
            ["_Unwind_Find_FDE"] (address: *mut u8, bases: *mut u8) -> *mut u8 = $find(address, bases);
        }
    };
}
