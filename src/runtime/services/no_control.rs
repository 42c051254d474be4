//! Stands in for the control socket where there is none.

pub(super) fn enable() {
    crate::sys::print_line(format_args!("ignoring NODALLOC_CONTROL: it needs 64-bit Linux"));
}

pub(super) fn start_thread() {}

pub(super) fn forget_threads() {}
