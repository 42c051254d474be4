//! Under a tool that checks the heap, the system allocator serves.

use std::hint::black_box;
use std::process::Command;
use std::{env, thread};

const MISUSE: &str = "CHECKERS_TEST_MISUSE";

/// Runs the calling test again after `command`, where it reads a freed block. Returns its stderr.
fn read_after_free(command: &[&str], backend: &str) -> String {
    if env::var_os(MISUSE).is_some() {
        let block = black_box(Box::into_raw(Box::new([1u8; 100])));
        // SAFETY: none. This is the fault that the tool is to report, in a process of its own.
        unsafe { (drop(Box::from_raw(block)), black_box(block.cast::<u8>().read_volatile())) };
        std::process::exit(0);
    }
    let mut run = Command::new("env");
    run.args(command).arg(env::current_exe().unwrap());
    run.args(["--exact", thread::current().name().unwrap(), "--include-ignored"]);
    run.envs([(MISUSE, "1"), ("NODALLOC_LOG", "1"), ("NODALLOC_BACKEND", backend)]);
    String::from_utf8_lossy(&run.output().unwrap().stderr).into()
}

#[test]
#[ignore = "needs valgrind"]
fn valgrind_sees_a_read_after_free_unless_a_back_end_is_named() {
    let log = read_after_free(&["valgrind"], "auto");
    assert!(log.contains("base accepts: Valgrind") && log.contains("Invalid read"), "{log}");
    assert!(read_after_free(&["valgrind"], "bfc").contains("chose bfc"));
    assert!(read_after_free(&["valgrind", "--tool=none"], "auto").contains("chose bfc"));
}

#[test]
#[ignore = "needs gcc's libasan"]
fn the_runtime_of_address_sanitizer_is_noticed() {
    let found = Command::new("cc").arg("-print-file-name=libasan.so").output().unwrap();
    let preload = format!("LD_PRELOAD={}", String::from_utf8(found.stdout).unwrap().trim());
    let log = read_after_free(&[&preload], "auto");
    assert!(log.contains("base accepts: AddressSanitizer") && log.contains("chose base"), "{log}");
}
