//! glibc's functions for tuning and inspecting `malloc` tell the truth.

use std::ffi::{CStr, c_int};
use std::ptr;

use crate::case::{Case, Way, case};
use crate::heap::{Blocks, GRACE, light_load};
use crate::threads::add_idle_thread;
use crate::{KIB, MIB, os};

pub const CASES: &[Case] = &[
    case!(request_to_keep_memory_is_honoured).only_malloc(),
    case!(ignored_requests_return_zero).only(&[Way::Preloaded]),
    case!(malloc_info_describes_the_heap).only_malloc(),
];

fn mallopt(parameter: c_int, value: c_int) -> c_int {
    // SAFETY: the call takes any numbers.
    unsafe { libc::mallopt(parameter, value) }
}

/// Real-time programs ask this so that they take no page faults later.
fn request_to_keep_memory_is_honoured() {
    assert_eq!([mallopt(libc::M_MMAP_MAX, 0), mallopt(libc::M_TRIM_THRESHOLD, -1)], [1, 1]);
    add_idle_thread();
    let job = || drop(Blocks::filled(96 * MIB, 1536 * KIB));
    job();
    light_load(GRACE);
    let (resident, before) = (os::resident(), os::page_faults());
    job();
    let faults = os::page_faults() - before;
    assert!(resident >= 96 * MIB && faults < 200, "kept {} MiB, {faults} faults", resident / MIB);
}

fn ignored_requests_return_zero() {
    let unknown = 4711;
    for parameter in [libc::M_MXFAST, libc::M_PERTURB, libc::M_ARENA_TEST, unknown] {
        assert_eq!(mallopt(parameter, 64), 0, "parameter {parameter}");
    }
}

fn malloc_info() -> String {
    let (mut text, mut len) = (ptr::null_mut(), 0);
    // SAFETY: closing the stream leaves a C string in `text`, which is then ours to free.
    unsafe {
        let stream = libc::open_memstream(&mut text, &mut len);
        os::check(libc::malloc_info(0, stream));
        os::check(libc::fclose(stream));
        let copy = CStr::from_ptr(text).to_str().unwrap().to_owned();
        libc::free(text.cast());
        copy
    }
}

fn malloc_info_describes_the_heap() {
    let _blocks = Blocks::filled(40 * MIB, 700);
    let xml = malloc_info();
    assert!(xml.starts_with("<malloc version=") && xml.trim_end().ends_with("</malloc>"), "{xml}");
    // The total for all heaps comes last.
    let (_, total) = xml.rsplit_once(r#"<system type="current" size=""#).expect(&xml);
    let total: usize = total.split('"').next().unwrap().parse().unwrap();
    assert!((40 * MIB..120 * MIB).contains(&total), "{xml}");
}
