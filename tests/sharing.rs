//! What threads share on a made-up machine of 4 nodes and 256 CPUs.
//!
//! This program stands in for the C library's calls that describe the machine. Each of 256 threads
//! claims one CPU, and the allocator counts how often a lock or a quota passes between CPUs.

#![cfg(feature = "count-locks")]

#[allow(dead_code)]
#[path = "heap/support.rs"]
mod support;

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_long, c_void};
use std::fmt::Write;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::{mem, ptr, slice, thread};

use arrayvec::ArrayString;
use nodalloc::shared_accesses;
use support::{MIB, Random, isolated};

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

const KIB: usize = 1 << 10;
const NODES: usize = 4;
const CPUS: usize = 256;
const CPUS_PER_NODE: usize = CPUS / NODES;
const CPUS_PER_CACHE: usize = 16;
const CPUS_PER_CORE: usize = 2;

thread_local!(static CLAIMED_CPU: Cell<Option<usize>> = const { Cell::new(None) });
static AFFINITY_CALLS: AtomicU64 = AtomicU64::new(0);

#[unsafe(no_mangle)]
extern "C" fn sched_getcpu() -> c_int {
    CLAIMED_CPU.get().unwrap_or(0) as c_int
}

/// In nanoseconds, when the workers started. 0 until then.
static STARTED: AtomicU64 = AtomicU64::new(0);

/// The workers take turns at what the made-up machine would do at once, so its clock is that much
/// slower. Otherwise the counts would be those of timed releases, and depend on this machine's load.
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    const SECOND: u64 = 1_000_000_000;
    // SAFETY: `time` is writable, and the kernel has filled it before it is read.
    unsafe {
        let result = real_syscall()(libc::SYS_clock_gettime, clock, time) as c_int;
        let is_monotonic = matches!(clock, libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_COARSE);
        if let (0, true, started @ 1..) = (result, is_monotonic, STARTED.load(Relaxed)) {
            let real = (*time).tv_sec as u64 * SECOND + (*time).tv_nsec as u64;
            let slow = started + real.saturating_sub(started) / CPUS as u64;
            ((*time).tv_sec, (*time).tv_nsec) = ((slow / SECOND) as _, (slow % SECOND) as _);
        }
        result
    }
}

fn slow_the_clock() {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable.
    unsafe { clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    STARTED.store(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64, Relaxed);
}

/// Threads on even CPUs are pinned. The others may run anywhere, but happen to stay.
#[unsafe(no_mangle)]
unsafe extern "C" fn sched_getaffinity(_thread: c_int, size: usize, mask: *mut u8) -> c_int {
    AFFINITY_CALLS.fetch_add(1, Relaxed);
    // SAFETY: the mask has `size` writable bytes, which are initialised before they are borrowed.
    let mask = unsafe {
        mask.write_bytes(0, size);
        slice::from_raw_parts_mut(mask, size)
    };
    let pinned = CLAIMED_CPU.get().filter(|cpu| cpu.is_multiple_of(2));
    let allowed = pinned.map_or(0..CPUS, |cpu| cpu..cpu + 1);
    allowed.take_while(|cpu| cpu / 8 < size).for_each(|cpu| mask[cpu / 8] |= 1 << (cpu % 8));
    0
}

/// The contents of a file under `/sys/devices/system`. The allocator's start-up reads these, so
/// nothing here allocates.
fn sysfs(path: &str) -> Option<ArrayString<32>> {
    let mut text = ArrayString::new();
    let mut span = |member: usize, width: usize| {
        let first = member / width * width;
        writeln!(text, "{first}-{}", first + width - 1).ok()
    };
    let numbered = |prefix| {
        let (number, file) = path.strip_prefix(prefix)?.split_once('/')?;
        Some((number.parse::<usize>().ok()?, file))
    };
    match (path, numbered("node/node"), numbered("cpu/cpu")) {
        ("node/online" | "node/possible" | "node/has_memory", ..) => span(0, NODES),
        ("cpu/online" | "cpu/possible", ..) => span(0, CPUS),
        (_, Some((node, "cpulist")), _) => span(node * CPUS_PER_NODE, CPUS_PER_NODE),
        (_, Some((node, "distance")), _) => (0..NODES)
            .try_for_each(|other| write!(text, "{} ", if other == node { 10 } else { 21 }).ok()),
        (.., Some((cpu, "cache/index3/shared_cpu_list"))) => span(cpu, CPUS_PER_CACHE),
        (.., Some((cpu, "topology/thread_siblings_list"))) => span(cpu, CPUS_PER_CORE),
        _ => None,
    }?;
    Some(text)
}

fn open_sysfs(path: &str) -> c_long {
    // SAFETY: `errno` is this thread's, the name is a C string, and the length is that of `text`.
    unsafe {
        let Some(text) = sysfs(path) else {
            *libc::__errno_location() = libc::ENOENT;
            return -1;
        };
        let file = libc::memfd_create(c"sysfs".as_ptr(), libc::MFD_CLOEXEC);
        libc::pwrite(file, text.as_ptr().cast(), text.len(), 0);
        file.into()
    }
}

fn real_syscall() -> unsafe extern "C" fn(c_long, ...) -> c_long {
    // A `OnceLock` would wait through the very function that it holds.
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: the name is a C string, and the C library's `syscall` has this type.
    unsafe {
        if REAL.load(Relaxed).is_null() {
            REAL.store(libc::dlsym(libc::RTLD_NEXT, c"syscall".as_ptr()), Relaxed);
        }
        mem::transmute(REAL.load(Relaxed))
    }
}

/// Linux's 64-bit calling conventions pass variadic integers as they do fixed ones.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> c_long {
    const ALLOWED_NODES: usize = 4;
    // SAFETY: each pointer is used as the kernel would use it for this call, and only if it may be.
    unsafe {
        match number {
            libc::SYS_openat
                if let Ok(path) = CStr::from_ptr(b as _).to_str()
                    && let Some(path) = path.strip_prefix("/sys/devices/system/") =>
            {
                return open_sysfs(path);
            }
            libc::SYS_getcpu => {
                let cpu = sched_getcpu();
                (a as *mut c_int).as_mut().into_iter().for_each(|out| *out = cpu);
                let node = cpu / CPUS_PER_NODE as c_int;
                (b as *mut c_int).as_mut().into_iter().for_each(|out| *out = node);
            }
            libc::SYS_sched_getaffinity => {
                sched_getaffinity(a as c_int, b, c as _);
                return b.min(CPUS / 8) as c_long;
            }
            libc::SYS_get_mempolicy if e == ALLOWED_NODES => *(b as *mut usize) = (1 << NODES) - 1,
            libc::SYS_mbind => {}
            _ => return real_syscall()(number, a, b, c, d, e, f),
        }
    }
    0
}

static CALLS: AtomicU64 = AtomicU64::new(0);

/// One thread's blocks, and its count of calls. The blocks are never written, since 256 threads'
/// would not fit a small machine.
struct Worker {
    random: Random,
    blocks: Vec<Vec<u8>>,
    calls: u64,
}

impl Worker {
    /// A real machine runs all threads at once. Here they take short turns, or a lock that all
    /// share would change hands only once in a time slice. Now it does ten times as often as may be.
    fn count_call(&mut self) {
        self.calls += 1;
        if self.calls.is_multiple_of(100) {
            CALLS.fetch_add(100, Relaxed);
            thread::yield_now();
        }
    }

    fn allocate(&mut self, smallest: usize, largest: usize) {
        let size = smallest + self.random.below(largest - smallest + 1);
        self.blocks.push(black_box(Vec::with_capacity(size)));
        self.count_call();
    }

    fn free(&mut self, at: usize) {
        self.blocks.swap_remove(at);
        self.count_call();
    }

    fn batch(&mut self, count: usize, smallest: usize, largest: usize) {
        (0..count).for_each(|_| self.allocate(smallest, largest));
        (0..count).rev().for_each(|at| self.free(at));
    }

    fn replace_among(&mut self, count: usize, smallest: usize, largest: usize) {
        if self.blocks.len() == count {
            let at = self.random.below(count);
            self.free(at);
        }
        self.allocate(smallest, largest);
    }

    fn double_a_buffer(&mut self) {
        self.allocate(16 * KIB, 16 * KIB);
        for doublings in 1..=1 + self.random.below(6) {
            black_box(&mut self.blocks[0]).reserve_exact((16 * KIB) << doublings);
            self.count_call();
        }
        self.free(0);
    }
}

/// Repeats `step` on every CPU, and checks the counts once the heap has settled.
fn assert_little_is_shared(step: fn(&mut Worker)) {
    const WARM_UP_CALLS: u64 = 48_000;
    const WARM_UP_STEPS: u64 = 64;
    const MEASURED_CALLS: u64 = 2_000_000;
    let (warm_workers, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    // No worker waits for the others, since one that pauses has its memory taken.
    let work = |cpu| {
        CLAIMED_CPU.set(Some(cpu));
        let blocks = Vec::with_capacity(2000);
        let mut worker = Worker { random: Random(cpu as u64), blocks, calls: 0 };
        let mut steps = 0;
        while worker.calls < WARM_UP_CALLS || steps < WARM_UP_STEPS {
            step(&mut worker);
            steps += 1;
        }
        warm_workers.fetch_add(1, Relaxed);
        while !is_over.load(Relaxed) {
            step(&mut worker);
        }
    };
    let counts_when = |is_time: &dyn Fn() -> bool| {
        while !is_time() {
            thread::yield_now();
        }
        [CALLS.load(Relaxed), shared_accesses(), AFFINITY_CALLS.load(Relaxed)]
    };
    let figures = isolated(&[], || {
        slow_the_clock();
        let [warm, end] = thread::scope(|scope| {
            (0..CPUS).for_each(|cpu| drop(scope.spawn(move || work(cpu))));
            let warm = counts_when(&|| warm_workers.load(Relaxed) == CPUS);
            let end = counts_when(&|| CALLS.load(Relaxed) >= warm[0] + MEASURED_CALLS);
            is_over.store(true, Relaxed);
            [warm, end]
        });
        let used_nodes = nodalloc::stats().nodes.len();
        assert_eq!(used_nodes, NODES, "the allocator did not see the made-up machine");
        assert!(warm[1] > 0, "starting 256 threads shared nothing, so nothing is counted");
        assert!(warm[2] > 0, "the allocator reads the CPU mask in a way that is not counted");
        let [calls, shared, affinity] = [0, 1, 2].map(|at| end[at] - warm[at]);
        eprintln!(
            "{calls} calls made {shared} shared accesses and read the CPU mask {affinity} times"
        );
        assert!(shared <= calls / 1000);
        // The mask is read before and after new pages are taken, which still happens now and then.
        assert!(affinity <= calls / 500);
    });
    print!("{}", figures.unwrap_or_default());
}

#[test]
fn one_small_block_at_a_time() {
    assert_little_is_shared(|worker| worker.batch(1, 16, 256));
}

#[test]
fn batches_of_small_blocks() {
    assert_little_is_shared(|worker| worker.batch(2000, 16, 2 * KIB));
}

#[test]
fn replacing_small_blocks() {
    assert_little_is_shared(|worker| worker.replace_among(2000, 16, KIB));
}

#[test]
fn batches_of_2_to_32_kib() {
    assert_little_is_shared(|worker| worker.batch(2000, 2 * KIB, 32 * KIB));
}

#[test]
fn batches_of_33_to_512_kib() {
    assert_little_is_shared(|worker| worker.batch(100, 33 * KIB, 512 * KIB));
}

#[test]
fn replacing_blocks_of_1_to_128_kib() {
    assert_little_is_shared(|worker| worker.replace_among(500, KIB, 128 * KIB));
}

#[test]
fn replacing_blocks_of_1_to_4_mib() {
    assert_little_is_shared(|worker| worker.replace_among(8, MIB, 4 * MIB));
}

#[test]
fn doubling_a_buffer() {
    assert_little_is_shared(Worker::double_a_buffer);
}
