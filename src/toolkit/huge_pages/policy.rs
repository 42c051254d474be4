//! Huge pages are earned. The policy makes no system call: it is told events and gives advice.
//!
//! A huge page is resident as soon as one byte of it is written, so whatever the program leaves
//! unwritten in it is wasted. Two rules bound that:
//!
//! 1. A granted page counts as wholly wasted until samples show it written. The waste stays within
//!    [`ALLOWANCE`] and a sixth of the rest of the process's resident size.
//! 2. Each [`Usage`] is trusted or not. It loses the trust when its huge pages stay unwritten, and
//!    gains it when memory that it got on small pages is seen to be filled.

use core::ops::Range;

use allocator_api2::vec::Vec;

use super::ranges::Ranges;
use crate::sys::Pages;

/// The waste that any process may have.
const ALLOWANCE: usize = 14 << 20;
/// A range is judged by this many of its small pages.
pub(super) const SAMPLES: usize = 4;
/// The most pages that one audit samples, beyond those that the request needs.
const AUDITED_AT_ONCE: usize = 32;
/// A page has had time to be filled after this many audits.
const AUDITS_TO_FILL: u8 = 3;
/// Trust is lost when so many more huge pages have stayed unwritten than have been filled. A few are
/// the spare capacity of any vector, and rule 1 bounds what they cost.
const DOUBTS_TO_DISTRUST: u8 = 4;
/// A distrusted usage is sampled ever more rarely, down to once in two to this power of requests.
const MOST_BACK_OFF: u8 = 3;

/// What a block is for. Each kind earns huge pages by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    /// A slab of blocks that are smaller than a page.
    Slab,
    Unzeroed,
    /// Such a block may be written anywhere, so this kind starts without trust.
    Zeroed,
}

/// What the policy can ask.
pub(super) trait Kernel {
    /// How many of [`SAMPLES`] pages in `range` have been written, if that can be told.
    fn written(&mut self, range: Range<usize>, is_huge: bool) -> Option<usize>;

    fn resident_size(&mut self) -> usize;
}

/// A huge page that has not been seen to be full.
#[derive(Clone, Copy)]
struct Suspect {
    address: usize,
    /// The number of the audit that is next to sample it.
    due: u32,
    audits: u8,
    /// Out of [`SAMPLES`].
    unwritten: u8,
    usage: Usage,
}

#[derive(Clone, Default)]
struct Trust {
    is_earned: bool,
    doubts: u8,
    /// While it is not, the latest memory that this usage got on small pages.
    witness: Range<usize>,
    /// How many requests pass before the witness is sampled.
    wait: u8,
    back_off: u8,
}

impl Trust {
    /// Follows the last word on a huge page that this usage was granted.
    fn weigh(&mut self, is_written: bool) {
        self.doubts = if is_written { self.doubts.saturating_sub(1) } else { self.doubts + 1 };
        if self.doubts == DOUBTS_TO_DISTRUST {
            self.doubts = 0;
            self.judge(0);
        }
    }

    fn judge(&mut self, written: usize) {
        self.is_earned = written * 2 > SAMPLES;
        self.back_off = if self.is_earned { 0 } else { MOST_BACK_OFF.min(self.back_off + 1) };
        (self.wait, self.witness) = ((1 << self.back_off) - 1, 0..0);
    }

    fn sample_witness(&mut self, kernel: &mut impl Kernel) {
        if !self.witness.is_empty() && self.wait == 0 {
            self.judge(kernel.written(self.witness.clone(), false).unwrap_or(0));
        }
    }
}

pub(super) struct Policy {
    page: usize,
    advised: Ranges,
    /// In order of address.
    suspects: Vec<Suspect, Pages>,
    /// The sum of the suspects' `unwritten`.
    unwritten: usize,
    /// The resident size at the last audit, less what has been released since.
    resident: usize,
    audits: u32,
    trust: [Trust; 3],
}

impl Policy {
    /// For huge pages of `page` bytes.
    pub(super) fn new(page: usize) -> Self {
        let trust = [true, true, false].map(|is_earned| Trust { is_earned, ..Trust::default() });
        let (advised, suspects) = (Ranges::new(), Vec::new_in(Pages));
        Self { page, advised, suspects, unwritten: 0, resident: 0, audits: 0, trust }
    }

    /// How many more pages rule 1 allows.
    fn room(&self) -> usize {
        let waste = self.unwritten * (self.page / SAMPLES);
        (ALLOWANCE + self.resident.saturating_sub(waste) / 6).saturating_sub(waste) / self.page
    }

    /// As [`super::grant`].
    pub(super) fn grant(
        &mut self,
        handed_out: Range<usize>,
        empty: Range<usize>,
        usage: Usage,
        kernel: &mut impl Kernel,
    ) -> Range<usize> {
        let page = self.page;
        let first = handed_out.start.next_multiple_of(page);
        let wanted =
            handed_out.end.div_ceil(page).min(empty.end / page).saturating_sub(first / page);
        if wanted == 0 {
            return 0..0;
        }
        self.trust[usage as usize].sample_witness(kernel);
        if self.trust[usage as usize].is_earned && self.room() < wanted {
            self.audit(wanted + AUDITED_AT_ONCE, kernel);
        }
        let trust = &mut self.trust[usage as usize];
        if !trust.is_earned {
            // A small block stands for those that fill the rest of its huge page.
            trust.witness = first..handed_out.end.max(first + page);
            trust.wait = trust.wait.saturating_sub(1);
            return 0..0;
        }
        let count = wanted.min(self.room());
        let granted = first..first + count * page;
        self.forget_suspects(&granted);
        let has_memory = self.suspects.try_reserve(count.max(256)).is_ok();
        if count == 0 || !has_memory || !self.advised.insert(granted.clone()) {
            return 0..0;
        }
        let new = granted.clone().step_by(page).map(|address| Suspect {
            address,
            due: self.audits,
            audits: 0,
            unwritten: SAMPLES as u8,
            usage,
        });
        let at = self.suspects_in(&granted).start;
        self.suspects.extend(new);
        self.suspects[at..].rotate_right(count);
        self.unwritten += count * SAMPLES;
        granted
    }

    /// Samples up to `most` of the suspects that are due. Each is due half as often as before.
    fn audit(&mut self, most: usize, kernel: &mut impl Kernel) {
        let now = self.audits;
        self.audits += 1;
        for suspect in self.suspects.iter_mut().filter(|it| it.due <= now).take(most) {
            // Where the kernel will not tell, slabs are taken to be full, as they nearly always are.
            let unseen = if suspect.usage == Usage::Slab { SAMPLES } else { 0 };
            let pages = suspect.address..suspect.address + self.page;
            let written = kernel.written(pages, true).unwrap_or(unseen);
            // Keeping the best of several samples would flatter the page.
            self.unwritten = self.unwritten + (SAMPLES - written) - usize::from(suspect.unwritten);
            suspect.unwritten = (SAMPLES - written) as u8;
            suspect.due = now.saturating_add(1 << suspect.audits.min(16));
            suspect.audits = suspect.audits.saturating_add(1);
            if written == SAMPLES || suspect.audits == AUDITS_TO_FILL && written == 0 {
                self.trust[suspect.usage as usize].weigh(written > 0);
            }
        }
        self.suspects.retain(|suspect| suspect.unwritten > 0);
        self.resident = kernel.resident_size();
    }

    fn suspects_in(&self, range: &Range<usize>) -> Range<usize> {
        let below = |address| self.suspects.partition_point(|it| it.address < address);
        below(range.start)..below(range.end)
    }

    fn forget_suspects(&mut self, range: &Range<usize>) {
        let gone = self.suspects.drain(self.suspects_in(range));
        self.unwritten -= gone.map(|it| usize::from(it.unwritten)).sum::<usize>();
    }

    /// As [`super::revoke`]. Returns the range to advise small pages for.
    pub(super) fn revoke(&mut self, range: Range<usize>, kernel: &mut impl Kernel) -> Range<usize> {
        let page = self.page;
        // This is the last chance to see what became of the memory.
        for trust in &mut self.trust {
            if range.start < trust.witness.end && trust.witness.start < range.end {
                trust.sample_witness(kernel);
                trust.witness = 0..0;
            }
        }
        let whole = range.start.next_multiple_of(page)..range.end / page * page;
        if !whole.is_empty() {
            let suspects = &self.suspects[self.suspects_in(&whole)];
            if let Some(&Suspect { address, usage, .. }) = suspects.get(suspects.len() / 2)
                && self.advised.contains(address)
                && let Some(written) = kernel.written(address..address + page, true)
            {
                self.trust[usage as usize].weigh(written > 0);
            }
        }
        let touched = range.start / page * page..range.end.next_multiple_of(page);
        self.forget_suspects(&touched);
        self.resident = self.resident.saturating_sub(range.len());
        self.advised.remove(touched)
    }
}

#[cfg(all(test, not(nodalloc_loom)))]
mod tests;
