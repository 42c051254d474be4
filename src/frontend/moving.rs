//! Moving pages that already exist to other nodes.

use core::fmt;
use std::collections::BTreeMap;
use std::io;

use super::placement::{Placement, PlacementError};
use crate::base::units::{Bytes, NodeId, NodeSet};
use crate::heap::moved;
use crate::sys::{self, Errno, HUGE_PAGE};
use crate::thread_cache::with_reentry_guard;
use crate::toolkit::huge_pages;
use crate::topology::{Residence, Topology, nodes_of};

/// Why pages have not moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Obstacle {
    /// They were never written, or are swapped out.
    Absent,
    /// Another process has them too, as after a fork.
    Shared,
    /// A device or the kernel is using them.
    Busy,
    /// The node has no room.
    NodeFull,
    /// The kernel gave this error number.
    Other(i32),
}

impl Obstacle {
    /// Only Linux moves pages, so the numbers are its own.
    fn of(Errno(number): Errno) -> Self {
        const ENOENT: i32 = 2;
        const ENOMEM: i32 = 12;
        const EACCES: i32 = 13;
        const EFAULT: i32 = 14;
        const EBUSY: i32 = 16;
        match number {
            ENOENT | EFAULT => Self::Absent,
            EACCES => Self::Shared,
            EBUSY => Self::Busy,
            ENOMEM => Self::NodeFull,
            other => Self::Other(other),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Absent => f.write_str("not resident"),
            Self::Shared => f.write_str("shared with another process"),
            Self::Busy => f.write_str("in use by a device or the kernel"),
            Self::NodeFull => f.write_str("the node is full"),
            Self::Other(number) => io::Error::from_raw_os_error(number).fmt(f),
        }
    }
}

/// The result of [`move_to`]. It dereferences to where the slice is now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moved {
    residence: Residence,
    obstacles: BTreeMap<Obstacle, usize>,
}

impl Moved {
    /// The bytes that are not where they were meant to go.
    pub fn bytes_unmoved(&self) -> usize {
        self.obstacles.values().sum()
    }

    /// Those bytes, by what kept them.
    pub fn obstacles(&self) -> impl Iterator<Item = (Obstacle, usize)> {
        self.obstacles.iter().map(|(&obstacle, &bytes)| (obstacle, bytes))
    }
}

impl core::ops::Deref for Moved {
    type Target = Residence;

    fn deref(&self) -> &Residence {
        &self.residence
    }
}

impl fmt::Display for Moved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.residence.fmt(f)?;
        self.obstacles()
            .try_for_each(|(why, bytes)| write!(f, "; {} not moved: {why}", Bytes(bytes)))
    }
}

/// Moves the pages of `slice`, whatever allocated it, and tells where they are afterwards.
///
/// Its first and last pages move with whatever else they hold. Pages that do not exist yet are placed
/// as they would have been, and [`Placement::FirstTouch`] moves nothing. When a block of ours is
/// freed, its moved pages are dropped; when it is reallocated, it is placed anew.
///
/// ```
/// use nodalloc::{Placement, Topology};
///
/// let cache = vec![1u8; 8 << 20];
/// let here = Topology::current().home_node();
/// if let Ok(moved) = nodalloc::move_to(&cache[..], Placement::Preferred(here)) {
///     assert_eq!(moved.bytes_on(here) + moved.bytes_unmoved(), cache.len());
/// }
/// ```
///
/// # Errors
/// If a node cannot hold this process's memory, or a sandbox forbids `move_pages`.
pub fn move_to<T>(slice: &[T], placement: Placement) -> Result<Moved, PlacementError> {
    let topology = Topology::current();
    let nodes = match placement {
        Placement::Local => Some(NodeSet::EMPTY.with(topology.home_node())),
        Placement::Preferred(node) | Placement::Strict(node) => Some(NodeSet::EMPTY.with(node)),
        Placement::Interleave(nodes) if nodes.is_empty() => return Err(PlacementError::NoNodes),
        Placement::Interleave(nodes) => Some(nodes),
        Placement::FirstTouch => None,
    };
    let targets = Vec::from_iter(nodes.unwrap_or_default());
    targets.iter().try_for_each(|&node| topology.check(node))?;
    let (start, size) = (slice.as_ptr().addr(), size_of_val(slice));
    let mut obstacles = BTreeMap::new();
    if size > 0 && !targets.is_empty() && topology.is_numa() {
        with_reentry_guard(|| moved::note_move(start))
            .then_some(())
            .ok_or(PlacementError::NoHeap)?;
        let refusal = |Errno(number)| PlacementError::Refused(io::Error::from_raw_os_error(number));
        obstacles = move_bytes(start..start + size, &targets).map_err(refusal)?;
    }
    let residence = nodes_of(slice).map_err(PlacementError::Refused)?;
    if !targets.is_empty() && residence.bytes_absent() > 0 {
        obstacles.insert(Obstacle::Absent, residence.bytes_absent());
    }
    Ok(Moved { residence, obstacles })
}

fn move_bytes(
    bytes: core::ops::Range<usize>,
    targets: &[NodeId],
) -> Result<BTreeMap<Obstacle, usize>, Errno> {
    /// With this many huge pages for each node, they spread evenly enough to stay whole.
    const TURNS_TO_STAY_WHOLE: usize = 64;
    let page = sys::page_size();
    let (first, end) = (bytes.start / page * page, bytes.end.next_multiple_of(page));
    let stays_whole =
        targets.len() == 1 || bytes.len() / HUGE_PAGE >= TURNS_TO_STAY_WHOLE * targets.len();
    // A huge page moves whole, and would take neighbours along.
    for huge in (first / HUGE_PAGE * HUGE_PAGE..end).step_by(HUGE_PAGE) {
        if !stays_whole || huge < first || huge + HUGE_PAGE > end {
            with_reentry_guard(|| huge_pages::split(huge.max(first)));
        }
    }
    let stride = if stays_whole { HUGE_PAGE.max(page) } else { page };
    let target = |address: usize| targets[address / stride % targets.len()];
    let (mut obstacles, mut at) = (BTreeMap::new(), first);
    sys::move_pages(
        first,
        (end - first) / page,
        |index| target(first + index * page),
        |outcome| {
            let obstacle = match outcome {
                Ok(node) => (node != target(at)).then_some(Obstacle::Busy),
                Err(errno) => Some(Obstacle::of(errno)),
            };
            if let Some(obstacle) = obstacle {
                *obstacles.entry(obstacle).or_default() +=
                    (at + page).min(bytes.end) - at.max(bytes.start);
            }
            at += page;
        },
    )?;
    Ok(obstacles)
}
