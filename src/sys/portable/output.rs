//! Writing files as the standard library does: a pipe waits for its reader, and signals are left alone.

use std::fs::File;
use std::io;
use std::path::Path;

pub(crate) fn open_stream(path: &Path) -> io::Result<File> {
    File::options().append(true).open(path)
}

pub(crate) fn without_write_signals(work: impl FnOnce()) {
    work();
}

/// Nothing cancels threads here: that is for C programs, which the portable path does not serve.
pub(crate) fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub(crate) fn is_in_signal_handler() -> bool {
    false
}
