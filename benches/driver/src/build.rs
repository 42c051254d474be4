//! Builds programs and shared libraries on demand, into `benches/target/programs`.
//!
//! All Rust builds share one release profile whose libraries carry bitcode, and LTO is asked of the
//! last step alone. So the workloads and the C peers are each compiled once.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::contender::{Allocator, Contender, OtherBuild};
use crate::peers;

/// A program that runs rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Synthetic,
    Real,
    Applications,
    /// Starts other people's programs.
    Unmodified,
    Handles,
    Host,
    Plugin,
}

impl Program {
    /// Its package, cargo's flag for the kind of target, its name, and its file below `release/`.
    fn target(self) -> [&'static str; 4] {
        match self {
            Self::Synthetic => ["subject", "--bin", "synthetic", "synthetic"],
            Self::Real => ["subject", "--bin", "real", "real"],
            Self::Applications => ["applications", "--bin", "applications", "applications"],
            Self::Unmodified => ["programs", "--bin", "programs", "programs"],
            Self::Handles => ["subject", "--bin", "handles", "handles"],
            Self::Host => ["subject", "--bin", "host", "host"],
            Self::Plugin => ["subject", "--example", "plugin", "examples/libplugin.so"],
        }
    }
}

/// The folder `benches/`.
pub fn benches() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the driver is inside benches/")
}

pub struct Builder {
    enabled: bool,
    done: HashSet<String>,
}

impl Builder {
    pub fn new(enabled: bool) -> Self {
        Self { enabled, done: HashSet::new() }
    }

    /// `program` with the global allocator that `feature` picks, or the system's. nodalloc comes from
    /// `checkout`, or from this one.
    pub fn program(
        &mut self,
        program: Program,
        feature: Option<&str>,
        lto: bool,
        checkout: Option<&Path>,
    ) -> Result<PathBuf> {
        let [package, kind, name, file] = program.target();
        let suffix = if lto { "-lto" } else { "" };
        let output = format!("{name}-{}{suffix}{}", feature.unwrap_or("system"), tag(checkout));
        self.once(output, |output| {
            let mut workspace = root(checkout)?.join("benches");
            let mut options = Vec::new();
            if program == Program::Applications {
                workspace.push("applications");
                if feature == Allocator::Google.feature() {
                    options = peers::reuse_google_archive()?;
                }
            }
            run(cargo_for_workloads(&workspace, "rustc")
                .args(options)
                .args(["--package", package, kind, name])
                .args(["--features", feature.unwrap_or_default(), "--"])
                .args(lto.then_some("-Clto=fat")))?;
            replace(&benches().join("target/release").join(file), output)
        })
    }

    /// The library that puts `contender` behind `malloc`, if that takes one.
    pub fn preload(&mut self, contender: &Contender) -> Result<Option<PathBuf>> {
        let checkout = contender.checkout();
        let name = format!("lib{}{}.so", contender.allocator.name(), tag(checkout));
        let library = match (contender.allocator, &contender.other_build) {
            (_, Some(OtherBuild::Library(library))) => library.clone(),
            (Allocator::Glibc | Allocator::Stoolap, _) => return Ok(None),
            (Allocator::Jemalloc | Allocator::JemallocDecay, _) => {
                peers::installed("libjemalloc.so.2")?
            }
            (Allocator::Tcmalloc, _) => peers::installed("libtcmalloc_minimal.so.4")?,
            (Allocator::Nodalloc, _) => {
                self.once(name, |output| shared_nodalloc(checkout, output))?
            }
            (Allocator::Mimalloc, _) => self.once(name, peers::shared_mimalloc)?,
            (Allocator::Snmalloc, _) => self.once(name, peers::shared_snmalloc)?,
            (Allocator::Google, _) => self.once(name, peers::shared_google)?,
        };
        // A library that cannot be preloaded is only a warning, and glibc would be timed in its place.
        let path = fs::canonicalize(&library)?.display().to_string();
        if self.done.insert(path.clone()) {
            let maps = run(Command::new("cat").arg("/proc/self/maps").env("LD_PRELOAD", &path))?;
            ensure!(maps.contains(&path), "{path} cannot be preloaded");
        }
        Ok(Some(library))
    }

    /// Runs a script that installs something. Its path is from the root of the checkout.
    pub fn install(&mut self, script: &str, arguments: &[&str]) -> Result<()> {
        if self.enabled && self.done.insert(script.into()) {
            let script = benches().join("..").join(script);
            run(Command::new(script).args(arguments).stdout(std::io::stderr()))?;
        }
        Ok(())
    }

    fn once(&mut self, name: String, build: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
        let directory = benches().join("target/programs");
        let output = directory.join(&name);
        if self.enabled && self.done.insert(name.clone()) {
            eprintln!("building {name}");
            fs::create_dir_all(directory)?;
            build(&output).with_context(|| format!("cannot build {name}"))?;
        }
        ensure!(output.exists(), "{name} is not built: drop --no-build");
        Ok(output)
    }
}

/// What sets the names of another checkout's builds apart.
fn tag(checkout: Option<&Path>) -> String {
    let hash = |path| BuildHasherDefault::<DefaultHasher>::new().hash_one(path) as u32;
    checkout.map(|path| format!("-{:08x}", hash(path))).unwrap_or_default()
}

/// The tree to build in. For another checkout it is made of links to that one's source and to this
/// one's `benches/`, so both columns run the same workloads and nothing is written to either.
fn root(checkout: Option<&Path>) -> Result<PathBuf> {
    let Some(other) = checkout else {
        return Ok(benches().join(".."));
    };
    let root = benches().join(format!("target/checkout{}", tag(checkout)));
    link_entries(other, &root, "benches")?;
    link_entries(benches(), &root.join("benches"), "applications")?;
    link_entries(&benches().join("applications"), &root.join("benches/applications"), "")?;
    Ok(root)
}

fn link_entries(source: &Path, copy: &Path, except: &str) -> Result<()> {
    fs::create_dir_all(copy)?;
    for entry in fs::read_dir(source)? {
        let name = entry?.file_name();
        let (original, link) = (source.join(&name), copy.join(&name));
        if name == "Cargo.lock" {
            // Cargo rewrites it if the other nodalloc has other dependencies.
            fs::copy(original, link)?;
        } else if name != except && name != "target" && name != ".git" && !link.is_symlink() {
            symlink(original, link)?;
        }
    }
    Ok(())
}

fn shared_nodalloc(checkout: Option<&Path>, output: &Path) -> Result<()> {
    let root = root(checkout)?;
    let target = root.join("target");
    run(cargo(&root, "build", &target).args(["--package", "nodalloc-preload"]))?;
    replace(&target.join("release/libnodalloc.so"), output)
}

/// Copies by way of a new file, since a running process may have the old one mapped.
fn replace(source: &Path, output: &Path) -> Result<()> {
    let new = output.with_added_extension("new");
    fs::copy(source, &new)?;
    Ok(fs::rename(new, output)?)
}

/// Cargo with the flags and the build folder that all workloads share.
pub fn cargo_for_workloads(workspace: &Path, subcommand: &str) -> Command {
    let mut command = cargo(workspace, subcommand, &benches().join("target"));
    command.env("RUSTFLAGS", env::var("RUSTFLAGS").unwrap_or_default() + " -Cembed-bitcode=yes");
    command
}

fn cargo(workspace: &Path, subcommand: &str, target: &Path) -> Command {
    let mut command = Command::new("cargo");
    command.current_dir(workspace);
    command.args([subcommand, "--quiet", "--release", "--target-dir"]).arg(target);
    command
}

/// Runs a tool to its end and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
