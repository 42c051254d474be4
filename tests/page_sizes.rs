//! Kernels with 16 KiB and 64 KiB pages. This program stands in for the C library's memory calls,
//! and treats them as such a kernel would: lengths are rounded up, so a short range loses live data.

#[allow(dead_code)]
#[path = "heap/support.rs"]
mod support;

use std::ffi::{CStr, c_int, c_long};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocator_api2::alloc::Allocator;
use support::*;

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

static MISALIGNED: AtomicUsize = AtomicUsize::new(0);
static RELEASES: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    safe fn __sysconf(name: c_int) -> c_long;
}

fn page() -> usize {
    // SAFETY: nobody changes the environment, whose values are C strings.
    let wanted = unsafe { libc::getenv(c"PAGE".as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    let real = __sysconf(libc::_SC_PAGESIZE) as usize;
    wanted.map_or(real, |wanted| real.max(wanted.to_str().unwrap().parse().unwrap()))
}

#[unsafe(no_mangle)]
extern "C" fn sysconf(name: c_int) -> c_long {
    if name == libc::_SC_PAGESIZE { page() as c_long } else { __sysconf(name) }
}

unsafe fn on_pages(call: c_long, start: usize, size: usize, argument: c_int) -> c_int {
    MISALIGNED.fetch_add(usize::from(!start.is_multiple_of(page())), Relaxed);
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(call, start, size.next_multiple_of(page()), argument) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(start: usize, size: usize, advice: c_int) -> c_int {
    RELEASES.fetch_add(usize::from(advice == libc::MADV_DONTNEED), Relaxed);
    // SAFETY: the caller's promise.
    unsafe { on_pages(libc::SYS_madvise, start, size, advice) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(start: usize, size: usize, access: c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { on_pages(libc::SYS_mprotect, start, size, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: usize, size: usize) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { on_pages(libc::SYS_munmap, start, size, 0) }
}

/// The standard library calls `mmap64`.
#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(at: usize, size: usize, a: c_int, b: c_int, c: c_int, d: i64) -> isize {
    // SAFETY: the caller's promise.
    unsafe { mmap(at, size, a, b, c, d) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(
    hint: usize,
    size: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> isize {
    let (page, size) = (page(), size.next_multiple_of(page()));
    MISALIGNED.fetch_add(usize::from(!hint.is_multiple_of(page)), Relaxed);
    // SAFETY: the caller's promise; what is unmapped has just been mapped.
    unsafe {
        let map = |hint: usize, size: usize| {
            libc::syscall(libc::SYS_mmap, hint, size, access, flags, file, offset) as isize
        };
        let first = map(hint, size);
        if first == -1 || file != -1 || first.cast_unsigned().is_multiple_of(page) {
            return first;
        }
        libc::syscall(libc::SYS_munmap, first, size);
        // The spare ends stay mapped and unused.
        match map(0, size + page) {
            -1 => -1,
            padded => padded.cast_unsigned().next_multiple_of(page) as isize,
        }
    }
}

/// Frees most blocks and releases their pages, again and again, around blocks that stay.
fn thin_out(heap: impl Allocator + Copy, release: impl Fn() -> usize) {
    let (mut random, mut blocks) = (Random(7), Vec::new());
    let before = RELEASES.load(Relaxed);
    for _ in 0..4 {
        for size in (0..1200).map(|_| random.size(6, 19)) {
            let layout = std::alloc::Layout::array::<u8>(size).unwrap();
            // SAFETY: the block is zeroed, and the box frees it with this layout.
            let mut block = unsafe {
                allocator_api2::boxed::Box::from_raw_in(
                    heap.allocate_zeroed(layout).unwrap().as_ptr(),
                    heap,
                )
            };
            assert!(block[..size] == vec![0; size]);
            block[..size].copy_from_slice(&patterned(size));
            blocks.push((block, size));
        }
        blocks.retain(|_| random.below(5) == 0);
        assert!(release() > 0);
        blocks.iter().for_each(|(block, size)| assert_intact(&block[..*size]));
    }
    assert!(RELEASES.load(Relaxed) > before);
}

#[test]
fn no_call_is_misaligned_and_no_live_byte_is_released() {
    for (page, backend) in [("16384", "bfc"), ("65536", "bfc"), ("65536", "pool")] {
        isolated(&[("PAGE", page), ("NODALLOC_BACKEND", backend)], || {
            thin_out(allocator_api2::alloc::Global, nodalloc::trim);
            let first_touch = nodalloc::Placement::FirstTouch.allocator().unwrap();
            thin_out(first_touch, nodalloc::trim);
            let arena = nodalloc::Bfc::builder().build().unwrap();
            thin_out(&arena, || arena.trim());
            assert_eq!(MISALIGNED.load(Relaxed), 0);
        });
    }
}
