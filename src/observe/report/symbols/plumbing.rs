//! Tells a program's own frames from those that every stack has.

use super::Frame;

/// Whether the frame's function is in one of these crates or namespaces.
fn is_in(frame: &Frame, crates: &[&str]) -> bool {
    let name = frame.function.as_deref().unwrap_or_default().trim_start_matches(['<', '&']);
    // In `<T as alloc::string::ToString>::to_string`, the first path is the trait's.
    let first = name.split_once("::").and_then(|(head, _)| head.rsplit(' ').next());
    first.is_some_and(|first| crates.contains(&first))
}

fn is_ours(frame: &Frame, our_sources: Option<&str>) -> bool {
    const ENTRIES: [&str; 14] = [
        "__rust_alloc",
        "__rust_alloc_zeroed",
        "__rust_realloc",
        "__rust_dealloc",
        "malloc",
        "calloc",
        "realloc",
        "free",
        "aligned_alloc",
        "posix_memalign",
        "memalign",
        "operator new",
        "_Znwm",
        "_Znam",
    ];
    is_in(frame, &["nodalloc", "nodalloc_preload", "__rustc"])
        || frame.function.as_deref().is_some_and(|name| ENTRIES.contains(&name))
        || frame.module.as_ref().is_some_and(|module| module.starts_with("libnodalloc.so"))
        || frame.file.as_ref().zip(our_sources).is_some_and(|(file, ours)| file.starts_with(ours))
}

/// Whether the frame is the language's: its collections, or what starts a thread.
pub(in crate::observe::report) fn is_runtime(frame: &Frame) -> bool {
    const CRATES: [&str; 6] = ["core", "alloc", "std", "hashbrown", "__gnu_cxx", "nodalloc"];
    const SOURCES: [&str; 4] = ["/rustc/", "/rust/deps/", "/lib/rustlib/", "/include/c++/"];
    const LIBRARIES: [&str; 3] = ["libc.so", "libstdc++.so", "ld-linux"];
    let is_entry_point = || frame.file.is_none() && frame.function.as_deref() == Some("_start");
    is_in(frame, &CRATES)
        || is_entry_point()
        || frame.file.as_ref().is_some_and(|file| SOURCES.iter().any(|part| file.contains(part)))
        || frame.module.as_ref().is_some_and(|it| LIBRARIES.iter().any(|name| it.starts_with(name)))
}

pub(in crate::observe::report) fn starts_rust(frame: &Frame) -> bool {
    frame.function.as_deref() == Some("std::rt::lang_start_internal")
}

/// A stack, innermost first, from the call into the allocator outwards, and without the frames of
/// scopes and placements.
pub(in crate::observe::report) fn without_allocator<'a>(stack: &[&'a Frame]) -> Vec<&'a Frame> {
    // The innermost frame is the stack walker's.
    let walker = stack.first().and_then(|frame| frame.file.as_deref());
    let our_sources = walker.and_then(|file| Some(&file[..=file.rfind("/sys/")?]));
    let ours = |frame: &&Frame| is_ours(frame, our_sources);
    let plumbing = stack.iter().take_while(|frame| ours(frame) || is_runtime(frame)).count();
    let caller = stack[..plumbing].iter().rposition(ours).map_or(0, |last| last + 1);
    stack[caller..].iter().copied().filter(|frame| !ours(frame)).collect()
}
