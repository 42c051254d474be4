//! What the process's control groups allow it, in either version of cgroups.
//!
//! Any thread may come here from `malloc`, with little stack. So paths lie in a static, and are
//! filled in where they lie. Limits and the process's group can change, so each call reads them. Only
//! the mount is remembered, because the list of mounts can be long.

use core::fmt::{self, Display};

use arrayvec::ArrayString;

use super::sysfs;
use crate::base::settings::Limit;
use crate::sys::{self, Scratch};

type Path = ArrayString<1024>;

/// Version 1 has no word for "no limit", only a number this large or larger.
const UNLIMITED: u64 = 1 << 62;

// SAFETY: zeroes are empty strings, `false` and 0.
static MEMORY: Scratch<Group> = unsafe { Scratch::zeroed() };

/// The tightest memory limit, `memory.high` included, of this process's cgroup and those above it.
pub(crate) fn memory_limit() -> Option<usize> {
    MEMORY.with(|group| group.locate(&"", "memory")?.tightest()?.limit.try_into().ok()).ok()?
}

/// What the cgroup that has the [`memory_limit`] is charged for and cannot reclaim.
pub(crate) fn memory_charged() -> Option<usize> {
    MEMORY.with(|group| group.locate(&"", "memory")?.charged()).ok()??.try_into().ok()
}

/// Shows `visit` the CPUs of this process's cpuset. Returns false if it has none.
pub(super) fn cpuset_cpus(visit: impl FnMut(usize)) -> bool {
    // SAFETY: zeroes are empty strings, `false` and 0.
    static CPUSET: Scratch<Group> = unsafe { Scratch::zeroed() };
    CPUSET.with(|group| group.locate(&"", "cpuset").is_some_and(|it| it.cpus(visit))) == Ok(true)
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

/// A group's directory and those above it.
struct Hierarchy<'a> {
    root: &'a dyn Display,
    version_1: bool,
    mount: &'a str,
    /// The group's directory below `mount`.
    own: &'a str,
}

struct Tightest<'a> {
    limit: u64,
    directory: &'a str,
}

impl<'a> Hierarchy<'a> {
    /// From the group's own upward.
    fn directories(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        core::iter::successors(Some(self.own), |path| Some(&path[..path.rfind('/')?]))
    }

    fn path(&self, directory: &str, file: &str) -> impl Display {
        fmt::from_fn(move |f| write!(f, "{}{}{directory}/{file}", self.root, self.mount))
    }

    /// The sum of the numbers in a file that follow one of `keys`.
    #[inline(never)]
    fn sum(&self, directory: &str, file: &str, keys: &[&str]) -> Option<u64> {
        let mut sum = None;
        let visit = |line: &str| {
            for number in keys.iter().filter_map(|key| line.strip_prefix(key)?.parse().ok()) {
                sum = Some(u64::saturating_add(sum.unwrap_or(0), number));
            }
        };
        sys::read_fields(format_args!("{}", self.path(directory, file)), b'\n', visit).ok().and(sum)
    }

    /// Of equal limits the outermost counts, since that group is charged the most.
    fn tightest(&self) -> Option<Tightest<'a>> {
        let files: &[&str] = match self.version_1 {
            true => &["memory.limit_in_bytes"],
            false => &["memory.max", "memory.high"],
        };
        let mut tightest = Tightest { limit: UNLIMITED, directory: "" };
        for directory in self.directories() {
            for file in files {
                let limit = self.sum(directory, file, &[""]).unwrap_or(UNLIMITED);
                if limit <= tightest.limit {
                    tightest = Tightest { limit, directory };
                }
            }
        }
        // This also covers the groups above a container's mount, whose top is the nearest in sight.
        if self.version_1
            && let Some(limit) = self.sum(self.own, "memory.stat", &["hierarchical_memory_limit "])
            && limit < tightest.limit
        {
            tightest = Tightest { limit, directory: "" };
        }
        Some(tightest).filter(|tightest| tightest.limit < UNLIMITED)
    }

    /// The kernel keeps lazily freed pages on its lists of file pages, and shared memory off them.
    fn charged(&self) -> Option<u64> {
        let (usage, reclaimable): (_, &[&str]) = match self.version_1 {
            true => ("memory.usage_in_bytes", &["total_active_file ", "total_inactive_file "]),
            false => ("memory.current", &["active_file ", "inactive_file ", "slab_reclaimable "]),
        };
        let directory = self.tightest()?.directory;
        let usage = self.sum(directory, usage, &[""])?;
        Some(usage.saturating_sub(self.sum(directory, "memory.stat", reclaimable).unwrap_or(0)))
    }

    /// In version 2 a group without the controller has the CPUs of the nearest group above with it.
    fn cpus(&self, mut visit: impl FnMut(usize)) -> bool {
        let file = if self.version_1 { "cpuset.effective_cpus" } else { "cpuset.cpus.effective" };
        self.directories().any(|directory| {
            sysfs::read_cpus(format_args!("{}", self.path(directory, file)), &mut visit)
        })
    }
}

/// The process's group for one controller, and where that is mounted.
#[derive(Clone, Copy, Default)]
struct Group {
    version_1: bool,
    /// Without a slash at the end.
    path: Path,
    /// Whether the mounts have been searched for this `path`.
    is_searched: bool,
    /// The mount that shows most of the hierarchy. It is empty if there is none.
    mount: Path,
    /// How many bytes of `path` lie above `mount`.
    hidden: usize,
    /// Room for a path that is being compared with `path`.
    spare: Path,
}

fn names(list: &str, controller: &str) -> bool {
    list.split(',').any(|name| name == controller)
}

impl Group {
    /// The directories of `controller`, in the file system under `root`.
    fn locate<'a>(&'a mut self, root: &'a dyn Display, controller: &str) -> Option<Hierarchy<'a>> {
        self.read_path(root, controller)?;
        if !self.is_searched {
            self.is_searched = self.search_mounts(root, controller);
        }
        let own = self.path.get(self.hidden..).filter(|_| !self.mount.is_empty())?;
        Some(Hierarchy { root, version_1: self.version_1, mount: &self.mount, own })
    }

    /// Where both versions are in use, a controller belongs to version 1 if that lists it.
    #[inline(never)]
    fn read_path(&mut self, root: &dyn Display, controller: &str) -> Option<()> {
        let (mut version_1, latest) = (None, &mut self.spare);
        let visit = |line: &str| {
            if let Some((controllers, path)) =
                line.split_once(':').and_then(|l| l.1.split_once(':'))
                && (names(controllers, controller) || controllers.is_empty() && version_1.is_none())
            {
                latest.clear();
                let fits = latest.try_push_str(path.trim_end_matches('/')).is_ok();
                version_1 = fits.then_some(!controllers.is_empty());
            }
        };
        sys::read_fields(format_args!("{root}/proc/self/cgroup"), b'\n', visit).ok()?;
        if self.version_1 != version_1? || self.path != self.spare {
            (self.version_1, self.is_searched) = (version_1?, false);
            self.path.clear();
            self.path.push_str(&self.spare);
        }
        Some(())
    }

    /// Sets `mount` and `hidden`. Returns false if the list of mounts cannot be read.
    #[inline(never)]
    fn search_mounts(&mut self, root: &dyn Display, controller: &str) -> bool {
        self.mount.clear();
        let visit = |line: &str| {
            if let Some((point, hidden)) = self.mounted_by(line, controller)
                && (self.mount.is_empty() || hidden <= self.hidden)
            {
                self.hidden = hidden;
                unescape(point, &mut self.mount).unwrap_or_else(|| self.mount.clear());
            }
        };
        sys::read_fields(format_args!("{root}/proc/self/mountinfo"), b'\n', visit).is_ok()
    }

    /// Reads `ID PARENT DEVICE TOP MOUNT ... - TYPE SOURCE OPTIONS`.
    #[inline(never)]
    fn mounted_by<'a>(&mut self, line: &'a str, controller: &str) -> Option<(&'a str, usize)> {
        let mut fields = line.split(' ');
        let (top, point) = (fields.nth(3)?, fields.next()?);
        fields.find(|&field| field == "-")?;
        let is_ours = match (fields.next()?, self.version_1) {
            ("cgroup", true) => names(fields.nth(1)?, controller),
            (kind, version_1) => kind == "cgroup2" && !version_1,
        };
        unescape(is_ours.then_some(top)?, &mut self.spare)?;
        let below = self.path.strip_prefix(self.spare.trim_end_matches('/'))?;
        (below.is_empty() || below.starts_with('/')).then(|| (point, self.path.len() - below.len()))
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

    fn write(root: &std::path::Path, files: &[(&str, &str)]) {
        for (path, text) in files {
            let path = root.join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
    }

    fn ask<R>(
        controller: &str,
        [cgroup, mounts]: [&str; 2],
        files: &[(&str, &str)],
        question: impl FnOnce(Hierarchy<'_>) -> Option<R>,
    ) -> Option<R> {
        let root = tempfile::tempdir().unwrap();
        let overlay = format!("1 0 0:1 / / rw - overlay overlay {}\n", "lower:".repeat(1000));
        let proc = [("proc/self/cgroup", cgroup), ("proc/self/mountinfo", &(overlay + mounts))];
        write(root.path(), &[&proc, files].concat());
        question(Group::default().locate(&root.path().display(), controller)?)
    }

    fn limit(cgroup: &str, mounts: &str, files: &[(&str, &str)]) -> Option<u64> {
        ask("memory", [cgroup, mounts], files, |it| Some(it.tightest()?.limit))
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
    fn memory_high_counts_and_its_group_says_what_is_charged() {
        let stat = "anon 500\nfile 450\ninactive_file 300\nactive_file 100\nslab_reclaimable 20\n";
        let files = [
            ("cg/a/b/memory.max", "3000\n"),
            ("cg/a/b/memory.current", "7\n"),
            ("cg/a/memory.max", "max\n"),
            ("cg/a/memory.high", "2000\n"),
            ("cg/a/memory.current", "1000\n"),
            ("cg/a/memory.stat", stat),
        ];
        assert_eq!(limit("0::/a/b\n", VERSION_2, &files), Some(2000));
        assert_eq!(ask("memory", ["0::/a/b\n", VERSION_2], &files, |it| it.charged()), Some(580));
    }

    #[test]
    fn version_1_is_charged_without_the_file_pages_of_its_subgroups() {
        let proc = ["3:memory:/a\n", "3 1 0:3 / /v1 rw - cgroup none rw,memory\n"];
        let files = [
            ("v1/a/memory.limit_in_bytes", "4096\n"),
            ("v1/a/memory.usage_in_bytes", "1000\n"),
            ("v1/a/memory.stat", "active_file 1\ntotal_active_file 30\ntotal_inactive_file 200\n"),
        ];
        assert_eq!(ask("memory", proc, &files, |it| it.charged()), Some(770));
    }

    #[test]
    fn a_new_limit_and_a_new_group_are_followed_and_mounts_are_read_once_for_each_group() {
        let (root, mut group) = (tempfile::tempdir().unwrap(), Group::default());
        let mut limit_after = |files: &[(&str, &str)]| {
            write(root.path(), files);
            Some(group.locate(&root.path().display(), "memory")?.tightest()?.limit)
        };
        let (groups, mounts) = ("proc/self/cgroup", "proc/self/mountinfo");
        assert_eq!(limit_after(&[(groups, "0::/a\n"), (mounts, VERSION_2)]), None);
        assert_eq!(limit_after(&[("cg/a/memory.max", "10\n"), (mounts, "")]), Some(10));
        let moved = [(groups, "0::/b\n"), (mounts, VERSION_2), ("cg/b/memory.high", "20\n")];
        assert_eq!(limit_after(&moved), Some(20));
    }

    #[test]
    fn the_nearest_cpuset_counts() {
        let files =
            [("cg/cpuset.cpus.effective", "0-7\n"), ("cg/a/cpuset.cpus.effective", "1,4-5\n")];
        let mut cpus = Vec::new();
        ask("cpuset", ["0::/a/b\n", VERSION_2], &files, |it| Some(it.cpus(|cpu| cpus.push(cpu))));
        assert_eq!(cpus, [1, 4, 5]);
    }

    #[test]
    fn a_mount_of_another_group_is_not_ours() {
        let mounts = "2 1 0:2 /pod /cg rw - cgroup2 cgroup2 rw\n";
        assert_eq!(limit("0::/pod2\n", mounts, &[("cg/memory.max", "500\n")]), None);
    }
}
