//! Builds `libnodalloc.so`, which the command carries inside it: `cargo install` copies only executables.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Gives the absolute path of a library that is already built, such as one with the feature `hardened`.
const PREBUILT: &str = "LIBNODALLOC";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|problem| panic!("{name}: {problem}"))
}

fn build_library(root: &Path) -> PathBuf {
    for source in ["src", "preload", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    let folder = Path::new(&variable("OUT_DIR")).join("target");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--package", "nodalloc-preload", "--target", &target])
        .args((profile == "release").then_some("--release"))
        .arg("--target-dir")
        .arg(&folder)
        .current_dir(root)
        // The outer cargo holds the lock of its build folder.
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        // Reports find the allocator's own frames by their names.
        .env("CARGO_PROFILE_RELEASE_STRIP", "debuginfo")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cannot run cargo");
    assert!(status.success(), "cannot build libnodalloc.so");
    folder.join(target).join(profile).join("libnodalloc.so")
}

fn main() {
    assert!(
        variable("CARGO_CFG_TARGET_OS") == "linux"
            && variable("CARGO_CFG_TARGET_POINTER_WIDTH") == "64",
        "the command needs 64-bit Linux"
    );
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let library = match env::var_os(PREBUILT) {
        Some(prebuilt) => {
            println!("cargo::rerun-if-changed={}", prebuilt.display());
            PathBuf::from(prebuilt)
        }
        None => build_library(&root),
    };
    let mut fingerprint = DefaultHasher::new();
    for file in [&library, &root.join("preload/include/nodalloc.h")] {
        let contents = fs::read(file).unwrap_or_else(|why| panic!("{}: {why}", file.display()));
        contents.hash(&mut fingerprint);
    }
    println!("cargo::rustc-env=LIBRARY_PATH_TO_EMBED={}", library.display());
    println!("cargo::rustc-env=LIBRARY_FINGERPRINT={:016x}", fingerprint.finish());
}
