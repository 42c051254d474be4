//! Placing a block that is growing, so that its next steps need no copy.
//!
//! It goes into a chunk many times its size, and keeps its distance from a growing block below.
//! The room stays free for any other request. Only resident memory is spread out like this, so the
//! arena takes no fresh page for it.

use super::Allocation;
use super::{ChunkId, Chunks, List};

/// How many times its own size a block would like to have, and will settle for.
const ROOM: [usize; 2] = [32, 4];

impl Chunks {
    /// As [`Self::allocate`], for a block that is likely to be resized upward.
    pub(crate) fn allocate_growing(
        &mut self,
        size: usize,
        align: usize,
    ) -> Option<(ChunkId, Allocation)> {
        self.reserve()?;
        let roomy =
            ROOM.iter().find_map(|times| self.roomy_place(size.checked_mul(*times)?, size, align));
        let (id, grant) = match roomy {
            Some((id, address)) => {
                let id = self.skip_to(id, address);
                self.cut(id, size)
            }
            None => self.allocate(size, align)?,
        };
        self.table[id].is_growing = true;
        Some((id, grant))
    }

    /// A chunk of about `room` bytes or more, and a resident address in it.
    fn roomy_place(&self, room: usize, size: usize, align: usize) -> Option<(ChunkId, usize)> {
        let id = self.bins.head(self.bins.first_from(List::of(room.min(isize::MAX as usize)))?);
        let chunk = &self.table[id];
        let start = chunk.address + chunk.padding(size, align)?;
        let resident_end = self.table[chunk.first_fresh].address.min(chunk.end());
        let spare = resident_end.checked_sub(start + size)?;
        let stride = size.next_multiple_of(align);
        let strides = if self.table[chunk.below].is_growing { spare / 2 / stride } else { 0 };
        Some((id, start + strides.min(ROOM[0]) * stride))
    }
}
