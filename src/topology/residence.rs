//! Asking the kernel where memory really is.

use core::fmt;
use std::collections::BTreeMap;
use std::io;

use crate::base::units::{Bytes, NodeId, NodeSet};
use crate::sys;

/// How the bytes of a slice are spread over the nodes, from [`nodes_of`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Residence(BTreeMap<Option<NodeId>, usize>);

impl Residence {
    /// The nodes that hold any of it.
    pub fn nodes(&self) -> NodeSet {
        self.0.keys().flatten().copied().collect()
    }

    /// The bytes on `node`.
    pub fn bytes_on(&self, node: NodeId) -> usize {
        self.0.get(&Some(node)).copied().unwrap_or(0)
    }

    /// The bytes on no node: their pages were never written, or are swapped out.
    pub fn bytes_absent(&self) -> usize {
        self.0.get(&None).copied().unwrap_or(0)
    }

    /// The share of all its bytes that is on `node`, from 0 to 1.
    pub fn share_on(&self, node: NodeId) -> f64 {
        self.bytes_on(node) as f64 / self.0.values().sum::<usize>().max(1) as f64
    }
}

impl fmt::Display for Residence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for node in self.nodes().iter() {
            write!(f, "{} on node {node}, ", Bytes(self.bytes_on(node)))?;
        }
        write!(f, "{} not resident", Bytes(self.bytes_absent()))
    }
}

/// Tells which nodes hold the pages of `slice`, whatever allocated it. It touches none of them.
///
/// ```
/// let weights = vec![1.0f32; 1 << 20];
/// if let Ok(residence) = nodalloc::nodes_of(&weights) {
///     println!("{residence}");
/// }
/// ```
///
/// # Errors
/// If the kernel has no NUMA support, or a sandbox forbids `move_pages`.
pub fn nodes_of<T>(slice: &[T]) -> io::Result<Residence> {
    let mut residence = Residence::default();
    let mut at = slice.as_ptr().addr();
    let (end, page) = (at + size_of_val(slice), sys::page_size());
    let pages = if at == end { 0 } else { end.div_ceil(page) - at / page };
    sys::page_nodes(at - at % page, pages, |node| {
        let bytes = (page - at % page).min(end - at);
        *residence.0.entry(node).or_default() += bytes;
        at += bytes;
    })
    .map_err(|errno| io::Error::from_raw_os_error(errno.0))?;
    Ok(residence)
}
