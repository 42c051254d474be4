//! From addresses to functions and lines, by reading the files that the process has mapped.
//!
//! Nothing is kept between reports and no lock is taken, so this is safe around `fork` and at exit.

#[cfg(feature = "lines")]
mod lines;
mod plumbing;
#[cfg(feature = "lines")]
mod source;

use core::fmt;
use std::fs::File;
use std::path::Path;

use elf::ElfBytes;
use elf::abi::{PT_LOAD, STT_FUNC};
use elf::endian::NativeEndian;
use elf::note::Note;

pub(super) use plumbing::{Origin, starts_rust, without_allocator};

use crate::observe::profile::Map;
use crate::sys::{self, CodeMapping};

type Elf<'a> = ElfBytes<'a, NativeEndian>;

/// A file of code that the process has mapped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Module {
    /// Its path.
    pub path: String,
    /// The linker's identifier for it, in hexadecimal.
    pub build_id: Option<String>,
    /// Where its code is mapped.
    pub addresses: core::ops::Range<usize>,
    /// Where that code starts in the file.
    pub file_offset: usize,
}

/// One call in a stack. A call that was inlined has the same address as its caller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Frame {
    /// The address in the process.
    pub address: usize,
    /// The calling function, unless its file is stripped.
    pub function: Option<String>,
    /// The source file. It needs debug information and the feature `lines`.
    pub file: Option<String>,
    /// The line in `file`.
    pub line: Option<u32>,
    /// The name of the executable or library.
    pub module: Option<String>,
    /// The address that `addr2line` takes for that module.
    pub offset: usize,
}

impl Frame {
    /// The function, or failing that the place. A closure, and the body of an `async fn`, go by
    /// the name of the function that they are written in.
    pub fn name(&self) -> String {
        let Some(mut name) = self.function.as_deref() else { return self.place() };
        if self.is_nameless_body() {
            let kind = if name.starts_with("{async_fn") { "async fn" } else { "closure" };
            return format!("{kind} at {}", self.place());
        }
        while let Some((outer, _)) = name.rsplit_once("::").filter(|(_, last)| is_body(last)) {
            name = outer;
        }
        name.to_owned()
    }

    pub(super) fn is_nameless_body(&self) -> bool {
        self.function.as_deref().is_some_and(is_body)
    }

    /// This frame, with its file relative to `directory` if it is inside, and that is not the root.
    pub(super) fn seen_from(&self, directory: &Path) -> Self {
        let inside =
            self.file.as_ref().and_then(|file| Path::new(file).strip_prefix(directory).ok());
        let inside = inside.filter(|_| directory.parent().is_some());
        let file = inside.map(|file| file.display().to_string()).or_else(|| self.file.clone());
        Self { file, ..self.clone() }
    }

    /// `file:line`, or failing that `module+offset`.
    pub fn place(&self) -> String {
        match (&self.file, self.line, &self.module) {
            (Some(file), Some(line), _) => format!("{file}:{line}"),
            (_, _, Some(module)) => format!("{module}+{:#x}", self.offset),
            _ => format!("{:#x}", self.address),
        }
    }
}

/// Whether this is the compiler's name for a closure, or for an `async` function or block.
fn is_body(name: &str) -> bool {
    ["{{closure}}", "{closure", "{async_"].iter().any(|start| name.starts_with(start))
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.function.is_some() && !self.is_nameless_body() {
            write!(f, "{} at ", self.name())?;
        }
        f.write_str(&self.place())
    }
}

pub(super) struct Symbols {
    pub modules: Vec<Module>,
    /// By address.
    calls: Vec<Vec<Frame>>,
}

impl Symbols {
    fn position(&self, address: usize) -> usize {
        self.calls.partition_point(|frames| frames[0].address < address)
    }

    /// The calls at one of the addresses that were resolved, innermost first.
    pub(super) fn at(&self, address: usize) -> &[Frame] {
        &self.calls[self.position(address)]
    }
}

pub(super) fn resolve(addresses: impl Iterator<Item = usize>) -> Symbols {
    let mut distinct = Map::default();
    addresses.for_each(|address| *distinct.entry(address).or_default() = ());
    let mut addresses: Vec<_> = distinct.into_keys().collect();
    addresses.sort_unstable();
    let bare = |address| vec![Frame { address, ..Frame::default() }];
    let mut symbols =
        Symbols { modules: Vec::new(), calls: addresses.into_iter().map(bare).collect() };
    for (position, mapping) in sys::code_mappings().into_iter().enumerate() {
        let inside =
            symbols.position(mapping.addresses.start)..symbols.position(mapping.addresses.end);
        let calls = &mut symbols.calls[inside];
        if calls.is_empty() && position > 0 {
            continue;
        }
        for frame in calls.iter_mut().map(|frames| &mut frames[0]) {
            frame.module = mapping.path.file_name().map(|name| name.display().to_string());
            frame.offset = frame.address - mapping.addresses.start + mapping.file_offset;
        }
        symbols.modules.push(Module {
            build_id: describe(&mapping, calls),
            path: mapping.path.display().to_string(),
            addresses: mapping.addresses,
            file_offset: mapping.file_offset,
        });
    }
    symbols
}

/// Fills in what the file says of `calls`, which are in order and hold one frame each, with its
/// offset in the file. Returns the build id.
fn describe(mapping: &CodeMapping, calls: &mut [Vec<Frame>]) -> Option<String> {
    let file = File::open(&mapping.contents).ok()?;
    // SAFETY: the process is already running this file from a mapping, so it relies on the file
    // not changing.
    let contents = unsafe { memmap2::Mmap::map(&file) }.ok()?;
    let elf = Elf::minimal_parse(&contents).ok()?;
    if let Some(call) = calls.first() {
        let first = call[0].offset as u64;
        let segment = elf.segments()?.iter().find(|segment| {
            segment.p_type == PT_LOAD && first.wrapping_sub(segment.p_offset) < segment.p_filesz
        })?;
        let bias = segment.p_vaddr.wrapping_sub(segment.p_offset) as usize;
        calls.iter_mut().for_each(|frames| frames[0].offset = frames[0].offset.wrapping_add(bias));
        name_functions(&elf, calls);
        #[cfg(feature = "lines")]
        {
            lines::add(&elf, calls, || release(&contents));
            source::name_bodies(calls, &file.metadata().ok()?);
        }
    }

    let notes = elf.section_header_by_name(".note.gnu.build-id").ok()??;
    match elf.section_data_as_notes(&notes).ok()?.next()? {
        Note::GnuBuildId(id) => Some(id.0.iter().map(|byte| format!("{byte:02x}")).collect()),
        _ => None,
    }
}

/// Takes the pages that have been read out of the process's resident size.
#[cfg(feature = "lines")]
#[cfg_attr(not(unix), allow(unused_variables))]
fn release(contents: &memmap2::Mmap) {
    // SAFETY: the mapping is of a file and is never written, so the same bytes come back.
    #[cfg(unix)]
    drop(unsafe { contents.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) });
}

fn name_functions(elf: &Elf, calls: &mut [Vec<Frame>]) {
    let tables = [elf.symbol_table(), elf.dynamic_symbol_table()];
    for table in tables {
        let Ok(Some((table, names))) = table else { continue };
        for symbol in table.iter().filter(|symbol| symbol.st_symtype() == STT_FUNC) {
            let index = |offset| calls.partition_point(|call| (call[0].offset as u64) < offset);
            let inside =
                index(symbol.st_value)..index(symbol.st_value.saturating_add(symbol.st_size));
            for call in calls[inside].iter_mut().filter(|call| call[0].function.is_none()) {
                call[0].function = names.get(symbol.st_name as usize).ok().map(demangle);
            }
        }
    }
}

fn demangle(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    #[cfg(feature = "cpp-names")]
    if let Some(name) = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol))
        && let Ok(name) = name
        && let Ok(name) = name.demangle_with_options(
            &cpp_demangle::DemangleOptions::new().no_params().no_return_type(),
        )
    {
        return name;
    }
    symbol.to_owned()
}
