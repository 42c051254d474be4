//! Finds or compiles the peers' shared libraries, for `LD_PRELOAD`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::build::{benches, cargo_for_workloads, run};

/// A library of the distribution's.
pub fn installed(library: &str) -> Result<PathBuf> {
    let found = run(Command::new("cc").arg(format!("-print-file-name={library}")))?;
    fs::canonicalize(found.trim()).with_context(|| format!("{library} is not installed"))
}

pub fn shared_mimalloc(output: &Path) -> Result<()> {
    let flags = "-DMI_MALLOC_OVERRIDE -DMI_SHARED_LIB -DMI_SHARED_LIB_EXPORT -fno-builtin-malloc \
                 -Imimalloc/include mimalloc/src/static.c";
    compile_shared("cc", flags, &source("libmimalloc-sys")?, output)
}

pub fn shared_snmalloc(output: &Path) -> Result<()> {
    let flags = r#"-std=c++20 -DSNMALLOC_USE_WAIT_ON_ADDRESS=1 -DSNMALLOC_USE_PTHREAD_DESTRUCTORS
        -DSNMALLOC_EXPORT=__attribute__((visibility("default"))) -DSNMALLOC_HAS_LINUX_FUTEX_H
        -static-libstdc++ -Iupstream/src upstream/src/snmalloc/override/malloc.cc"#;
    let x86 = if env::consts::ARCH == "x86_64" { "-mcx16 -mprfchw" } else { "" };
    compile_shared("c++", &format!("{flags} {x86}"), &source("snmalloc-sys")?, output)
}

/// The crate leaves `malloc` and `new` out of its archive, so their one file is compiled again.
pub fn shared_google(output: &Path) -> Result<()> {
    let flags = "-std=c++17 -w -DTCMALLOC_INTERNAL_8K_PAGES -Ipatched_deps/c_src/abseil-cpp \
                 -Ipatched_deps/c_src/tcmalloc patched_deps/c_src/tcmalloc/tcmalloc/tcmalloc.cc \
                 libtcmalloc.a -Wl,--exclude-libs,ALL -Wl,--no-undefined";
    compile_shared("c++", flags, &google_archive_folder()?, output)
}

/// Cargo's options for linking Google's TCMalloc in another workspace without compiling it again.
pub fn reuse_google_archive() -> Result<Vec<String>> {
    let host = run(Command::new("rustc").arg("--print=host-tuple"))?;
    let table = format!("--config=target.{}.tcmalloc", host.trim());
    Ok(vec![
        format!("{table}.rustc-link-search=[{:?}]", google_archive_folder()?),
        format!(r#"{table}.rustc-link-lib=["static=tcmalloc", "stdc++"]"#),
    ])
}

/// Builds the crate of Google's TCMalloc, and says where its archive and patched source are.
fn google_archive_folder() -> Result<PathBuf> {
    let arguments = ["--package=subject", "--lib", "--features=google", "--message-format=json"];
    let messages = run(cargo_for_workloads(benches(), "build").args(arguments))?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter_map(|message| Some(PathBuf::from(message["out_dir"].as_str()?)))
        .find(|folder| folder.join("libtcmalloc.a").exists())
        .context("cargo built no libtcmalloc.a")
}

/// Compiles with the options of the projects' own release builds, unless the output is current.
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
fn source(package: &str) -> Result<PathBuf> {
    let arguments = ["metadata", "--format-version=1", "--all-features"];
    let metadata = run(Command::new("cargo").current_dir(benches()).args(arguments))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    packages
        .find(|candidate| candidate["name"] == package)
        .and_then(|found| Path::new(found["manifest_path"].as_str()?).parent())
        .map(Path::to_owned)
        .with_context(|| format!("{package} is not a dependency"))
}
