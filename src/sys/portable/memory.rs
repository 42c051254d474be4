//! Pages for our own tables, cut from blocks of the system allocator. A mapping is released whole.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::NonNull;
use std::alloc::System;

use super::{Errno, UNSUPPORTED};

pub(crate) const MAPS_PAGES: bool = false;
pub(crate) const OVERRIDES_MALLOC: bool = false;
pub(crate) const WINDOW_SHIFT: u32 = if usize::BITS > 38 { 38 } else { usize::BITS - 1 };
pub(crate) const HUGE_PAGE: usize = 2 << 20;

const PAGE: usize = 4096;

pub(crate) fn page_size() -> usize {
    PAGE
}

/// At a plain alignment the system allocator can supply zeroes without writing them.
fn padded(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(PAGE)?, align_of::<*mut u8>()).ok()
}

/// Zeroed pages. The word before them points at the block that they are in.
pub(crate) fn map(_hint: usize, size: usize) -> Result<NonNull<u8>, Errno> {
    // SAFETY: a padded size is not zero.
    let block = padded(size).and_then(|it| NonNull::new(unsafe { System.alloc_zeroed(it) }));
    let block = block.ok_or(UNSUPPORTED)?;
    // SAFETY: this skips between a word and a page, which the padding covers.
    unsafe {
        let start = block.add(PAGE - block.expose_provenance().get() % PAGE);
        start.cast::<NonNull<u8>>().sub(1).write(block);
        Ok(start)
    }
}

/// # Safety
/// The range is all of one result of [`map`], and is not used again.
pub(crate) unsafe fn unmap(start: usize, size: usize) {
    if let Some(layout) = padded(size) {
        // SAFETY: `map` allocated the block with this layout, and left its address there.
        unsafe { System.dealloc((start as *const *mut u8).sub(1).read(), layout) }
    }
}

pub(crate) unsafe fn discard(_start: usize, _size: usize) -> bool {
    false
}

pub(crate) unsafe fn discard_lazily(_start: usize, _size: usize) {}

pub(crate) fn populate(_start: usize, _size: usize) {}

pub(crate) unsafe fn remap(_start: usize, _old: usize, _new: usize) -> Result<usize, Errno> {
    Err(UNSUPPORTED)
}

pub(crate) fn name_mapping(_start: usize, _size: usize) {}

pub(crate) fn huge_page_size() -> Option<usize> {
    None
}

pub(crate) fn resident_size() -> Option<usize> {
    None
}

pub(crate) fn limits_commitment() -> bool {
    false
}

pub(crate) fn thread_count() -> Option<usize> {
    None
}

pub(crate) enum PageProbe {}

impl PageProbe {
    pub(crate) fn open() -> Option<Self> {
        None
    }

    pub(crate) fn is_written(&mut self, _page: usize, _may_be_huge: bool) -> bool {
        match *self {}
    }
}

pub(crate) fn advise_huge(_start: usize, _size: usize, _huge: bool) {}

/// Blocks are as random as the system allocator makes them.
pub(crate) fn layout_random() -> fastrand::Rng {
    fastrand::Rng::with_seed(0)
}

pub(crate) fn next_window() -> usize {
    0
}

pub(crate) fn reserve(_size: usize) -> Result<usize, Errno> {
    Err(UNSUPPORTED)
}

pub(crate) unsafe fn commit(_start: usize, _size: usize) -> Result<(), Errno> {
    Err(UNSUPPORTED)
}

pub(crate) unsafe fn decommit(_start: usize, _size: usize) {}

pub(crate) fn split_huge_pages(_start: usize, _size: usize) {}
