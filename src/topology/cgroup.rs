//! The memory limit of the process's control group, in either version of cgroups.
//!
//! Any thread may come here from `malloc`, with a stack of 16 KiB. So paths are filled in where they
//! lie, and the steps are not inlined into one frame.

use core::fmt::Display;

use arrayvec::ArrayString;

use crate::base::settings::Limit;
use crate::sys;

type Path = ArrayString<1024>;

/// Version 1 has no word for "no limit", only a number this large or larger.
const UNLIMITED: u64 = 1 << 62;

/// The tightest memory limit of this process's cgroup and those above it.
pub(crate) fn memory_limit() -> Option<usize> {
    limit_under(&"")
}

/// A limit in bytes.
pub(crate) fn resolve(limit: Limit) -> usize {
    match limit {
        Limit::Bytes(bytes) => bytes,
        Limit::Percent(percent) => {
            let whole = memory_limit().unwrap_or(usize::MAX).min(sys::physical_memory());
            (whole as f64 * percent / 100.0) as usize
        }
    }
}

/// As [`memory_limit`], in the file system under `root`.
fn limit_under(root: &dyn Display) -> Option<usize> {
    let (mut group, mut mount) = (Group { version_1: false, path: Path::new() }, Path::new());
    group.find(root)?;
    let hidden = group.mount(root, &mut mount)?;
    let file = if group.version_1 { "memory.limit_in_bytes" } else { "memory.max" };
    let mut tightest = UNLIMITED;
    let mut read = |directory: &str, file: &str, prefix: &str| {
        let _ = sys::read_fields(format_args!("{root}{mount}{directory}/{file}"), b'\n', |line| {
            let limit = line.strip_prefix(prefix).and_then(|number| number.parse().ok());
            tightest = tightest.min(limit.unwrap_or(UNLIMITED));
        });
    };
    let own = group.path.get(hidden..)?;
    core::iter::successors(Some(own), |path| Some(path.rsplit_once('/')?.0))
        .for_each(|directory| read(directory, file, ""));
    if group.version_1 {
        // This also covers the groups above a container's mount.
        read(own, "memory.stat", "hierarchical_memory_limit ");
    }
    usize::try_from(tightest).ok().filter(|_| tightest < UNLIMITED)
}

struct Group {
    version_1: bool,
    /// Without a slash at the end.
    path: Path,
}

fn names_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

impl Group {
    /// Where both versions are in use, the memory controller belongs to version 1 if that lists it.
    #[inline(never)]
    fn find(&mut self, root: &dyn Display) -> Option<()> {
        let mut found = None;
        let visit = |line: &str| {
            if let Some((controllers, path)) =
                line.split_once(':').and_then(|l| l.1.split_once(':'))
                && (names_memory(controllers) || controllers.is_empty() && found.is_none())
                && let Ok(path) = Path::from(path.trim_end_matches('/'))
            {
                (self.version_1, self.path, found) = (!controllers.is_empty(), path, Some(()));
            }
        };
        sys::read_fields(format_args!("{root}/proc/self/cgroup"), b'\n', visit).ok()?;
        found
    }

    /// Finds the mount that shows most of the hierarchy, and says how many bytes of `path` lie above it.
    #[inline(never)]
    fn mount(&self, root: &dyn Display, mount: &mut Path) -> Option<usize> {
        let mut best = None;
        let visit = |line: &str| {
            if let Some((point, hidden)) = self.mounted_by(line)
                && best.is_none_or(|best| hidden <= best)
            {
                best = unescape(point, mount).map(|()| hidden);
            }
        };
        sys::read_fields(format_args!("{root}/proc/self/mountinfo"), b'\n', visit).ok()?;
        best
    }

    /// Reads `ID PARENT DEVICE TOP MOUNT ... - TYPE SOURCE OPTIONS`.
    #[inline(never)]
    fn mounted_by<'a>(&self, line: &'a str) -> Option<(&'a str, usize)> {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut file_system = file_system.split(' ');
        let ours = match (file_system.next()?, self.version_1) {
            ("cgroup", true) => names_memory(file_system.nth(1)?),
            (kind, version_1) => kind == "cgroup2" && !version_1,
        };
        let mut paths = mount.split(' ').skip(3).filter(|_| ours);
        let mut top = Path::new();
        unescape(paths.next()?, &mut top)?;
        Some((paths.next()?, self.length_of(&top)?))
    }

    /// The length of `top` within `path`, if it is this group or one above it.
    fn length_of(&self, top: &str) -> Option<usize> {
        let below = self.path.strip_prefix(top.trim_end_matches('/'))?;
        (below.is_empty() || below.starts_with('/')).then(|| self.path.len() - below.len())
    }
}

/// The kernel writes spaces and backslashes in octal.
fn unescape(text: &str, path: &mut Path) -> Option<()> {
    let mut pieces = text.split('\\');
    path.clear();
    path.try_push_str(pieces.next()?).ok()?;
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(3)?;
        path.try_push(u8::from_str_radix(code, 8).ok()?.into()).ok()?;
        path.try_push_str(rest).ok()?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(cgroup: &str, mounts: &str, files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        let overlay = format!("1 0 0:1 / / rw - overlay overlay {}\n", "lower:".repeat(1000));
        let proc = [("proc/self/cgroup", cgroup), ("proc/self/mountinfo", &(overlay + mounts))];
        for (path, text) in proc.iter().chain(files) {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        limit_under(&root.path().display())
    }

    const VERSION_2: &str = "2 1 0:2 / /cg rw shared:9 - cgroup2 cgroup2 rw\n";

    #[test]
    fn the_tightest_limit_up_the_hierarchy_counts() {
        let files = [
            ("cg/a/b/c/memory.max", "max\n"),
            ("cg/a/b/memory.max", "3000\n"),
            ("cg/a/memory.max", "2000\n"),
            ("cg/other/memory.max", "1000\n"),
        ];
        assert_eq!(limit("0::/a/b/c\n", VERSION_2, &files), Some(2000));
        assert_eq!(limit("0::/\n", VERSION_2, &files), None);
        assert_eq!(limit("0::/\n", VERSION_2, &[("cg/memory.max", "500\n")]), Some(500));
    }

    #[test]
    fn version_1_is_found_beside_version_2_and_inside_a_container() {
        let groups = "5:cpu,memory:/pod\\x2d1/job\n4:pids:/elsewhere\n0::/\n";
        let mounts =
            format!("{VERSION_2}3 1 0:3 /pod\\134x2d1 /v\\0401 rw - cgroup none rw,cpu,memory");
        let endless = ("v 1/job/memory.limit_in_bytes", "9223372036854771712\n");
        assert_eq!(limit(groups, &mounts, &[endless]), None);
        let above = ("v 1/memory.limit_in_bytes", "4096\n");
        assert_eq!(limit(groups, &mounts, &[endless, above]), Some(4096));
        let hidden = ("v 1/job/memory.stat", "cache 1\nhierarchical_memory_limit 2048\n");
        assert_eq!(limit(groups, &mounts, &[endless, above, hidden]), Some(2048));
    }

    #[test]
    fn a_mount_of_another_group_is_not_ours() {
        let mounts = "2 1 0:2 /pod /cg rw - cgroup2 cgroup2 rw\n";
        assert_eq!(limit("0::/pod2\n", mounts, &[("cg/memory.max", "500\n")]), None);
    }
}
