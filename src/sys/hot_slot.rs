//! A [`thread_slot`](super::thread_slot) for the word that the fast paths read, with `peek()`.
//!
//! On x86-64, code that may end up in a shared library reaches a `thread_local!` through
//! `__tls_get_addr`, and saves its registers for that even where the linker then drops the call.
//! A TLS descriptor costs an executable a branch and most libraries a load, and unlike the
//! initial-exec model it never makes `dlopen` fail. Other processors use descriptors anyway.
//!
//! Such a word cannot be exported from a Rust `dylib`, so each linked object defines its own.
//! `get` and `set` are never inlined, and so agree on one; a `peek` that was inlined into another
//! object sees the initial value for ever.

#[cfg(all(
    target_arch = "x86_64",
    target_os = "linux",
    target_pointer_width = "64",
    not(any(feature = "preload", nodalloc_loom, nodalloc_portable, miri))
))]
macro_rules! hot_slot {
    ($name:ident = $initial:path) => {
        struct $name;

        impl $name {
            /// The word's offset from the thread pointer.
            #[inline(always)]
            fn offset() -> isize {
                let mut offset: isize;
                // SAFETY: this defines the word and takes the address of its descriptor. In an
                // executable the linker puts the offset there instead, which is negative.
                unsafe {
                    core::arch::asm!(
                        ".ifndef {0}.slot",
                        ".pushsection .tdata.{0}.slot, \"awTG\", @progbits, {0}.slot, comdat",
                        ".balign 8",
                        ".weak {0}.slot",
                        ".hidden {0}.slot",
                        ".type {0}.slot, @object",
                        "{0}.slot: .quad {0}",
                        ".popsection",
                        ".endif",
                        "leaq {0}.slot@tlsdesc(%rip), %rax",
                        sym $initial,
                        out("rax") offset,
                        options(att_syntax, pure, nomem, nostack, preserves_flags),
                    );
                }
                if offset >= 0 {
                    core::hint::cold_path();
                    // SAFETY: a descriptor is a function and its argument. The argument is the
                    // offset if the loader found room beside the executable's words, and
                    // otherwise a pointer, which is not negative.
                    if let fixed @ ..0 = unsafe { (offset as *const isize).add(1).read_volatile() } {
                        return fixed;
                    }
                    // SAFETY: this is the descriptor's call. It keeps the integer registers, but
                    // some versions of glibc lose the vector ones on a thread's first use.
                    unsafe {
                        core::arch::asm!(
                            "call *{0}.slot@tlscall(%rax)",
                            sym $initial,
                            inout("rax") offset,
                            out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                            out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
                            out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
                            out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
                            out("xmm16") _, out("xmm17") _, out("xmm18") _, out("xmm19") _,
                            out("xmm20") _, out("xmm21") _, out("xmm22") _, out("xmm23") _,
                            out("xmm24") _, out("xmm25") _, out("xmm26") _, out("xmm27") _,
                            out("xmm28") _, out("xmm29") _, out("xmm30") _, out("xmm31") _,
                            out("k1") _, out("k2") _, out("k3") _, out("k4") _,
                            out("k5") _, out("k6") _, out("k7") _,
                            options(att_syntax, nomem),
                        );
                    }
                }
                offset
            }

            #[inline(always)]
            fn peek() -> usize {
                let value;
                // SAFETY: this reads the thread's own copy of the word.
                unsafe {
                    core::arch::asm!(
                        "mov {}, fs:[{}]",
                        lateout(reg) value,
                        in(reg) Self::offset(),
                        options(pure, readonly, nostack, preserves_flags),
                    );
                }
                value
            }

            #[inline(never)]
            fn get() -> usize {
                Self::peek()
            }

            #[inline(never)]
            fn set(value: usize) {
                // SAFETY: this writes the thread's own copy of the word.
                unsafe {
                    core::arch::asm!(
                        "mov fs:[{}], {}",
                        in(reg) Self::offset(),
                        in(reg) value,
                        options(nostack, preserves_flags),
                    );
                }
            }
        }
    };
}

#[cfg(not(all(
    target_arch = "x86_64",
    target_os = "linux",
    target_pointer_width = "64",
    not(any(feature = "preload", nodalloc_loom, nodalloc_portable, miri))
)))]
macro_rules! hot_slot {
    ($name:ident = $initial:path) => {
        $crate::sys::thread_slot!($name = $initial);

        impl $name {
            #[inline(always)]
            fn peek() -> usize {
                Self::get()
            }
        }
    };
}

pub(crate) use hot_slot;
