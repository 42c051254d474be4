//! Twenty copies of the allocator come and go in one process.

use std::ffi::CString;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, mem, thread};

type Work = extern "C" fn(u8) -> usize;

fn scavengers() -> usize {
    let names =
        fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path().join("comm"));
    names.filter(|name| fs::read(name).is_ok_and(|name| name.starts_with(b"nodalloc"))).count()
}

#[test]
fn libraries_are_opened_used_from_older_threads_and_closed() {
    // Built apart, since in a whole workspace cargo would add the features of libnodalloc.so.
    let build = ["build", "--quiet", "--package=nodalloc-test-plugin", "--example=allocating"];
    assert!(Command::new(env!("CARGO")).args(build).status().unwrap().success());
    let target = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"));
    let library = target.join("../debug/examples/liballocating.so");

    let (done, results) = mpsc::channel();
    let older_threads = [1, 2, 3].map(|byte| {
        let (done, (sender, jobs)) = (done.clone(), mpsc::channel::<Work>());
        let serve = move || jobs.iter().for_each(|work| done.send(work(byte)).unwrap());
        (sender, thread::spawn(serve))
    });
    let open = |copy| {
        let path = target.join(format!("allocating-{copy}.so"));
        fs::copy(&library, &path).unwrap();
        let name = CString::new(path.to_str().unwrap()).unwrap();
        // SAFETY: this is the library above, whose `work` has that type.
        let (handle, work) = unsafe {
            let handle = libc::dlopen(name.as_ptr(), libc::RTLD_NOW);
            assert!(!handle.is_null(), "copy {copy} was refused");
            (handle, mem::transmute::<*mut _, Work>(libc::dlsym(handle, c"work".as_ptr())))
        };
        fs::remove_file(path).unwrap();
        older_threads.iter().for_each(|(sender, _)| sender.send(work).unwrap());
        assert_eq!(results.iter().take(3).sum::<usize>(), 500 * (1 + 2 + 3));
        handle
    };
    for handle in (0..20).map(open).collect::<Vec<_>>() {
        // SAFETY: nobody calls the library again.
        assert_eq!(unsafe { libc::dlclose(handle) }, 0);
    }

    // What outlives the closing: thread-exit hooks, fork handlers, and each copy's scavenger.
    assert_eq!(scavengers(), 20);
    for (sender, thread) in older_threads {
        drop(sender);
        thread.join().unwrap();
    }
    let mut status = -1;
    // SAFETY: the child only exits, and `status` is writable.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(0),
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    assert_eq!(status, 0);
    let has_ended = |_| (thread::sleep(Duration::from_millis(50)), scavengers() == 0).1;
    assert!((0..1200).any(has_ended), "a scavenger outlived every user of its heap");
}
