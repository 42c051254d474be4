//! Running rare, deep work on a stack of our own, since an allocation's caller may have little.

/// Runs `work`, which must not unwind, with plenty of stack. `None` if there is no memory for that.
///
/// Signals wait meanwhile. A garbage collector's handler would scan from here to the thread's stack.
pub(crate) fn on_large_stack<R, F: FnOnce() -> R>(work: F) -> Option<R> {
    /// As much as a thread of Rust's has, since factories and sources are the user's code.
    const SIZE: usize = 2 << 20;
    extern "C" fn enter<R, F: FnOnce() -> R>(call: &mut (Option<F>, Option<R>)) {
        call.1 = call.0.take().map(|work| work());
    }
    // Its lowest page stays inaccessible, as a guard.
    let (page, mut call) = (super::page_size(), (Some(work), None));
    let base = super::map_inaccessible(0, SIZE).ok()?.addr().get();
    super::advise_huge(base, SIZE, false);
    // SAFETY: the mapping is new and ours, and its end is aligned for a stack. The old stack pointer
    // is kept in the frame pointer, which calls preserve, so that backtraces pass through as well.
    unsafe {
        if super::make_accessible(base + page, SIZE - page).is_ok() {
            super::with_signals_blocked(super::ALL_SIGNALS, || {
 switch((&raw mut call).cast(), enter::<R, F> as *const (), base + SIZE)});
        }
        super::unmap(base, SIZE);
    }
    call.1
}

/// Calls `function(argument)` with the stack pointer at `top`.
#[unsafe(naked)]
unsafe extern "C" fn switch(argument: *mut u8, function: *const (), top: usize) {
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        "ret",
        ".cfi_endproc",
    );
}

