//! Tells a program's own frames from those that every stack has.

use super::Frame;

/// The crate or outermost namespace of the frame's function.
fn crate_of(frame: &Frame) -> Option<&str> {
    let name = frame.function.as_deref()?.trim_start_matches(['<', '&']);
    // In `<T as alloc::string::ToString>::to_string`, the first path is the trait's.
    name.split_once("::")?.0.rsplit([' ', '<', '&', '(', '[']).next()
}

fn is_in(frame: &Frame, crates: &[&str]) -> bool {
    crate_of(frame).is_some_and(|name| crates.contains(&name))
}

/// Whose code a frame is, from the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::observe::report) enum Origin {
    Program,
    /// A package that Cargo has fetched.
    Dependency,
    /// An executor, a server or the like, which calls the program.
    Runtime,
    Language,
}

impl Origin {
    pub(in crate::observe::report) fn of(frame: &Frame) -> Self {
        /// Each stands for its family too, as `tokio_util`. Without debug information, nothing but
        /// a name tells these from the program's own crates.
        const RUNTIMES: &str = "actix async_executor async_io async_std async_task axum bytes \
            crossbeam futures h2 http hyper mio rayon serde smol tokio tonic tower tracing";
        let is_runtime = |name: &str| {
            let rests = RUNTIMES.split(' ').filter_map(|family| name.strip_prefix(family));
            rests.into_iter().any(|rest| rest.is_empty() || rest.starts_with(['_', '-']))
        };
        if is_language(frame) {
            return Self::Language;
        }
        match frame.file.as_deref().map(package_of) {
            Some(Some(package)) if is_runtime(&package.replace('-', "_")) => Self::Runtime,
            Some(Some(_)) => Self::Dependency,
            None if crate_of(frame).is_some_and(is_runtime) => Self::Runtime,
            _ => Self::Program,
        }
    }
}

/// The folder of the package, such as `tokio-1.48.0`, if Cargo has fetched the file.
pub(super) fn package_of(file: &str) -> Option<&str> {
    let after = |folder, skip| file.split_once(folder)?.1.split('/').nth(skip);
    after("/registry/src/", 1).or_else(|| after("/git/checkouts/", 0))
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
fn is_language(frame: &Frame) -> bool {
    const CRATES: [&str; 6] = ["core", "alloc", "std", "hashbrown", "__gnu_cxx", "nodalloc"];
    const SOURCES: [&str; 4] = ["/rustc/", "/rust/deps/", "/lib/rustlib/", "/include/c++/"];
    const LIBRARIES: [&str; 3] = ["libc.so", "libstdc++.so", "ld-linux"];
    let is_generated = || {
        frame.file.is_none() && matches!(frame.function.as_deref(), Some("_start" | "__rust_try"))
    };
    is_in(frame, &CRATES)
        || is_generated()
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
    let plumbing = stack.iter().take_while(|frame| ours(frame) || is_language(frame)).count();
    let caller = stack[..plumbing].iter().rposition(ours).map_or(0, |last| last + 1);
    stack[caller..].iter().copied().filter(|frame| !ours(frame)).collect()
}
