//! Builds programs and shared libraries on demand, into `benches/target/programs`.
//!
//! All Rust builds share one release profile whose libraries carry bitcode, and LTO is asked of the
//! last step alone. So the workloads and the C peers are each compiled once.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::contender::Allocator;

/// A target of the package `subject`.
#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Synthetic,
    Real,
    Handles,
    Host,
    Plugin,
}

impl Program {
    /// Cargo's flag for the kind of target, its name, and its file below `release/`.
    fn target(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Synthetic => ("--bin", "synthetic", "synthetic"),
            Self::Real => ("--bin", "real", "real"),
            Self::Handles => ("--bin", "handles", "handles"),
            Self::Host => ("--bin", "host", "host"),
            Self::Plugin => ("--example", "plugin", "examples/libplugin.so"),
        }
    }
}

pub struct Builder {
    enabled: bool,
    benches: &'static Path,
    done: HashSet<String>,
}

impl Builder {
    pub fn new(enabled: bool) -> Self {
        let driver = Path::new(env!("CARGO_MANIFEST_DIR"));
        Self {
            enabled,
            benches: driver.parent().expect("the driver is inside benches/"),
            done: HashSet::new(),
        }
    }

    /// `program` with the global allocator that `feature` picks, or the system's.
    pub fn program(
        &mut self,
        program: Program,
        feature: Option<&str>,
        lto: bool,
    ) -> Result<PathBuf> {
        let (kind, name, file) = program.target();
        let suffix = if lto { "-lto" } else { "" };
        let output = format!("{name}-{}{suffix}", feature.unwrap_or("system"));
        self.once(output, |benches, output| {
            let flags = env::var("RUSTFLAGS").unwrap_or_default() + " -Cembed-bitcode=yes";
            run(cargo(benches, "rustc")
                .args(["--package", "subject", kind, name])
                .args(["--features", feature.unwrap_or_default(), "--"])
                .args(lto.then_some("-Clto=fat"))
                .env("RUSTFLAGS", flags))?;
            fs::copy(benches.join("target/release").join(file), output)?;
            Ok(())
        })
    }

    /// The value of `LD_PRELOAD` that puts `allocator` behind `malloc`, if it has a C interface.
    pub fn preload(&mut self, allocator: Allocator) -> Result<Option<PathBuf>> {
        let build = match allocator {
            Allocator::Stoolap => return Ok(None),
            Allocator::Glibc => return Ok(Some(PathBuf::new())),
            Allocator::Jemalloc => return installed("libjemalloc.so.2").map(Some),
            Allocator::Tcmalloc => return installed("libtcmalloc_minimal.so.4").map(Some),
            Allocator::Nodalloc => shared_nodalloc,
            Allocator::Mimalloc => shared_mimalloc,
            Allocator::Snmalloc => shared_snmalloc,
        };
        let output = format!("lib{}.so", allocator.name());
        self.once(output, build).map(Some)
    }

    fn once(
        &mut self,
        name: String,
        build: impl Fn(&Path, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let directory = self.benches.join("target/programs");
        let output = directory.join(&name);
        if self.enabled && self.done.insert(name.clone()) {
            eprintln!("building {name}");
            fs::create_dir_all(directory)?;
            build(self.benches, &output).with_context(|| format!("cannot build {name}"))?;
        }
        ensure!(output.exists(), "{name} is not built: drop --no-build");
        Ok(output)
    }
}

/// A missing `LD_PRELOAD` library is only a warning, and glibc would be timed in its place.
fn installed(library: &str) -> Result<PathBuf> {
    let found = run(Command::new("cc").arg(format!("-print-file-name={library}")))?;
    fs::canonicalize(found.trim()).with_context(|| format!("{library} is not installed"))
}

fn shared_nodalloc(benches: &Path, output: &Path) -> Result<()> {
    let root = benches.join("..");
    run(cargo(&root, "build").args(["--package", "nodalloc-preload"]))?;
    fs::copy(root.join("target/release/libnodalloc.so"), output)?;
    Ok(())
}

fn shared_mimalloc(benches: &Path, output: &Path) -> Result<()> {
    let flags = "-DMI_MALLOC_OVERRIDE -DMI_SHARED_LIB -DMI_SHARED_LIB_EXPORT -fno-builtin-malloc \
                 -Imimalloc/include mimalloc/src/static.c";
    compile_shared("cc", flags, &source(benches, "libmimalloc-sys")?, output)
}

fn shared_snmalloc(benches: &Path, output: &Path) -> Result<()> {
    let flags = r#"-std=c++20 -DSNMALLOC_USE_WAIT_ON_ADDRESS=1 -DSNMALLOC_USE_PTHREAD_DESTRUCTORS
        -DSNMALLOC_EXPORT=__attribute__((visibility("default"))) -DSNMALLOC_HAS_LINUX_FUTEX_H
        -static-libstdc++ -Iupstream/src upstream/src/snmalloc/override/malloc.cc"#;
    let x86 = if env::consts::ARCH == "x86_64" { "-mcx16 -mprfchw" } else { "" };
    let flags = format!("{flags} {x86}");
    compile_shared("c++", &flags, &source(benches, "snmalloc-sys")?, output)
}

/// Compiles with the options of both projects' own release builds, unless the output is current.
fn compile_shared(compiler: &str, flags: &str, source: &Path, output: &Path) -> Result<()> {
    let stamp = output.with_extension("recipe");
    let mut command = Command::new(compiler);
    command
        .current_dir(source)
        .args(["-O3", "-DNDEBUG", "-shared", "-fPIC", "-pthread"])
        .args(["-fvisibility=hidden", "-ftls-model=initial-exec"])
        .args(flags.split_whitespace())
        .arg("-o")
        .arg(output);
    let recipe = format!("{command:?}");
    if !output.exists() || !fs::read_to_string(&stamp).is_ok_and(|old| old == recipe) {
        run(&mut command)?;
        fs::write(stamp, recipe)?;
    }
    Ok(())
}

/// Where cargo has unpacked `package`.
fn source(benches: &Path, package: &str) -> Result<PathBuf> {
    let arguments = ["metadata", "--format-version=1", "--all-features"];
    let metadata = run(Command::new("cargo").current_dir(benches).args(arguments))?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    packages
        .find(|candidate| candidate["name"] == package)
        .and_then(|found| Path::new(found["manifest_path"].as_str()?).parent())
        .map(Path::to_owned)
        .with_context(|| format!("{package} is not a dependency"))
}

fn cargo(workspace: &Path, subcommand: &str) -> Command {
    let mut command = Command::new("cargo");
    command.current_dir(workspace);
    command.args([subcommand, "--quiet", "--release", "--target-dir=target"]);
    command
}

/// Runs a tool to its end and returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
