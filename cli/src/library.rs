//! The library and its header, which the command carries, and the folder that it unpacks them to.
//!
//! Whoever can change that folder can run code as us. So it, and every folder above it, must belong
//! to us or to root, and be closed to other writers.

use std::fs::{self, DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Mode, StatVfsMountFlags};
use rustix::process::geteuid;

pub const NAME: &str = "libnodalloc.so";

const FILES: [(&str, &[u8]); 2] = [
    (NAME, include_bytes!(env!("LIBRARY_PATH_TO_EMBED"))),
    ("nodalloc.h", include_bytes!("../../preload/include/nodalloc.h")),
];
/// Each build has its own folder, so an upgrade changes nothing under a running program.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "-", env!("LIBRARY_FINGERPRINT"));
/// Anyone may read, so that a child that becomes another user can still load the library.
const MODE: u32 = 0o755;

/// Where to try, best first: temporary folders get cleaned while programs run.
fn candidates() -> impl Iterator<Item = PathBuf> {
    let named = |name| env::var_os(name).map(PathBuf::from);
    let caches = [
        named("XDG_CACHE_HOME"),
        geteuid().is_root().then(|| "/var/cache".into()),
        env::home_dir().map(|home| home.join(".cache")),
        named("XDG_RUNTIME_DIR"),
    ];
    let shared = [named("TMPDIR"), Some("/var/tmp".into()), Some("/tmp".into())];
    let own = caches.into_iter().flatten().map(|cache| cache.join("nodalloc"));
    let user = format!("nodalloc-{}", geteuid().as_raw());
    let shared = shared.into_iter().flatten().map(move |folder| folder.join(&user));
    own.chain(shared).filter(|folder| folder.is_absolute())
}

/// In a sticky folder, others can add names but cannot replace ours.
fn check_owner(path: &Path, may_be_sticky: bool) -> Result<()> {
    let found = fs::symlink_metadata(path)?;
    let (mode, path) = (Mode::from_raw_mode(found.mode()), path.display());
    ensure!([0, geteuid().as_raw()].contains(&found.uid()), "{path} belongs to another user");
    let is_open = mode.intersects(Mode::WGRP | Mode::WOTH);
    ensure!(!is_open || may_be_sticky && mode.contains(Mode::SVTX), "others can write to {path}");
    Ok(())
}

/// The real path of a folder, if the loader can use it.
fn loadable(folder: &Path) -> Result<PathBuf> {
    let folder = folder.canonicalize()?;
    let is_special = |byte: &u8| b" :$".contains(byte);
    let has_special = folder.as_os_str().as_bytes().iter().any(is_special);
    ensure!(!has_special, "LD_PRELOAD cannot hold a path with a space, a colon or a dollar sign");
    let flags = rustix::fs::statvfs(&folder)?.f_flag;
    ensure!(!flags.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    Ok(folder)
}

fn loadable_and_safe(folder: &Path) -> Result<PathBuf> {
    let folder = loadable(folder)?;
    folder.ancestors().try_for_each(|above| check_owner(above, true))?;
    Ok(folder)
}

type Check = fn(&Path) -> Result<PathBuf>;

/// Makes a folder and those above it, each only inside one that has passed the check.
fn make_folder(folder: &Path, check: Check) -> Result<PathBuf> {
    let (Some(parent), Some(name), false) = (folder.parent(), folder.file_name(), folder.exists())
    else {
        return check(folder);
    };
    let folder = make_folder(parent, check)?.join(name);
    match DirBuilder::new().mode(MODE).create(&folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
        _ => check(&folder),
    }
}

fn unpack_in(cache: &Path, check: Check) -> Result<PathBuf> {
    let folder = make_folder(&cache.join(VERSION), check)?;
    check_owner(&folder, false)?;
    for (name, contents) in FILES {
        let path = folder.join(name);
        if check_owner(&path, false).is_err() || !fs::read(&path).is_ok_and(|old| old == contents) {
            // A rename, so that nobody loads half a library.
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.write_all(contents)?;
            draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
            draft.persist(path)?;
        }
    }
    Ok(folder)
}

/// Where the library goes.
#[derive(clap::Args)]
pub struct Location {
    /// Unpack the library under this folder, whoever can write to it [default: a safe cache folder]
    #[arg(long, value_name = "FOLDER")]
    unpack_in: Option<PathBuf>,
}

impl Location {
    /// Unpacks the files unless they are there already, and returns their folder.
    pub fn unpack(&self) -> Result<PathBuf> {
        if let Some(chosen) = &self.unpack_in {
            return unpack_in(&std::path::absolute(chosen)?, loadable)
                .with_context(|| format!("cannot unpack {NAME} in {}", chosen.display()));
        }
        let mut problems = Vec::new();
        for cache in candidates() {
            match unpack_in(&cache, loadable_and_safe) {
                Ok(folder) => return Ok(folder),
                Err(problem) => problems.push(format!("{}: {problem}", cache.display())),
            }
        }
        let problems = problems.join("; ");
        bail!("no safe folder for {NAME}; name one that you trust with --unpack-in ({problems})")
    }
}
