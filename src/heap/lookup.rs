//! Finding the block that holds an address.

use super::page_map::{self, Entry};
use super::{central, table};
use crate::thread_cache::SMALL_MAX;

/// The start and the entry of the live block of ours that holds `address`. For an extent it takes
/// time for the distance from its start, or for the heap's chunks if that is long.
pub(super) fn block_around(address: usize) -> Option<(usize, Entry)> {
    if let Some(entry) = page_map::find(address)
        && let Some(class) = entry.class.filter(|class| class.is_small())
    {
        // SAFETY: the block is live, so its slab is on the map.
        return Some((unsafe { central::start_of_block(class, address) }, entry));
    }
    let holds = |start: usize| {
        Some((start, page_map::find(start).filter(|it| address.wrapping_sub(start) < it.size())?))
    };
    let near = [address, address.saturating_sub(SMALL_MAX)]
        .into_iter()
        .filter_map(page_map::extent_in_granule);
    let far = table::shards()
        .filter_map(|shard| shard.chunk_around(address))
        .filter_map(page_map::extent_in_granule);
    near.chain(far).find_map(holds)
}
