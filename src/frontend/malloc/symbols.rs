//! The exported names. They are a macro so that only the crate that asks for them gets them, even
//! where cargo builds this one once for a whole workspace.

/// Defines one exported function for each name.
#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($abi:literal $([$($name:literal),+] $parameters:tt -> $result:ty = $body:expr;)*) => {$($(
        const _: () = {
            #[unsafe(export_name = $name)]
            #[allow(unused_unsafe)]
            unsafe extern $abi fn exported $parameters -> $result {
                // SAFETY: the caller keeps to the rules of the C or C++ function.
                unsafe { $body }
            }
        };
    )+)*};
}

/// Defines the `malloc` family and C++'s operators.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_malloc {
    () => {
        const _: () = {
            use ::core::ffi::c_int;
            use $crate::__private::malloc::*;

            type Block = *mut u8;

            $crate::__export! { "C"
                ["malloc", "__libc_malloc"] (size: usize) -> Block = malloc(size);
                ["calloc", "__libc_calloc"] (count: usize, size: usize) -> Block = calloc(count, size);
                ["realloc", "__libc_realloc"] (block: Block, size: usize) -> Block = realloc(block, size);
                ["reallocarray"] (block: Block, count: usize, size: usize) -> Block =
                    (operators().realloc)(block, count.saturating_mul(size));
                ["free", "cfree", "__libc_free"] (block: Block) -> () = free(block);
                ["free_sized"] (block: Block, size: usize) -> () = free_sized(block, size);
                ["free_aligned_sized"] (block: Block, _align: usize, size: usize) -> () =
                    free_sized(block, size);
                ["memalign", "__libc_memalign"] (align: usize, size: usize) -> Block =
                    memalign(align, size);
                ["aligned_alloc"] (align: usize, size: usize) -> Block = aligned_alloc(align, size);
                ["posix_memalign"] (result: *mut Block, align: usize, size: usize) -> c_int =
                    posix_memalign(result, align, size);
                ["valloc", "__libc_valloc"] (size: usize) -> Block = valloc(size);
                ["pvalloc", "__libc_pvalloc"] (size: usize) -> Block = pvalloc(size);
                ["malloc_usable_size"] (block: Block) -> usize = malloc_usable_size(block);
                ["malloc_trim"] (_pad: usize) -> c_int = malloc_trim();
                ["mallopt"] (parameter: c_int, value: c_int) -> c_int = mallopt(parameter, value);
                ["malloc_info"] (options: c_int, stream: Block) -> c_int = malloc_info(options, stream);
                ["mallinfo"] () -> Mallinfo<c_int> = mallinfo();
                ["mallinfo2"] () -> Mallinfo<usize> = mallinfo2();
                ["malloc_stats"] () -> () = malloc_stats();

                ["_ZdlPv"] (block: Block) -> () = free(block);
                ["_ZdaPv"] (block: Block) -> () = (operators().delete)(block);
                ["_ZdlPvm"] (block: Block, size: usize) -> () = (sized(block, size).delete)(block);
                ["_ZdaPvm"] (block: Block, size: usize) -> () = (sized(block, size).delete_array)(block);
                ["_ZdlPvSt11align_val_t"] (block: Block, _align: usize) -> () = free(block);
                ["_ZdaPvSt11align_val_t"] (block: Block, align: usize) -> () =
                    (operators().delete_aligned)(block, align);
                ["_ZdlPvmSt11align_val_t"] (block: Block, size: usize, align: usize) -> () =
                    (sized(block, size).delete_aligned)(block, align);
                ["_ZdaPvmSt11align_val_t"] (block: Block, size: usize, align: usize) -> () =
                    (sized(block, size).delete_aligned_array)(block, align);
                ["_ZdlPvRKSt9nothrow_t"] (block: Block) -> () = (operators().delete)(block);
                ["_ZdaPvRKSt9nothrow_t"] (block: Block) -> () = (operators().delete_array)(block);
                ["_ZdlPvSt11align_val_tRKSt9nothrow_t"] (block: Block, align: usize) -> () =
                    (operators().delete_aligned)(block, align);
                ["_ZdaPvSt11align_val_tRKSt9nothrow_t"] (block: Block, align: usize) -> () =
                    (operators().delete_aligned_array)(block, align);
            }
            $crate::__export! { "C-unwind"
                ["_Znwm"] (size: usize) -> Block = new(size);
                ["_Znam"] (size: usize) -> Block = (operators().new)(size);
                ["_ZnwmSt11align_val_t"] (size: usize, align: usize) -> Block = new_aligned(size, align);
                ["_ZnamSt11align_val_t"] (size: usize, align: usize) -> Block =
                    (operators().new_aligned)(size, align);
                ["_ZnwmRKSt9nothrow_t"] (size: usize) -> Block =
                    new_nothrow(size, 1, &CATCHING_NEW[0], || (operators().new)(size));
                ["_ZnamRKSt9nothrow_t"] (size: usize) -> Block =
                    new_nothrow(size, 1, &CATCHING_NEW[1], || (operators().new_array)(size));
                ["_ZnwmSt11align_val_tRKSt9nothrow_t"] (size: usize, align: usize) -> Block =
                    new_nothrow(size, align, &CATCHING_NEW[2], || (operators().new_aligned)(size, align));
                ["_ZnamSt11align_val_tRKSt9nothrow_t"] (size: usize, align: usize) -> Block =
                    new_nothrow(size, align, &CATCHING_NEW[3], || {
                        (operators().new_aligned_array)(size, align)
                    });
            }
            $crate::__hook_into_libc!(at_load, register_atfork, create_thread);
            $crate::__define_extensions!();
        };
    };
}

#[cfg(feature = "override-malloc")]
__define_malloc!();

/// The unwinder files a JIT compiler's frames under its lock, and allocates to do so. A sample there
/// would unwind, and wait for that lock for ever. `libnodalloc.so` has an unwinder of its own.
#[cfg(all(feature = "override-malloc", target_env = "gnu", not(target_feature = "crt-static")))]
const _: () = {
    use crate::sys::c;
    use crate::thread_cache::with_reentry_guard;

    unsafe fn call(function: usize, arguments: [*mut u8; 2]) -> *mut u8 {
        // SAFETY: these are the arguments of a call to that function.
        with_reentry_guard(|| unsafe { c::UNWINDER[function].call(arguments) })
    }

    __export! { "C"
        ["_Unwind_Find_FDE"] (address: *mut u8, bases: *mut u8) -> *mut u8 = call(0, [address, bases]);
        ["__register_frame"] (frames: *mut u8) -> () = _ = call(1, [frames; 2]);
        ["__register_frame_info"] (frames: *mut u8, record: *mut u8) -> () = _ = call(2, [frames, record]);
    }
};

/// Makes the calling library a replacement for `malloc`.
#[doc(hidden)]
#[macro_export]
#[cfg(not(feature = "override-malloc"))]
macro_rules! __export_malloc {
    () => {
        $crate::__define_malloc!();
    };
}

/// Linking this crate is enough: it defines the symbols already.
#[doc(hidden)]
#[macro_export]
#[cfg(feature = "override-malloc")]
macro_rules! __export_malloc {
    () => {
        use $crate as _;
    };
}
