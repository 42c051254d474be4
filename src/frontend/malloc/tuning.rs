//! glibc's functions for looking at the heap and trimming it.

use core::ffi::c_int;
use core::fmt::Write;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::base::stats::NodeStats;
use crate::base::units::Bytes;
use crate::heap::{conditions, stats};
use crate::reclaim;
use crate::sys::{self, c};
use crate::thread_cache::with_reentry_guard;

/// `struct mallinfo` with `int`s, and `struct mallinfo2` with `size_t`s.
#[repr(C)]
pub struct Mallinfo<T>([T; 10]);

pub fn malloc_trim() -> c_int {
    super::start_heap();
    (reclaim::trim_if_worthwhile() > 0).into()
}

/// Honours the parameters that ask to keep freed memory, and returns 0 for the others.
pub fn mallopt(parameter: c_int, value: c_int) -> c_int {
    const M_TRIM_THRESHOLD: c_int = -1;
    const M_TOP_PAD: c_int = -2;
    const M_MMAP_THRESHOLD: c_int = -3;
    const M_MMAP_MAX: c_int = -4;
    static KEPT: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; _];
    let kept = match parameter {
        M_TRIM_THRESHOLD => &KEPT[0],
        M_TOP_PAD if value >= 0 => &KEPT[1],
        M_MMAP_THRESHOLD if value >= 0 => &KEPT[2],
        // It asks that large blocks be kept like any others, as they always are here.
        M_MMAP_MAX => return (value == 0).into(),
        _ => return 0,
    };
    // As in glibc, a negative threshold is a very large one.
    kept.store(value as usize, Relaxed);
    conditions::set_kept(KEPT.iter().map(|it| it.load(Relaxed)).max().unwrap_or(0));
    1
}

/// glibc's XML, with a heap for each node.
pub unsafe fn malloc_info(options: c_int, stream: *mut u8) -> c_int {
    if options != 0 {
        c::set_errno(c::EINVAL);
        return -1;
    }
    let heap = stats();
    let figures = |xml: &mut String, NodeStats { memory, .. }: &NodeStats| {
        let (size, peak) = (memory.resident.max(memory.in_use), memory.peak_in_use);
        let free = size - memory.in_use;
        writeln!(xml, r#"<total type="fast" count="0" size="0"/>"#)?;
        writeln!(xml, r#"<total type="rest" count="{}" size="{free}"/>"#, u8::from(free > 0))?;
        writeln!(xml, r#"<system type="current" size="{size}"/>"#)?;
        writeln!(xml, r#"<system type="max" size="{}"/>"#, peak.max(size))?;
        writeln!(xml, r#"<aspace type="total" size="{}"/>"#, memory.reserved)?;
        writeln!(xml, r#"<aspace type="mprotect" size="{}"/>"#, memory.reserved)
    };
    let mut xml = String::new();
    let _ = with_reentry_guard(|| {
        writeln!(xml, r#"<malloc version="1">"#)?;
        for node in &heap.nodes {
            writeln!(xml, "<heap nr=\"{}\">\n<sizes>\n</sizes>", node.node.unwrap_or_default())?;
            figures(&mut xml, node)?;
            writeln!(xml, "</heap>")?;
        }
        writeln!(xml, r#"<total type="mmap" count="0" size="0"/>"#)?;
        figures(&mut xml, &heap.total)?;
        writeln!(xml, "</malloc>")
    });
    // SAFETY: the caller gives an open stream.
    unsafe { libc::fwrite(xml.as_ptr().cast(), 1, xml.len(), stream.cast()) };
    0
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
