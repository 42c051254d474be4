//! Borrowing memory from the `Bfc` and giving it back.
//!
//! The `Bfc` decides how to grow, and keeps the limit. All that it has is borrowed at once, as
//! blocks, so that best fit sees idle and pending memory side by side. Only idle memory goes back.
//! So the `Bfc` never releases what a device may still use.

use super::arena::{Inner, State};
use super::extents::Request;
use crate::toolkit::checked_source::{Location, Purpose};
use crate::toolkit::error::Cause;
use crate::toolkit::source::Source;

/// A block of the `Bfc`.
#[derive(Clone, Copy)]
pub(super) struct Loan {
    location: Location,
    size: usize,
}

impl Loan {
    #[inline]
    fn address(&self) -> usize {
        self.location.region + self.location.offset
    }

    fn end(&self) -> usize {
        self.address() + self.size
    }
}

impl State {
    #[inline]
    pub(super) fn locate(&self, address: usize) -> Location {
        let Loan { location, .. } = self.loans[self.loans_below(address + 1) - 1];
        Location { offset: address - location.region, ..location }
    }

    #[inline]
    fn loans_below(&self, address: usize) -> usize {
        self.loans.partition_point(|loan| loan.address() < address)
    }

    /// Records a loan, or its new size, and adds the part that is new as idle memory.
    fn add_loan(&mut self, loan: Loan, regions_merge: bool) -> Option<()> {
        self.extents.reserve()?;
        let at = self.loans_below(loan.address());
        let known = self.loans.get(at).filter(|it| it.address() == loan.address()).map(Loan::end);
        self.loans.splice(at..at + usize::from(known.is_some()), [loan]);
        let new = known.unwrap_or(loan.address())..loan.end();
        let Location { region, region_size, .. } = loan.location;
        let joins = [new.start != region, new.end != region + region_size];
        if !new.is_empty() {
            self.extents.add(new, joins.map(|is_inside| is_inside || regions_merge));
        }
        Some(())
    }

    /// Cuts the idle end off every loan that has one, and returns what is left of those loans.
    fn cut_idle_ends(&mut self) -> Vec<Loan> {
        let idle = self.extents.idle_from(1).map(|(id, it)| (id, it.address, it.end()));
        let (mut idle, mut cut) = (idle.collect::<Vec<_>>(), Vec::new());
        // Going upward, no extent meets a loan that has been emptied.
        idle.sort_unstable_by_key(|&(_, start, _)| start);
        for (id, start, end) in idle {
            let [first, last] =
                [start, end].map(|at| self.loans.partition_point(|it| it.end() <= at));
            if first < last && self.extents.reserve().is_some() {
                self.extents.remove_up_to(id, self.loans[last - 1].end());
                for loan in &mut self.loans[first..last] {
                    loan.size = start.saturating_sub(loan.address());
                    cut.push(*loan);
                }
            }
        }
        self.loans.retain(|loan| loan.size > 0);
        cut
    }
}

impl<S: Source> Inner<S> {
    /// Borrows a block, for which the `Bfc` may grow, and all else that it then has. Only the last
    /// resort runs its hooks and logs a failure.
    pub(super) fn borrow(&self, request: Request, is_last_resort: bool) -> Result<(), Cause> {
        let address = match is_last_resort {
            true => self.bfc.alloc(request.size, request.align).map_err(|error| error.cause),
            false => self.try_borrow(request.size, request.align).ok_or(Cause::Limit),
        };
        let outcome = address.and_then(|address| self.record(address).ok_or(Cause::Metadata));
        self.borrow_free();
        outcome
    }

    /// Borrows all that the `Bfc` has without growing.
    pub(super) fn borrow_free(&self) {
        while let free @ 1.. = self.bfc.stats().largest_free_block
            && let Some(address) = self.try_borrow(free, 1)
            && self.record(address).is_some()
        {}
    }

    fn try_borrow(&self, size: usize, align: usize) -> Option<usize> {
        Some(self.bfc.try_allocate(size, align, Purpose::Unzeroed)?.address)
    }

    /// Gives the `Bfc` the loans that are idle, and the idle ends of the others.
    pub(super) fn return_idle(&self) {
        let cut = self.state.lock().cut_idle_ends();
        for loan in cut {
            if loan.size == 0 {
                // SAFETY: the block is our loan. It was all idle, and the extents have forgotten it.
                let freed = unsafe { self.bfc.free(loan.address()) };
                debug_assert_eq!(freed, Ok(()));
            } else {
                // SAFETY: the block is our loan, and the extents have forgotten all above its new size.
                let _ = unsafe { self.bfc.resize_in_place(loan.address(), loan.size) };
                // If the block could not be cut, its end is ours again.
                self.record(loan.address());
            }
        }
    }

    fn record(&self, address: usize) -> Option<()> {
        let loan = Loan {
            location: self.bfc.locate(address).ok()?,
            size: self.bfc.block(address).ok()?.size,
        };
        self.state.lock().add_loan(loan, self.bfc.inner.source.can.merges)
    }
}
