//! Running a test in a process of its own, and looking at that process.

use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub const MIB: usize = 1 << 20;
pub const BACKENDS: [&str; 3] = ["bfc", "pool", "base"];

const CHILD: &str = "HEAP_TEST_CHILD";

/// Runs the calling test again in a new process with these variables, where this
/// call runs `body`. Returns that process's stderr, or `None` inside it.
pub fn isolated(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<String> {
    isolated_under(&[], variables, body)
}

/// As [`isolated`], started by a command such as `numactl --membind=1`.
pub fn isolated_under(
    command: &[&str],
    variables: &[(&str, &str)],
    body: impl FnOnce(),
) -> Option<String> {
    let key = format!("{command:?} {variables:?}");
    if let Ok(wanted) = env::var(CHILD) {
        if wanted == key {
            await_the_harness();
            body();
            println!("the body ran");
        }
        return None;
    }
    let test = thread::current().name().unwrap().to_owned();
    let mut words = command.iter().map(Into::into).chain([env::current_exe().unwrap()]);
    let output = Command::new(words.next().unwrap())
        .args(words)
        .args(["--exact", &test, "--nocapture"])
        .args(["--test-threads=1", "--include-ignored"])
        .env(CHILD, &key)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{key}: {}\n{stdout}\n{stderr}", output.status);
    assert!(stdout.contains("the body ran"), "{key}: {stdout}");
    Some(stderr)
}

/// The harness's main thread still allocates after it has started a test's. Once it has slept
/// through a pause of ours it is waiting for the result, and the test has the heap to itself.
pub fn await_the_harness() {
    let status = format!("/proc/self/task/{}/status", std::process::id());
    let switches_if_asleep = || {
        let is_asleep = fs::read_to_string(&status).unwrap().contains("(sleeping)");
        is_asleep.then(|| field(&status, "voluntary_ctxt_switches:"))
    };
    eventually("the harness sleeps", || {
        let before = switches_if_asleep();
        thread::sleep(Duration::from_millis(2));
        before.is_some() && before == switches_if_asleep()
    });
}

/// As [`isolated`], once under each back end.
pub fn under_each_backend(body: impl Fn()) {
    for backend in BACKENDS {
        isolated(&[("NODALLOC_BACKEND", backend)], &body);
    }
}

/// Runs `body` in a forked child, where this is the only thread, and says whether it passed.
pub fn passes_in_fork(body: impl FnOnce()) -> bool {
    let mut status = 0;
    // SAFETY: the child runs `body` and exits without returning; `status` is writable.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(90);
            libc::_exit(panic::catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        libc::waitpid(child, &mut status, 0) == child && status == 0
    }
}

/// As [`isolated`], in a process with one thread.
pub fn single_threaded(variables: &[(&str, &str)], body: impl FnOnce()) {
    isolated(variables, || assert!(passes_in_fork(body)));
}

fn field(file: &str, name: &str) -> usize {
    let status = fs::read_to_string(file).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// Resident anonymous memory, from the page tables: the kernel's running count lags per thread.
pub fn resident() -> usize {
    field("/proc/self/smaps_rollup", "Anonymous:") << 10
}

pub fn thread_count() -> usize {
    field("/proc/self/status", "Threads:")
}

pub fn in_use() -> usize {
    nodalloc::stats().total.memory.in_use
}

/// Waits for `condition`. The deadline only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A seeded stream of numbers.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    /// From `1 << low` to below `1 << high`, as often in each power of two.
    pub fn size(&mut self, low: usize, high: usize) -> usize {
        let power = 1 << (low + self.below(high - low));
        power + self.below(power)
    }

    /// Filled blocks with sizes as from [`Self::size`], `total` bytes in all.
    pub fn blocks(&mut self, total: usize, low: usize, high: usize) -> Vec<Vec<u8>> {
        let (mut blocks, mut bytes) = (Vec::new(), 0);
        while bytes < total {
            blocks.push(patterned(self.size(low, high)));
            bytes += blocks[blocks.len() - 1].len();
        }
        blocks
    }
}

pub fn patterned(size: usize) -> Vec<u8> {
    vec![size as u8 | 1; size]
}

#[track_caller]
pub fn assert_intact(block: &[u8]) {
    let is_uniform = block[1..] == block[..block.len() - 1];
    assert!(is_uniform && block[0] == block.len() as u8 | 1, "a block of {} changed", block.len());
}

/// Takes all the memory that the system gives, in blocks of several sizes, and expects `room` bytes
/// or more each time. One byte of each block is written.
pub fn assert_exhaustion_is_survived(room: usize) {
    let mut blocks = Vec::with_capacity(1 << 18);
    for size in [8 << 10, 16 * MIB, 128 << 10, MIB, 8 << 10] {
        while let mut block = Vec::<u8>::new()
            && block.try_reserve_exact(size).is_ok()
        {
            block.push(blocks.len() as u8);
            blocks.push(block);
        }
        let is_intact = blocks.iter().enumerate().all(|(at, block)| block[0] == at as u8);
        let taken = blocks.drain(..).count() * size;
        assert!(is_intact && taken >= room, "{} MiB in blocks of {size}", taken / MIB);
    }
}
