//! What a replacement for `malloc` needs from the C library, the C++ runtime and the loader.

use core::ffi::{CStr, c_int, c_void};
use core::mem::transmute;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

pub(crate) use libc::{EINVAL, ENOMEM};

/// An argument of `pthread_atfork`.
pub type ForkHandler = Option<unsafe extern "C" fn()>;
/// An argument of `pthread_create`.
pub type ThreadBody = unsafe extern "C-unwind" fn(*mut u8) -> *mut u8;
type Getter = extern "C" fn() -> Option<NewHandler>;
type PythonAccessor = unsafe extern "C" fn(*mut c_void);
pub(crate) type NewHandler = unsafe extern "C-unwind" fn();

pub(crate) fn set_errno(error: c_int) {
    // SAFETY: the location is this thread's own.
    unsafe { libc::__errno_location().write(error) }
}

/// The functions that others are made of, as the loader has bound them: the program's own, or an
/// earlier library's, where those replace ours.
#[repr(C)]
#[allow(missing_docs)]
pub struct Operators {
    pub new: unsafe extern "C-unwind" fn(usize) -> *mut u8,
    pub new_aligned: unsafe extern "C-unwind" fn(usize, usize) -> *mut u8,
    pub delete: unsafe extern "C" fn(*mut u8),
    pub delete_array: unsafe extern "C" fn(*mut u8),
    pub delete_aligned: unsafe extern "C" fn(*mut u8, usize),
    pub delete_aligned_array: unsafe extern "C" fn(*mut u8, usize),
    pub new_array: unsafe extern "C-unwind" fn(usize) -> *mut u8,
    pub new_aligned_array: unsafe extern "C-unwind" fn(usize, usize) -> *mut u8,
    pub realloc: unsafe extern "C" fn(*mut u8, usize) -> *mut u8,
    pub free: unsafe extern "C" fn(*mut u8),
    get_new_handler: Option<NonNull<c_void>>,
    throw_bad_alloc: Option<NonNull<c_void>>,
    libc_malloc: usize,
    python_arenas: [Option<PythonAccessor>; 2],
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

/// Our code lies between our own ELF header and our data.
fn our_code() -> Range<usize> {
    unsafe extern "C" {
        static __ehdr_start: u8;
    }
    (&raw const __ehdr_start).addr()..ptr::from_ref(operators()).addr()
}

/// Whether the program's `malloc` is ours. It is not if another came first, or we were opened late.
pub(crate) fn is_the_allocator() -> bool {
    // A program that is not position-independent has addresses of its own for functions whose
    // address it takes, which it never does of this one.
    our_code().contains(&operators().libc_malloc)
}

/// Whether the program has replaced none of C++'s [`operators`].
pub(crate) fn operators_are_ours() -> bool {
    let (all, ours) = (operators(), our_code());
    let new = [all.new as usize, all.new_aligned as usize];
    let delete = [all.delete, all.delete_array].map(|it| it as usize);
    let aligned = [all.delete_aligned, all.delete_aligned_array].map(|it| it as usize);
    let array = [all.new_array as usize, all.new_aligned_array as usize];
    [new, array, delete, aligned].as_flattened().iter().all(|address| ours.contains(address))
}

/// `PyObject_GetArenaAllocator` and `PyObject_SetArenaAllocator`, if the program is linked with CPython.
pub(crate) fn python_arena_accessors() -> Option<[PythonAccessor; 2]> {
    let [get, set] = operators().python_arenas;
    Some([get?, set?])
}

/// The C++ runtime's own definition of `name`. The next one in the loader's order will not do, since
/// it may be another allocator's. It may allocate.
fn in_runtime(name: &CStr) -> Option<NonNull<c_void>> {
    [c"libstdc++.so.6", c"libc++.so.1"].into_iter().find_map(|runtime| {
        // SAFETY: nothing new is loaded, and the handle is never closed.
        unsafe {
            let runtime = libc::dlopen(runtime.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            NonNull::new(libc::dlsym(NonNull::new(runtime)?.as_ptr(), name.as_ptr()))
        }
    })
}

/// The program's own first `dlerror` must not report a search of ours.
pub(crate) fn forget_loader_error() {
    // SAFETY: the call has no preconditions.
    unsafe { libc::dlerror() };
}

/// One of the C++ runtime's `nothrow` forms of `new`, which call the throwing form and catch.
pub struct CatchingNew(&'static CStr, AtomicUsize);

/// Plain, for an array, aligned, and aligned for an array.
pub static CATCHING_NEW: [CatchingNew; 4] = [
    CatchingNew::named(c"_ZnwmRKSt9nothrow_t"),
    CatchingNew::named(c"_ZnamRKSt9nothrow_t"),
    CatchingNew::named(c"_ZnwmSt11align_val_tRKSt9nothrow_t"),
    CatchingNew::named(c"_ZnamSt11align_val_tRKSt9nothrow_t"),
];

impl CatchingNew {
    const UNASKED: usize = 1;

    const fn named(name: &'static CStr) -> Self {
        Self(name, AtomicUsize::new(Self::UNASKED))
    }

    /// It takes the size and the alignment. The tag, which follows or stands in place of the
    /// alignment, is never read. `None` without a shared C++ runtime. The first call may allocate,
    /// and takes the loader's lock.
    pub(crate) fn find(&self) -> Option<extern "C" fn(usize, usize) -> *mut u8> {
        if self.1.load(Relaxed) == Self::UNASKED {
            self.1.store(in_runtime(self.0).map_or(0, |it| it.expose_provenance().get()), Relaxed);
        }
        // SAFETY: this is null or a `nothrow` form, and each can be called so.
        unsafe {
            transmute::<usize, Option<extern "C" fn(usize, usize) -> *mut u8>>(self.1.load(Relaxed))
        }
    }
}

/// Whether the program is linked with a C++ runtime, and has set no new-handler.
pub(crate) fn has_no_new_handler() -> bool {
    // SAFETY: this is the type that C++ gives the function.
    operators()
        .get_new_handler
        .is_some_and(|get| unsafe { transmute::<NonNull<c_void>, Getter>(get) }().is_none())
}

/// What to call when `new` finds no room: the program's handler, or a function that throws
/// `std::bad_alloc`. `None` without a C++ runtime. It may allocate.
pub(crate) fn new_handler() -> Option<NewHandler> {
    // A runtime that came with a plug-in was not there when the table was filled in.
    let find = |linked: Option<NonNull<c_void>>, name| linked.or_else(|| in_runtime(name));
    let get = find(operators().get_new_handler, c"_ZSt15get_new_handlerv");
    // SAFETY: these are the types that C++ gives the two functions.
    unsafe {
        get.and_then(|get| transmute::<NonNull<c_void>, Getter>(get)()).or_else(|| {
            let throw = find(operators().throw_bad_alloc, c"_ZSt17__throw_bad_allocv")?;
            Some(transmute::<NonNull<c_void>, NewHandler>(throw))
        })
    }
}

/// A function that we stand in front of.
pub(crate) struct Next(&'static CStr, AtomicPtr<c_void>);

static REGISTER_ATFORK: Next = Next::new(c"__register_atfork");
static CREATE_THREAD: Next = Next::new(c"pthread_create");
/// The unwinder's search for the frame description of an address, and the two ways in which a JIT
/// compiler adds such descriptions.
#[cfg(feature = "override-malloc")]
pub(crate) static UNWINDER: [Next; 3] = [
    Next::new(c"_Unwind_Find_FDE"),
    Next::new(c"__register_frame"),
    Next::new(c"__register_frame_info"),
];

impl Next {
    const fn new(name: &'static CStr) -> Self {
        Self(name, AtomicPtr::new(ptr::null_mut()))
    }

    fn address(&self) -> *mut c_void {
        if self.1.load(Relaxed).is_null() {
            // SAFETY: the name is a C string.
            self.1.store(unsafe { libc::dlsym(libc::RTLD_NEXT, self.0.as_ptr()) }, Relaxed);
        }
        self.1.load(Relaxed)
    }

    /// # Safety
    /// The function takes these pointers, or the first of them, and the caller keeps to its rules.
    #[cfg(feature = "override-malloc")]
    pub(crate) unsafe fn call(&self, [first, second]: [*mut u8; 2]) -> *mut u8 {
        type Function = unsafe extern "C" fn(*mut u8, *mut u8) -> *mut u8;
        // SAFETY: the caller gives what the function takes. An argument or a result too many is a register left unread.
        unsafe {
            let function = transmute::<*mut c_void, Option<Function>>(self.address());
            function.map_or(ptr::null_mut(), |function| function(first, second))
        }
    }
}

/// Looking up takes the loader's lock, whose holder may later be waiting for the thread that asks.
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
extern "C" fn look_up_all() {
    super::at_load!(look_up_all);
    REGISTER_ATFORK.address();
    CREATE_THREAD.address();
    #[cfg(feature = "override-malloc")]
    UNWINDER.iter().for_each(|next| _ = next.address());
}

/// Calls the function behind glibc's `pthread_atfork`.
///
/// # Safety
/// The arguments are those of a call to it.
pub(crate) unsafe fn next_register_atfork(handlers: [ForkHandler; 3], object: *mut u8) -> c_int {
    type Register = unsafe extern "C" fn(ForkHandler, ForkHandler, ForkHandler, *mut u8) -> c_int;
    let [before, parent, child] = handlers;
    // SAFETY: this is the function's type; the caller gives its arguments.
    unsafe {
        let next = transmute::<*mut c_void, Option<Register>>(REGISTER_ATFORK.address());
        next.map_or(ENOMEM, |next| next(before, parent, child, object))
    }
}

/// Calls the C library's `pthread_create`.
///
/// # Safety
/// The arguments are those of a call to it.
pub(crate) unsafe fn next_create_thread(
    thread: *mut u8,
    attributes: *mut u8,
    body: ThreadBody,
    argument: *mut u8,
) -> c_int {
    type Create = unsafe extern "C" fn(*mut u8, *mut u8, ThreadBody, *mut u8) -> c_int;
    // SAFETY: this is the function's type, and the caller gives its arguments.
    unsafe {
        let next = transmute::<*mut c_void, Option<Create>>(CREATE_THREAD.address());
        next.map_or(libc::EAGAIN, |next| next(thread, attributes, body, argument))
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

/// Defines the table of operators, runs `$start` at load, has `pthread_atfork` call `$register` and
/// `pthread_create` call `$create`.
#[doc(hidden)]
#[macro_export]
macro_rules! __hook_into_libc {
    ($start:ident, $register:ident, $create:ident) => {
        // The compiler would bind these names to our own functions.
        mod operator_table {
            ::core::arch::global_asm!(
                ".pushsection .data.rel.ro.nodalloc_operators, \"aw\"",
                ".balign 8",
                ".globl nodalloc_operators",
                ".hidden nodalloc_operators",
                ".weak _ZSt15get_new_handlerv, _ZSt17__throw_bad_allocv",
                ".weak PyObject_GetArenaAllocator, PyObject_SetArenaAllocator",
                "nodalloc_operators:",
                ".quad _Znwm, _ZnwmSt11align_val_t",
                ".quad _ZdlPv, _ZdaPv, _ZdlPvSt11align_val_t, _ZdaPvSt11align_val_t",
                ".quad _Znam, _ZnamSt11align_val_t",
                ".quad realloc, free",
                ".quad _ZSt15get_new_handlerv, _ZSt17__throw_bad_allocv",
                ".quad __libc_malloc",
                ".quad PyObject_GetArenaAllocator, PyObject_SetArenaAllocator",
                ".popsection",
            );
        }

        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = $start;

        #[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
        $crate::__export! { "C"
            ["__register_atfork"]
                (before: ForkHandler, parent: ForkHandler, child: ForkHandler, object: *mut u8)
                -> ::core::ffi::c_int = $register([before, parent, child], object);
            ["pthread_create"]
            (thread: *mut u8, attributes: *mut u8, body: ThreadBody, argument: *mut u8)
            -> ::core::ffi::c_int = $create(thread, attributes, body, argument);
        }
    };
}
