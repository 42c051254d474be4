//! Measuring what lies outside the heap, for a soft limit that is a share.
//!
//! The kernel's figure takes several files to read. So it is polled, and only the part that the
//! heap does not explain is kept: the heap's own changes then show at once.

use core::time::Duration;

use super::limits;
use super::timer::Timer;
use crate::base::quota::PROCESS;
use crate::base::quota::soft::{self, Marks, State};
use crate::heap::{self, table};
use crate::{sys, topology};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The next poll comes before memory that is filled this fast can reach the high mark.
const BYTES_PER_MICROSECOND: usize = 2000;
/// Where the files are slow, polls take no more than this part of the time.
const PAUSE_PER_READ_TIME: u32 = 20;
/// A read that seems to call for more was probably preempted.
const LONGEST_PAUSE_FOR_COST: Duration = Duration::from_millis(100);

static NEXT_POLL: Timer = Timer::new();

/// Measures if it is time to. The caller is behind the re-entry guard.
#[inline]
pub(super) fn poll() {
    if State::now().is_share() && NEXT_POLL.renew(LONGEST_PAUSE_FOR_COST) {
        limits::follow_cgroup_if_due();
        measure();
    }
}

pub(super) fn until_poll() -> Option<Duration> {
    State::now().is_share().then(|| NEXT_POLL.left())
}

/// Measures now, if the limit is a share. The caller is behind the re-entry guard.
#[cold]
pub(super) fn measure() {
    let Some(marks) = Marks::current().filter(|_| State::now().is_share()) else { return };
    let began = sys::now();
    let (mut charged, mut outside) = read();
    let cost = sys::now().saturating_sub(began) * PAUSE_PER_READ_TIME;
    // The heap's free memory is no reason for pressure, provided that it goes now.
    if charged > marks.limit
        && table::shards().map(|shard| shard.release(usize::MAX)).sum::<usize>() > 0
    {
        (charged, outside) = read();
    }
    soft::set_outside(outside);
    let room = marks.high.saturating_sub(charged.max(soft::usage()));
    let pause = Duration::from_micros((room / BYTES_PER_MICROSECOND) as u64);
    NEXT_POLL.set(pause.max(cost.min(LONGEST_PAUSE_FOR_COST)).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
}

/// What the kernel charges and cannot reclaim, and the part of that which is not the heap's.
fn read() -> (usize, usize) {
    let held = || PROCESS.used() + heap::retained();
    // What the heap takes or releases during the read must not pass for somebody else's.
    let before = held();
    let charged = topology::memory_charged().unwrap_or_else(own_size);
    (charged, charged.saturating_sub(before.max(held())))
}

/// The process's resident size without its mapped files, which the kernel can drop.
fn own_size() -> usize {
    let mut kib = 0;
    let _ = sys::read_fields(format_args!("/proc/thread-self/status"), b'\n', |line| {
        if let Some(("RssAnon" | "RssShmem", size)) = line.split_once(':') {
            kib += size.trim_end_matches("kB").trim().parse().unwrap_or(0usize);
        }
    });
    kib.saturating_mul(1024)
}
