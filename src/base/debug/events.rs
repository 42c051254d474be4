//! A list of records that is not on the heap, and does not show the allocator that it is on.

use core::fmt;
use core::ops::{Deref, DerefMut};

use allocator_api2::vec::{self, Vec};

use super::Record;
use crate::sys::Pages;

/// The records from [`events`](super::events), oldest first. It works as a slice of them.
#[derive(Clone, PartialEq)]
pub struct Events(pub(super) Vec<Record, Pages>);

impl Events {
    /// The records.
    pub fn as_slice(&self) -> &[Record] {
        &self.0
    }

    /// Takes the latest record off the list.
    pub fn pop(&mut self) -> Option<Record> {
        self.0.pop()
    }

    /// Keeps only the records that `keep` accepts.
    pub fn retain(&mut self, keep: impl FnMut(&Record) -> bool) {
        self.0.retain(keep);
    }

    /// Keeps only the first `len` records.
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}

impl Deref for Events {
    type Target = [Record];

    fn deref(&self) -> &[Record] {
        &self.0
    }
}

impl DerefMut for Events {
    fn deref_mut(&mut self) -> &mut [Record] {
        &mut self.0
    }
}

impl AsRef<[Record]> for Events {
    fn as_ref(&self) -> &[Record] {
        &self.0
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'a> IntoIterator for &'a Events {
    type Item = &'a Record;
    type IntoIter = core::slice::Iter<'a, Record>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl IntoIterator for Events {
    type Item = Record;
    type IntoIter = IntoRecords;

    fn into_iter(self) -> IntoRecords {
        IntoRecords(self.0.into_iter())
    }
}

/// The records of an [`Events`], by value.
#[derive(Clone, Debug)]
pub struct IntoRecords(vec::IntoIter<Record, Pages>);

impl Iterator for IntoRecords {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl DoubleEndedIterator for IntoRecords {
    fn next_back(&mut self) -> Option<Record> {
        self.0.next_back()
    }
}

impl ExactSizeIterator for IntoRecords {}
