//! glibc's functions for looking at the heap and trimming it.

use core::ffi::c_int;

use crate::base::units::Bytes;
use crate::sys;
use crate::{stats, trim};

/// `struct mallinfo` with `int`s, and `struct mallinfo2` with `size_t`s.
#[repr(C)]
pub struct Mallinfo<T>([T; 10]);

pub fn malloc_trim() -> c_int {
    (trim() > 0).into()
}

/// All memory counts as the arena's, and none as separately mapped.
pub fn mallinfo2() -> Mallinfo<usize> {
    let memory = stats().total.memory;
    let (uordblks, keepcost) = (memory.in_use, memory.cached);
    let arena = memory.resident.max(uordblks);
    Mallinfo([arena, 0, 0, 0, 0, 0, 0, uordblks, arena - uordblks, keepcost])
}

pub fn mallinfo() -> Mallinfo<c_int> {
    Mallinfo(mallinfo2().0.map(|field| field.try_into().unwrap_or(c_int::MAX)))
}

pub fn malloc_stats() {
    let memory = stats().total.memory;
    let [in_use, resident, reserved] = [memory.in_use, memory.resident, memory.reserved].map(Bytes);
    sys::print_line(format_args!("{in_use} in use, {resident} resident, {reserved} reserved"));
}
