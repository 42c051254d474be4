//! Tools that check a program's use of the heap. They see only the blocks of the system allocator.

/// Whether the program has a function of this name, by a weak reference. `dlsym` would take the
/// loader's lock, and would not find a runtime that is linked statically.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! is_linked {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: this only reads the function's entry in the global offset table.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {0}, [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        address != 0
    }};
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
macro_rules! is_linked {
    ($name:literal) => {
        false
    };
}

/// A sentence that names the tool which is checking this process's heap, if there is one.
pub(crate) fn heap_checker() -> Option<&'static str> {
    let tools = [
        (is_linked!("__asan_init"), "AddressSanitizer checks only the system allocator"),
        (is_linked!("__hwasan_init"), "HWAddressSanitizer checks only the system allocator"),
        (is_linked!("__lsan_do_leak_check"), "LeakSanitizer checks only the system allocator"),
        (valgrind_replaces_malloc(), "Valgrind checks only the system allocator"),
    ];
    tools.into_iter().find_map(|(is_present, reason)| is_present.then_some(reason))
}

/// Each Valgrind tool that watches the heap preloads a library of its own, beside the core's. Those
/// that only count instructions do not, and they should measure the real allocator.
fn valgrind_replaces_malloc() -> bool {
    let is_tool = |name: &[u8]| name.starts_with(b"vgpreload_") && !name[10..].starts_with(b"core");
    let mut found = false;
    crate::sys::trusted_environment(|entry| {
        let libraries = entry.strip_prefix(b"LD_PRELOAD=").unwrap_or_default();
        found |= libraries.split(|byte| b"/: ".contains(byte)).any(is_tool);
    });
    found
}
