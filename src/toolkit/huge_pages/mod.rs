//! Which memory gets huge pages.

use core::ops::Range;

/// What a block is for. Each kind earns huge pages by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Unzeroed,
}

/// Call before memory that has no pages is handed out. `empty` is all that has none around
/// `handed_out`. Returns the range to advise huge pages for, which may be empty.
pub(crate) fn grant(
    _handed_out: Range<usize>,
    _empty: Range<usize>,
    _usage: Usage,
) -> Range<usize> {
    0..0
}

/// Call before the pages of `range` are released or unmapped. `advise_small` is shown the huge
/// pages that must lose their advice.
pub(crate) fn revoke(_range: Range<usize>, _advise_small: impl FnMut(Range<usize>)) {}
