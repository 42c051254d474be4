//! NUMA nodes, as the kernel numbers them.

use core::fmt;

/// The kernel's number for a NUMA node. Numbers can be sparse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct NodeId(u16);

impl NodeId {
    /// Linux numbers its nodes below this.
    pub const LIMIT: usize = 1024;

    /// Names a node. Whether it exists is checked where it is used.
    pub const fn new(number: u16) -> Self {
        Self(number)
    }

    /// The node's number.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<u16> for NodeId {
    fn from(number: u16) -> Self {
        Self(number)
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A set of nodes. It prints as the kernel prints one: `0-2,5`.
///
/// ```
/// use nodalloc::{NodeId, NodeSet};
/// let nodes: NodeSet = [0, 1, 2, 5].map(NodeId::new).into_iter().collect();
/// assert_eq!(nodes.to_string(), "0-2,5");
/// assert_eq!(nodes.into_iter().map(NodeId::index).collect::<Vec<_>>(), [0, 1, 2, 5]);
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct NodeSet {
    words: [u64; NodeId::LIMIT / 64],
    /// The latest member that no kernel can have, kept so that an error can name it.
    impossible: Option<NodeId>,
}

impl NodeSet {
    /// The set without members.
    pub const EMPTY: Self = Self::from_mask([0; NodeId::LIMIT / 64]);

    pub(crate) const fn from_mask(words: [u64; NodeId::LIMIT / 64]) -> Self {
        Self { words, impossible: None }
    }

    /// The set as the kernel's node mask.
    pub(crate) const fn mask(&self) -> &[u64; NodeId::LIMIT / 64] {
        &self.words
    }

    /// This set and `node`.
    #[must_use]
    pub const fn with(mut self, node: NodeId) -> Self {
        self.insert(node);
        self
    }

    pub(crate) const fn insert(&mut self, node: NodeId) {
        if node.index() < NodeId::LIMIT {
            self.words[node.index() / 64] |= 1 << (node.index() % 64);
        } else {
            self.impossible = Some(node);
        }
    }

    /// Whether `node` is a member.
    pub fn contains(&self, node: NodeId) -> bool {
        match self.words.get(node.index() / 64) {
            Some(word) => word >> (node.index() % 64) & 1 == 1,
            None => self.impossible == Some(node),
        }
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.iter().count()
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        *self == Self::EMPTY
    }

    /// The members, lowest first.
    pub fn iter(&self) -> Nodes {
        Nodes { rest: *self, word: 0 }
    }
}

/// The members of a [`NodeSet`], lowest first.
#[derive(Clone, Debug)]
pub struct Nodes {
    rest: NodeSet,
    /// The words before this one are empty.
    word: usize,
}

impl Iterator for Nodes {
    type Item = NodeId;

    fn next(&mut self) -> Option<NodeId> {
        while let Some(bits) = self.rest.words.get_mut(self.word) {
            if *bits != 0 {
                let bit = bits.trailing_zeros();
                *bits &= *bits - 1;
                return Some(NodeId(self.word as u16 * 64 + bit as u16));
            }
            self.word += 1;
        }
        self.rest.impossible.take()
    }
}

impl IntoIterator for NodeSet {
    type Item = NodeId;
    type IntoIter = Nodes;

    fn into_iter(self) -> Nodes {
        self.iter()
    }
}

impl IntoIterator for &NodeSet {
    type Item = NodeId;
    type IntoIter = Nodes;

    fn into_iter(self) -> Nodes {
        self.iter()
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        nodes.into_iter().fold(Self::EMPTY, Self::with)
    }
}

impl fmt::Display for NodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut nodes = self.iter().map(NodeId::index).peekable();
        let mut separator = "";
        while let Some(first) = nodes.next() {
            let mut last = first;
            while let Some(next) = nodes.next_if_eq(&(last + 1)) {
                last = next;
            }
            write!(f, "{separator}{first}")?;
            if last > first {
                write!(f, "-{last}")?;
            }
            separator = ",";
        }
        Ok(())
    }
}

impl fmt::Debug for NodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}
