//! A soft limit that is a share counts memory outside the heap, and follows the cgroup's limit.

use std::{env, fs, process};

use memmap2::MmapMut;
use nodalloc::reclaim::{self, Phase};
use nodalloc::{pressure, stats};

use crate::soft_limit::Cache;
use crate::support::*;

const HALF: (&str, &str) = ("NODALLOC_SOFT_LIMIT", "50%");
const NEVER: (&str, &str) = ("NODALLOC_RELEASE_AFTER", "never");

/// Moves this process to a cgroup of its own with this limit, and waits for the share to follow.
fn confine(limit: usize) {
    assert!(env::var_os("NUMA_VM_LAYOUT").is_some(), "this test runs only in the guest");
    let cgroup = format!("/sys/fs/cgroup/{}", process::id());
    fs::create_dir_all(&cgroup).unwrap();
    fs::write(format!("{cgroup}/memory.max"), limit.to_string()).unwrap();
    fs::write(format!("{cgroup}/cgroup.procs"), "0").unwrap();
    eventually("the share follows", || (pressure(), stats().soft_limit).1 == Some(limit / 2));
}

fn fill_outside_heap(size: usize) -> MmapMut {
    let mut mapping = MmapMut::map_anon(size).unwrap();
    mapping.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    mapping
}

fn alone_and_among_threads(body: impl Fn()) {
    isolated(&[HALF, NEVER], &body);
    single_threaded(&[NEVER, HALF], &body);
}

#[test]
#[ignore = "needs the guest: scripts/test-service"]
fn a_mapping_raises_pressure_until_it_goes_or_the_cgroups_limit_rises() {
    alone_and_among_threads(|| {
        confine(128 * MIB);
        let mapping = fill_outside_heap(72 * MIB);
        eventually("pressure begins", pressure);
        let figures = stats();
        assert!(figures.soft_usage > 64 * MIB && figures.total.charged < 4 * MIB);
        assert!(figures.open_metrics().to_string().contains("\nnodalloc_pressure 1\n"));
        confine(256 * MIB);
        eventually("it ends under the higher limit", || !pressure());
        confine(128 * MIB);
        eventually("it begins again", pressure);
        drop(mapping);
        eventually("it ends with the mapping", || !pressure());
    });
}

#[test]
#[ignore = "needs the guest: scripts/test-service"]
fn a_cache_makes_room_for_a_mapping() {
    static CACHE: Cache = Cache::new();
    alone_and_among_threads(|| {
        confine(200 * MIB);
        reclaim::register("cache", Phase::Program, 0, |goal| CACHE.evict(goal)).keep();
        CACHE.add(70 * MIB, MIB);
        assert_eq!(CACHE.bytes(), 70 * MIB);
        let _mapping = fill_outside_heap(50 * MIB);
        eventually("the cache shrinks", || CACHE.bytes() <= 40 * MIB && !pressure());
        assert!(CACHE.bytes() >= 16 * MIB, "{}", CACHE.bytes());
    });
}

#[test]
#[ignore = "needs the guest: scripts/test-service"]
fn without_a_cgroup_limit_the_processs_own_size_counts() {
    let settings = [("NODALLOC_SOFT_LIMIT", "10%"), NEVER];
    isolated(&settings, || {
        assert!(env::var_os("NUMA_VM_LAYOUT").is_some() && !pressure());
        let mapping = fill_outside_heap(stats().soft_limit.unwrap() + 4 * MIB);
        eventually("pressure begins", pressure);
        drop(mapping);
        eventually("it ends", || !pressure());
    });
}
