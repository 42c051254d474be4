//! Whether the loader will preload our library into a program.

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::PT_INTERP;
use elf::endian::AnyEndian;
use rustix::fs::Mode;
use rustix::process::{getgid, getuid};

/// The kernel follows this many `#!` lines, and reads this much of each.
const MOST_INTERPRETERS: usize = 4;
const LONGEST_LINE: u64 = 256;

pub enum Obstacle {
    Static,
    SetId,
    Foreign,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Static => "is statically linked",
            Self::SetId => "is setuid or setgid",
            Self::Foreign => "is built for another processor or C library",
        })
    }
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(LONGEST_LINE).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.trim_ascii_start();
    line.split(u8::is_ascii_whitespace).next().map(|path| OsStr::from_bytes(path).into())
}

/// What an ELF file asks of the libraries that are loaded into it.
#[derive(PartialEq)]
struct Abi {
    class: elf::file::Class,
    machine: u16,
    /// `None` for a program without a loader.
    uses_musl: Option<bool>,
}

fn abi(path: &Path) -> Option<Abi> {
    let file = File::open(path).ok()?;
    let elf = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
    let loader = elf.segments().iter().find(|segment| segment.p_type == PT_INTERP);
    let uses_musl = loader.map(|loader| {
        let mut name = vec![0; loader.p_filesz.min(LONGEST_LINE) as usize];
        file.read_exact_at(&mut name, loader.p_offset).is_ok()
            && String::from_utf8_lossy(&name).contains("ld-musl")
    });
    Some(Abi { class: elf.ehdr.class, machine: elf.ehdr.e_machine, uses_musl })
}

fn changes_identity(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| {
        let mode = Mode::from_raw_mode(file.mode());
        mode.contains(Mode::SUID) && file.uid() != getuid().as_raw()
            || mode.contains(Mode::SGID) && file.gid() != getgid().as_raw()
    })
}

/// The file that the kernel would run for `name`, if something keeps the library out of it.
pub fn obstacle(name: &OsStr) -> Option<(PathBuf, Obstacle)> {
    let chain = std::iter::successors(which::which(name).ok(), |script| interpreter(script));
    let path = chain.take(MOST_INTERPRETERS + 1).last()?;
    let obstacle = match abi(&path)? {
        Abi { uses_musl: None, .. } => Obstacle::Static,
        theirs if theirs != abi(Path::new("/proc/self/exe"))? => Obstacle::Foreign,
        _ => changes_identity(&path).then_some(Obstacle::SetId)?,
    };
    Some((path, obstacle))
}
