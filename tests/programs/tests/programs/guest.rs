//! Cgroups and kernel settings, which the tests change only in the guest of scripts/numa-vm.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use programs::{Case, is_in_guest};

/// Puts the kernel's settings back when it is dropped. The cgroups go with the guest.
pub struct Conditions {
    earlier: Vec<(&'static str, String)>,
}

impl Conditions {
    /// Makes `command` start in a new cgroup, and in that cgroup's directory.
    pub fn set(case: &Case, command: &mut Command) -> Result<Self, String> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        if !is_in_guest() {
            return Err("this test runs only in the guest: use scripts/test-programs".into());
        }
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+pids").unwrap();
        let cgroup = PathBuf::from(format!("/sys/fs/cgroup/{}", NEXT.fetch_add(1, Relaxed)));
        fs::create_dir(&cgroup).unwrap();
        case.cgroup.iter().for_each(|(file, value)| fs::write(cgroup.join(file), value).unwrap());
        let members = File::create(cgroup.join("cgroup.procs")).unwrap();
        // SAFETY: between `fork` and `exec` the closure only makes one `write`.
        unsafe { command.current_dir(cgroup).pre_exec(move || (&members).write_all(b"0")) };

        let replace = |&(path, value): &(&'static str, &str)| {
            let earlier = fs::read_to_string(path).unwrap();
            fs::write(path, value).unwrap();
            (path, earlier)
        };
        Ok(Self { earlier: case.kernel.iter().map(replace).collect() })
    }
}

impl Drop for Conditions {
    fn drop(&mut self) {
        self.earlier.iter().for_each(|(path, value)| fs::write(path, value).unwrap());
    }
}
