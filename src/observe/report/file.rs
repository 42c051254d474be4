//! `NODALLOC_REPORT`: the file that is written at exit, periodically, and when a request fails.
//!
//! The path belongs to the first copy of the library that starts with it. That copy says so in the
//! environment, where its children and the other copies in its process see it, even after it has
//! exited. They, and forked children, write beside it, under names with their process id.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::format::Renderer;
use super::{Format, Snapshot};
use crate::base::debug::OneLine;
use crate::base::quota::PROCESS;
use crate::sys::{self, Lock};
use crate::thread_cache::{ReentryGuard, with_reentry_guard};

/// Holds `process id:image id:path`.
const OWNER_VARIABLE: &str = "_NODALLOC_REPORT_OWNER";
/// A shorter period would leave the program no processor.
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
/// Failed requests cause at most one report in this time, unless the heap grows.
const FAILURE_PAUSE: Duration = Duration::from_secs(10);

struct Plan {
    path: PathBuf,
    render: Renderer,
    every: Option<Duration>,
    /// The process id under which this copy owns `path`.
    owner: Option<u32>,
}

#[derive(Default)]
struct Progress {
    /// The name that this process writes under, if it is not the owner.
    own_path: Option<PathBuf>,
    complained: bool,
    exited: bool,
    /// When a failed request last caused a report, and the heap's size then.
    last_failure: Option<(Duration, usize)>,
}

static PLAN: OnceLock<Plan> = OnceLock::new();
/// Held for the whole of a write, so a report never replaces a newer one. A fork does not wait
/// for it: see [`after_fork_in_child`].
static PROGRESS: Lock<Option<Progress>> = Lock::new(None);
static NEEDS_THREAD: AtomicBool = AtomicBool::new(false);

fn complain(path: &Path, problem: &io::Error) {
    let path = path.display().to_string();
    sys::print_line(format_args!("cannot write the report {}: {problem}", OneLine(&path)));
}

/// Arranges for the report. Returns false, after one line on stderr, if there will be none.
pub(crate) fn arrange(path: &Path, every: Option<Duration>) -> bool {
    let plan = || {
        let unknown = || io::Error::other("its name must end in .txt, .json, .pb.gz or .html");
        let format = Format::for_path(path).or(is_stream(path).then_some(Format::Text));
        let render = format.ok_or_else(unknown)?.renderer()?;
        // Daemons change their directory.
        Ok(Plan { path: std::path::absolute(path)?, render, every, owner: claim(path) })
    };
    let arranged = sys::without_cancellation(|| plan().inspect_err(|error| complain(path, error)));
    let arranged = arranged.is_ok_and(|plan| PLAN.set(plan).is_ok());
    if arranged {
        sys::at_exit(at_exit);
        NEEDS_THREAD.store(every.is_some(), Relaxed);
    }
    arranged
}

fn claim(path: &Path) -> Option<u32> {
    let process = std::process::id();
    let path = path.as_os_str().as_encoded_bytes();
    let ours = [format!("{process}:{}:", sys::image_id()).as_bytes(), path].concat();
    let mut owner = None;
    sys::swap_variable(OWNER_VARIABLE, |old| {
        // The same process in another image is a launcher that has become the real program.
        let became_us =
            |old: &[u8]| old.starts_with(format!("{process}:").as_bytes()) && old != ours;
        let same_path = |old: &[u8]| old.splitn(3, |&byte| byte == b':').nth(2) == Some(path);
        let taken = old.filter(|old| same_path(old) && !became_us(old));
        owner = taken.is_none().then_some(process);
        taken.unwrap_or(&ours).to_vec()
    });
    owner
}

/// Whether the path is a terminal, a pipe or the like, which is written to and never replaced.
fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|name| path.starts_with(name))
        || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Creates an empty file under a name that nobody has yet: `name(1)`, or `name(2)` and so on.
fn create_first_free(name: impl Fn(u32) -> PathBuf) -> io::Result<(PathBuf, File)> {
    let mut attempts = (1..).map(name).map(|path| Ok((path.clone(), File::create_new(path)?)));
    let is_taken = |error: &io::Error| error.kind() == ErrorKind::AlreadyExists;
    let outcome = attempts.find(|outcome| !outcome.as_ref().is_err_and(is_taken));
    outcome.unwrap_or_else(|| Err(ErrorKind::AlreadyExists.into()))
}

/// `heap.html` becomes `heap.4242.html`, and if that is taken `heap.4242-2.html`.
fn with_process_id(path: &Path, attempt: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extension = Format::with_extension(path).map_or(0, |(extension, _)| extension.len());
    let (stem, extension) = name.split_at(name.len().saturating_sub(extension));
    let attempt = if attempt > 1 { format!("-{attempt}") } else { String::new() };
    path.with_file_name(format!("{stem}.{}{attempt}{extension}", std::process::id()))
}

/// Where a chain of symbolic links ends, whether or not a file is there yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    const MOST_LINKS: usize = 40;
    let target = |link: &PathBuf| Some(link.with_file_name(fs::read_link(link).ok()?));
    let chain = core::iter::successors(Some(path.to_owned()), target);
    let end = chain.take(MOST_LINKS + 1).find(|path| !path.is_symlink());
    end.ok_or_else(|| io::Error::other("its symbolic links form a loop"))
}

/// Replaces the file in one step, through any symbolic link, and keeps its permissions.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = follow_links(path)?;
    let (draft, mut file) = create_first_free(|attempt| {
        with_process_id(&path.with_file_name(".nodalloc-draft"), attempt)
    })?;
    let permissions = fs::metadata(&path).map(|old| old.permissions());
    permissions
        .map_or(Ok(()), |permissions| file.set_permissions(permissions))
        .and_then(|()| file.write_all(contents))
        .and_then(|()| fs::rename(&draft, &path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}

impl Plan {
    fn write(&self, progress: &mut Progress) -> io::Result<()> {
        let contents = (self.render)(&Snapshot::take())?;
        if is_stream(&self.path) {
            return sys::open_stream(&self.path)?.write_all(&contents);
        }
        if self.owner != Some(std::process::id()) && progress.own_path.is_none() {
            let (path, _) = create_first_free(|attempt| with_process_id(&self.path, attempt))?;
            progress.own_path = Some(path);
        }
        replace(progress.own_path.as_ref().unwrap_or(&self.path), &contents)
    }
}

/// Writes the report if `is_due` says so.
fn write_if(is_due: impl FnOnce(&mut Progress) -> bool) {
    let Some(plan) = PLAN.get() else { return };
    let write = || {
        let mut progress = PROGRESS.lock();
        let progress = progress.get_or_insert_default();
        if progress.exited || !is_due(progress) {
            return;
        }
        // A fault in a report must not take the program down, nor change its exit status.
        sys::without_write_signals(|| {
            let written =
                std::panic::catch_unwind(core::panic::AssertUnwindSafe(|| plan.write(progress)));
            if let Ok(Err(problem)) = written
                && !core::mem::replace(&mut progress.complained, true)
            {
                complain(&plan.path, &problem);
            }
        });
    };
    sys::without_cancellation(|| with_reentry_guard(write));
}

extern "C" fn at_exit() {
    // A signal handler has called `exit` in the middle of a slow path or a report. That will never
    // release its locks, nor finish what it was changing.
    // Arenas take their locks without the guard, so any signal may have come while one was held.
    let may_hold_arena = || crate::toolkit::arenas::has_had_any() && sys::is_in_signal_handler();
    let Some(_guard) = ReentryGuard::enter().filter(|_| !may_hold_arena()) else {
        // So nothing may be allocated either.
        let line = format_args!("no report at exit: exit may have interrupted the allocator");
        return sys::without_cancellation(|| sys::print_line(line));
    };
    write_if(|progress| {
        progress.exited = true;
        true
    });
}

/// Most programs abort on a failed request, and so never reach their exit handlers.
pub(crate) fn request_failed() {
    write_if(|progress| {
        // Rendering aborts if the system refuses it memory, and the program might have recovered.
        // The system is asked directly, so that the question leaves no trace in the heap.
        const ROOM: usize = 32 << 20;
        let (now, size) = (sys::now(), PROCESS.used());
        let is_stale = |(then, old): (Duration, usize)| {
            now >= then + FAILURE_PAUSE || size > old + (old / 8).max(1 << 20)
        };
        let due =
            progress.last_failure.is_none_or(is_stale) && memmap2::MmapMut::map_anon(ROOM).is_ok();
        progress.last_failure = if due { Some((now, size)) } else { progress.last_failure };
        due
    });
}

/// Starts the periodic writer if this process lacks it. The caller holds none of the C library's
/// locks, so it is not inside an allocation.
#[inline]
pub(crate) fn keep_writing() {
    extern "C" fn write_periodically() {
        while let Some(period) = PLAN.get().and_then(|plan| plan.every) {
            std::thread::sleep(period.max(SHORTEST_PERIOD));
            write_if(|_| true);
            // A process whose last thread has exited must not live on for this one.
            if crate::thread_cache::is_deserted() {
                return NEEDS_THREAD.store(true, Relaxed);
            }
        }
    }
    if NEEDS_THREAD.load(Relaxed)
        && NEEDS_THREAD.swap(false, Relaxed)
        && !sys::spawn(c"nodalloc-report", write_periodically)
    {
        sys::print_line(format_args!("cannot start a thread for NODALLOC_REPORT_EVERY"));
    }
}

/// A report takes long and nothing of it is of use to a child, so the child starts afresh.
///
/// # Safety
/// This is the only thread, and it is not writing a report.
pub(crate) unsafe fn after_fork_in_child() {
    // SAFETY: no other thread exists and this one does not hold the lock, so nothing else refers to
    // the data. What a holder left half-written is overwritten, not dropped.
    unsafe {
        PROGRESS.data_ptr().write(None);
        if PROGRESS.is_locked() {
            PROGRESS.force_unlock();
        }
    }
    NEEDS_THREAD.store(PLAN.get().is_some_and(|plan| plan.every.is_some()), Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_copy_in_one_process_does_not_get_the_path() {
        let owners = ["a.txt", "a.txt", "b.txt"].map(|path| claim(Path::new(path)));
        assert_eq!(owners, [Some(std::process::id()), None, Some(std::process::id())]);
    }
}
