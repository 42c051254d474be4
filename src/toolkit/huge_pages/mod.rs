//! Which memory gets huge pages. Heaps and arenas start on small pages, and ask here before they
//! hand out memory that has none. One [`policy`] answers for the whole process.

mod policy;
mod ranges;

use core::ops::Range;

pub(crate) use policy::Usage;
use policy::{Kernel, Policy, SAMPLES};

use crate::sys::{self, ForkPhase, Lock, PageProbe};

/// `None` until the first request, and then `None` inside if the kernel has no huge pages.
static POLICY: Lock<Option<Option<Policy>>> = Lock::new(None);

/// The real kernel. Its files are opened only if it is asked something.
#[derive(Default)]
struct Proc(Option<Option<PageProbe>>);

impl Kernel for Proc {
    fn written(&mut self, range: Range<usize>, is_huge: bool) -> Option<usize> {
        let probe = self.0.get_or_insert_with(PageProbe::open).as_mut()?;
        // One page at random from each equal part, so that no stride of the program's fools it.
        let mut random =
            fastrand::Rng::with_seed(range.start as u64 ^ sys::now().as_nanos() as u64);
        let (page, part) = (sys::page_size(), range.len().div_ceil(SAMPLES));
        let samples = (0..SAMPLES).map(|at| range.start + at * part + random.usize(..part));
        Some(samples.filter(|address| probe.is_written(address / page * page, is_huge)).count())
    }

    fn resident_size(&mut self) -> usize {
        sys::resident_size().unwrap_or(0)
    }
}

/// Call before `handed_out`, which has no pages, goes to its owner. `empty` is that and the free
/// memory without pages around it; an arena that is still smaller than a huge page leaves the
/// latter out. Returns the range to advise huge pages for, which may be empty.
pub(crate) fn grant(handed_out: Range<usize>, empty: Range<usize>, usage: Usage) -> Range<usize> {
    // Most blocks lie inside a huge page that has been decided on, and need no lock.
    let first = handed_out.start.max(empty.start).checked_next_multiple_of(sys::HUGE_PAGE);
    if first.is_none_or(|first| first >= handed_out.end || empty.end - first < sys::HUGE_PAGE) {
        return 0..0;
    }
    let mut policy = POLICY.lock();
    let policy = policy.get_or_insert_with(|| sys::huge_page_size().map(Policy::new));
    policy.as_mut().map_or(0..0, |it| it.grant(handed_out, empty, usage, &mut Proc::default()))
}

/// Call before the pages of `range` are released or unmapped, while nothing uses them.
/// `advise_small` is shown the huge pages that must lose their advice, or the kernel would fill
/// their holes again.
pub(crate) fn revoke(range: Range<usize>, mut advise_small: impl FnMut(Range<usize>)) {
    let mut guard = POLICY.lock();
    let Some(policy) = guard.as_mut().and_then(Option::as_mut) else { return };
    let revoked = policy.revoke(range, &mut Proc::default());
    drop(guard);
    if !revoked.is_empty() {
        advise_small(revoked);
    }
}

/// Splits the huge page around the small one at `address` for good, and keeps its contents.
pub(crate) fn split(address: usize) {
    let page = sys::page_size();
    revoke(address..address + page, |pages| sys::advise_huge(pages.start, pages.len(), false));
    sys::split_huge_pages(address, page);
}

/// Whether most of a range seems to have been written, or the kernel will not tell.
pub(crate) fn is_mostly_written(range: Range<usize>) -> bool {
    let _not_across_a_fork = POLICY.lock();
    Proc::default().written(range, true).is_none_or(|written| written * 2 > SAMPLES)
}

/// Releases pages of private anonymous memory, so that the cgroup stops paying for them at once.
/// Returns false if they stay. `are_all_granted` says that any huge page there is one of [`grant`]'s.
///
/// # Safety
/// As [`sys::discard`].
pub(crate) unsafe fn discard(range: Range<usize>, are_all_granted: bool) -> bool {
    let mut may_be_huge = !are_all_granted;
    revoke(range.clone(), |pages| {
        may_be_huge = true;
        sys::advise_huge(pages.start, pages.len(), false);
    });
    // The kernel frees no part of a huge page until it has split it, which this advice makes it do.
    let page = sys::page_size();
    let is_inside = |address: usize| !address.is_multiple_of(sys::HUGE_PAGE);
    let is_one_page = range.start / sys::HUGE_PAGE == range.end / sys::HUGE_PAGE;
    let splits_last = is_inside(range.end) && !(is_one_page && is_inside(range.start));
    for (address, splits) in
        [(range.start, is_inside(range.start)), (range.end - page, splits_last)]
    {
        if splits && may_be_huge {
            // SAFETY: the page is in the range, whose contents the caller gives up.
            unsafe { sys::discard_lazily(address, page) };
        }
    }
    // SAFETY: this function's conditions are those of `sys::discard`.
    unsafe { sys::discard(range.start, range.len()) }
}

/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    // SAFETY: the caller pairs the phases.
    unsafe { phase.apply(&POLICY) }
}
