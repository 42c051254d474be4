//! Many threads on one CPU.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use nodalloc::{NodeId, Topology};

use crate::support::{MIB, isolated_under, patterned};

/// Confines this thread, and those that it starts, to the CPU that it is on.
pub fn pin() {
    // SAFETY: zeroes are an empty set, which the kernel only reads.
    unsafe {
        let mut cpus = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cpus);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cpus), &cpus), 0);
    }
}

#[test]
fn a_thousand_threads_on_one_cpu_all_finish() {
    const THREADS: usize = 1000;
    // The deadline only keeps a failure from hanging.
    isolated_under(&["timeout", "300"], &[], || {
        pin();
        let (start, finished) = (Barrier::new(THREADS), AtomicUsize::new(0));
        let work = || {
            start.wait();
            for round in 0..100 {
                drop((patterned(100 + round), Vec::<u8>::with_capacity(MIB + round)));
            }
            finished.fetch_add(1, Relaxed);
        };
        thread::scope(|scope| {
            for _ in 0..THREADS {
                thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, work).unwrap();
            }
        });
        assert_eq!(finished.into_inner(), THREADS);
    });
}

#[test]
fn a_pinned_thread_can_be_given_its_whole_node_but_no_missing_one() {
    let (topology, cpus) = (Topology::current(), || thread::available_parallelism().unwrap());
    let node = topology.cpu_nodes().iter().next().unwrap();
    topology.confine_thread(node).unwrap();
    let all = cpus();
    pin();
    topology.confine_thread(node).unwrap();
    assert_eq!(cpus(), all);
    let error = topology.confine_thread(NodeId::new(2000)).unwrap_err();
    assert!(std::error::Error::source(&error).is_some());
    assert!(error.to_string().starts_with("cannot confine this thread: node 2000 does not exist"));
}
