//! [`thread_slot`] in the initial-exec model, which a replacement for `malloc` must use: a shared
//! library's `thread_local!` goes through `__tls_get_addr`, and that can call `malloc`.

macro_rules! thread_slot {
    ($(#[$doc:meta])* $visibility:vis $name:ident $(= $initial:path)?) => {
        $(#[$doc])*
        $visibility struct $name;

        core::arch::global_asm!(
            ".pushsection .tdata, \"awT\", @progbits",
            ".balign 8",
            concat!(".globl nodalloc_slot_", stringify!($name)),
            concat!(".hidden nodalloc_slot_", stringify!($name)),
            concat!(".type nodalloc_slot_", stringify!($name), ", @object"),
            concat!("nodalloc_slot_", stringify!($name), ":"),
            concat!(".quad 0" $(, " + {0} /* ", stringify!($initial), " */")?),
            ".popsection",
            $(sym $initial,)?
        );

        impl $name {
            #[inline(always)]
            pub(crate) fn get() -> usize {
                let value;
                // SAFETY: this reads the thread's own copy of the word above.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    core::arch::asm!(
                        concat!("mov {0}, [rip + nodalloc_slot_", stringify!($name), "@GOTTPOFF]"),
                        "mov {0}, fs:[{0}]",
                        out(reg) value,
                        options(pure, readonly, nostack, preserves_flags),
                    );
                    #[cfg(target_arch = "aarch64")]
                    core::arch::asm!(
                        concat!("adrp {0}, :gottprel:nodalloc_slot_", stringify!($name)),
                        concat!("ldr {0}, [{0}, :gottprel_lo12:nodalloc_slot_", stringify!($name), "]"),
                        "mrs {1}, tpidr_el0",
                        "ldr {0}, [{1}, {0}]",
                        out(reg) value,
                        out(reg) _,
                        options(pure, readonly, nostack, preserves_flags),
                    );
                }
                value
            }

            #[inline(always)]
            pub(crate) fn set(value: usize) {
                // SAFETY: this writes the thread's own copy of the word above.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    core::arch::asm!(
                        concat!("mov {0}, [rip + nodalloc_slot_", stringify!($name), "@GOTTPOFF]"),
                        "mov fs:[{0}], {1}",
                        out(reg) _,
                        in(reg) value,
                        options(nostack, preserves_flags),
                    );
                    #[cfg(target_arch = "aarch64")]
                    core::arch::asm!(
                        concat!("adrp {0}, :gottprel:nodalloc_slot_", stringify!($name)),
                        concat!("ldr {0}, [{0}, :gottprel_lo12:nodalloc_slot_", stringify!($name), "]"),
                        "mrs {1}, tpidr_el0",
                        "str {2}, [{1}, {0}]",
                        out(reg) _,
                        out(reg) _,
                        in(reg) value,
                        options(nostack, preserves_flags),
                    );
                }
            }
        }
    };
}

pub(crate) use thread_slot;
