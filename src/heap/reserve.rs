//! Memory that the internal heap keeps for when the system has none left.
//!
//! The profiler's records are ordinary collections, which abort where memory is refused. So it
//! begins one only while the reserve is whole, and the reserve lets it finish. The reserve is never
//! written, so it costs addresses and no pages.

use core::alloc::Layout;
use core::sync::atomic::Ordering::*;

use super::{AllocHint, table};
use crate::sys::sync::AtomicUsize;
use crate::toolkit::backend::Block;

/// Several times what the profiler takes at once, which is most when it closes old accounts.
const RESERVE: Layout = Layout::new::<[u8; 3 << 19]>();

/// The address of a block of the internal heap, or 0.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// Whether the reserve is there, after taking it if need be.
#[inline]
pub(crate) fn is_whole() -> bool {
    HELD.load(Relaxed) != 0 || take().is_some()
}

/// Its size now. The page heap counts it as resident, like any block.
pub(crate) fn size() -> usize {
    if HELD.load(Relaxed) == 0 { 0 } else { RESERVE.size() }
}

#[cold]
fn take() -> Option<()> {
    let block = table::internal()?.allocate(RESERVE, AllocHint::None)?;
    exchange(block.start.as_ptr() as usize);
    Some(())
}

/// Makes `block` the reserve, and frees the one before.
fn exchange(block: usize) -> Option<()> {
    let old = Some(HELD.swap(block, AcqRel)).filter(|&old| old != 0)?;
    // SAFETY: the swap made the block ours, and its size has no class.
    unsafe { table::internal()?.deallocate(old, None) };
    Some(())
}

/// A block of the internal heap, out of the reserve if there is no other memory.
pub(crate) fn allocate(layout: Layout, hint: AllocHint) -> Option<Block> {
    let heap = table::internal()?;
    heap.allocate(layout, hint).or_else(|| {
        exchange(0);
        heap.allocate(layout, hint)
    })
}
