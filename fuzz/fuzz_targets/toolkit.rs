//! What the targets for the arena and the pool share.

#[allow(dead_code)]
#[path = "../../tests/toolkit/fakes.rs"]
mod fakes;
#[path = "../../tests/toolkit/model.rs"]
pub mod model;

use model::Op;
use nodalloc::source::HostSource;

const MOST_OPS: usize = 120;

/// Three bytes for an allocator's settings and five for its source's, and then the steps.
pub fn split(input: &[u8]) -> Option<(&[u8; 8], Vec<Op>)> {
    let (settings, rest) = input.split_first_chunk()?;
    Some((settings, Op::decode(rest).into_iter().take(MOST_OPS).collect()))
}

/// A source with pages of up to 64 KiB. It refuses the calls whose bits are set, again and again.
pub fn source(&[shape, ref refusals @ ..]: &[u8; 5]) -> impl HostSource + use<> {
    let refusals = u32::from_le_bytes(*refusals);
    let mut source = fakes::scripted(move |call, _| refusals >> (call % 32) & 1 == 0);
    source.merges = shape & 4 == 0;
    source.page = source.page.max(4096 << (shape % 4 * 2).min(4));
    source
}
